//! Crashes, faults and scale, in virtual time.

use futures::future::join_all;
use noderoll_core::{
    drain::{Eviction, Job, Options, Report, Verdict, moves},
    kube::{Kind, Workload},
};
use noderoll_engine::drain::{Drainer, Unfenced};
use noderoll_ports::{
    Clock, Fence, LeaseLost,
    cluster::{Edit, Query, Subject},
};
use noderoll_sim::world::{App, Group, Settings, Side, Trouble, World};
use std::time::Duration;
use tokio::time::sleep;

/// Every pod starts on the group `old`, and the group `new` has room for them.
fn scene(seed: u64, nodes: u32, apps: impl IntoIterator<Item = App>) -> World {
    let world = World::new(Settings::seeded(seed));
    world.add_template("old", &["ami-1"]);
    world.add_group(Group::new("old", nodes).label("pool", "old"));
    apps.into_iter().for_each(|app| world.add_app(app));
    world.add_group(Group::new("new", nodes).template("old", 1));
    world
}

fn shop(seed: u64) -> World {
    let apps = [
        App::deployment("web", 3).max_unavailable(1),
        App::deployment("api", 1).min_available(1),
        App::stateful_set("db", 1).volume(),
        App::deployment("dns", 2).critical(),
        App::daemon_set("agent"),
    ];
    scene(seed, 1, apps)
}

fn jobs(world: &World) -> Vec<Job> {
    let job = |node: String| Job {
        node,
        deadline: world.now() + Duration::from_secs(3600),
        node_ends: false,
        options: Options { move_single_replicas: true, ..Options::default() },
    };
    world.running("old").into_iter().map(|machine| job(machine.node_name)).collect()
}

async fn drain(world: &World, job: &Job) -> Report {
    Drainer::new(world.cluster(), world.clock()).drain(job, &Unfenced, &|_| ()).await.unwrap()
}

async fn assert_whole(world: &World, report: &Report, case: &str) {
    assert_eq!(report.verdict, Verdict::Drained, "{case}: {report:?}");
    assert!(world.pods_on(&report.node).iter().all(|pod| pod.is_daemon()), "{case}");
    sleep(Duration::from_secs(60)).await;
    let account = world.account();
    assert_eq!(account.harms(), [""; 0], "{case}");
    let api = account.workloads.iter().find(|app| app.workload.ends_with("/api")).unwrap();
    assert_eq!((api.lowest_ready, world.pods_of("api").len()), (1, 1), "{case}");
    let marked = Query::all(Kind::Deployment).labelled(moves::LABEL, None);
    assert_eq!(world.objects::<Workload>(&marked), [], "{case}");
}

#[tokio::test(start_paused = true)]
async fn a_crash_before_or_after_any_write_changes_nothing_in_the_end() {
    let undisturbed = shop(0);
    drain(&undisturbed, &jobs(&undisturbed)[0]).await;
    let writes = undisturbed.writes().len() as u64;
    assert!(writes >= 10);
    for (nth, side) in (1..=writes).flat_map(|nth| [(nth, Side::Before), (nth, Side::After)]) {
        let world = shop(0);
        let (job, trap) = (&jobs(&world)[0], world.trap_write(nth, side));
        let first = world.as_caller("first");
        tokio::select! {
            _ = trap.sprung() => {}
            report = drain(&first, job) => panic!("write {nth} never came: {report:?}"),
        }
        let report = drain(&world.as_caller("second"), job).await;
        assert_whole(&world, &report, &format!("write {nth}, {side:?}")).await;
    }
}

async fn troubled(seed: u64) -> World {
    let world = shop(seed);
    world.inject(Trouble::throttle("*").chance(0.15));
    world.inject(Trouble::outage("*").chance(0.15));
    world.inject(Trouble::lose_reply("*").chance(0.2));
    let job = &jobs(&world)[0];
    let breaking = async {
        loop {
            sleep(Duration::from_secs(7)).await;
            world.break_watches();
        }
    };
    let report = tokio::select! {
        biased;
        report = drain(&world, job) => report,
        () = breaking => unreachable!(),
    };
    assert_whole(&world, &report, &format!("seed {seed}")).await;
    world
}

#[tokio::test(start_paused = true)]
async fn throttling_outages_lost_replies_and_broken_watches_only_cost_time() {
    for seed in 0..60 {
        troubled(seed).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let calls = |world: World| -> Vec<_> {
        world.calls().into_iter().map(|call| (call.at, call.action)).collect()
    };
    assert_eq!(calls(troubled(1).await), calls(troubled(1).await));
}

#[tokio::test(start_paused = true)]
async fn calls_per_node_do_not_grow_with_the_number_of_nodes_draining() {
    let mut per_node = Vec::new();
    for nodes in [10, 200] {
        let app = |n| App::deployment(&format!("app{n}"), nodes / 2).max_unavailable(2);
        let world = scene(0, nodes, (0..10).map(app));
        let (drainer, mut jobs) = (Drainer::new(world.cluster(), world.clock()), jobs(&world));
        for job in &mut jobs {
            job.options.move_single_replicas = false;
            world.edit(Subject::Node(&job.node), &Edit { cordon: Some(true), ..Edit::default() });
        }
        let reports = join_all(jobs.iter().map(|job| drainer.drain(job, &Unfenced, &|_| ()))).await;
        assert!(reports.iter().all(|report| report.as_ref().is_ok_and(Report::is_done)));
        assert_eq!(world.account().harms(), [""; 0]);
        assert_eq!(world.count("watch poddisruptionbudgets"), 1);
        per_node.push(world.calls().len() as f64 / f64::from(nodes));
    }
    assert!(per_node[1] <= per_node[0] * 1.1 && per_node[1] < 17.0, "{per_node:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_asks_for_a_pause_gets_it() {
    let world = scene(0, 1, [App::deployment("web", 60)]);
    let pause = Eviction::SlowDown(Duration::from_secs(4));
    world.answer_evictions(&world.pods_of("web")[0].meta.namespace, Some(pause));
    let job = Job { deadline: world.now() + Duration::from_secs(3), ..jobs(&world).remove(0) };
    let report = drain(&world, &Job { options: Options::default(), ..job }).await;
    assert!(report.reason().contains("limiting our requests"), "{}", report.reason());
    assert_eq!(world.count("create pods/eviction"), 16, "only those already in flight");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_listed_is_never_called_drained() {
    for trouble in
        [Trouble::deny("* pods"), Trouble::outage("* pods"), Trouble::outage("list pods")]
    {
        let world = scene(0, 1, []);
        world.inject(trouble.clone());
        assert_eq!(drain(&world, &jobs(&world)[0]).await.verdict, Verdict::Blocked, "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_lags_causes_no_second_eviction() {
    let world = scene(0, 1, [App::deployment("api", 3)]);
    let job = &jobs(&world)[0];
    let pods = world.pods_of("api").iter().filter(|pod| pod.is_on(&job.node)).count() as u64;
    world.inject(Trouble::stale("watch pods", Duration::from_secs(20)));
    let drainer = Drainer::new(world.cluster(), world.clock());
    assert!(drainer.drain(job, &Unfenced, &|_| ()).await.unwrap().is_done());
    assert!(pods > 0 && world.elapsed() > Duration::from_secs(20));
    assert_eq!(world.count("create pods/eviction"), pods);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_once_the_lease_is_lost() {
    struct LostAfter(World, usize);
    #[async_trait::async_trait]
    impl Fence for LostAfter {
        async fn check(&self) -> Result<(), LeaseLost> {
            if self.0.writes().len() < self.1 { Ok(()) } else { Err(LeaseLost) }
        }
    }
    // With one pod, writes come one at a time: the cordon, then the three of a move.
    for allowed in 0..4 {
        let world = scene(0, 1, [App::deployment("api", 1)]);
        let drainer = Drainer::new(world.cluster(), world.clock());
        let fence = LostAfter(world.clone(), allowed);
        assert_eq!(drainer.drain(&jobs(&world)[0], &fence, &|_| ()).await, Err(LeaseLost));
        assert_eq!(world.writes().len(), allowed);
    }
}

#[tokio::test(start_paused = true)]
async fn two_nodes_cannot_each_spend_one_budget_on_a_pod_that_comes_back() {
    let world = scene(
        0,
        2,
        [App::stateful_set("agent", 2)
            .tolerate_all()
            .one_per_node()
            .select("pool", "old")
            .max_unavailable(1)],
    );
    let drainer = Drainer::new(world.cluster(), world.clock());
    let jobs = jobs(&world);
    let reports = join_all(jobs.iter().map(|job| drainer.drain(job, &Unfenced, &|_| ()))).await;
    let mut verdicts: Vec<_> =
        reports.into_iter().map(|report| report.unwrap().is_done()).collect();
    verdicts.sort_unstable();
    assert_eq!(verdicts, [false, true]);
}
