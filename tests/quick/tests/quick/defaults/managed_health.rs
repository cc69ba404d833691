//! EKS's report of success is not enough: the workloads that it moved must come back.

use super::*;
use noderoll_core::{Cause, Code, Phase, fleet::UpdateStatus};
use noderoll_ports::Clock;
use noderoll_sim::world::{Flaw, TemplateSpec, Trouble};

/// Three managed nodes, whose version 2 has this flaw.
fn workers(flaw: Option<Flaw>) -> World {
    let world = World::new(Settings::default());
    world.add_template(WORKERS, &["ami-1"]);
    world.add_template_version(WORKERS, TemplateSpec { flaw, ..TemplateSpec::image("ami-2") });
    world.add_managed(Managed::new(WORKERS, 3).template(WORKERS, 1));
    world.add_app(App::deployment("web", 6));
    world
}

fn eks_has_succeeded(world: &World) -> bool {
    world.updates().iter().any(|it| it.update.status == UpdateStatus::Successful)
}

async fn roll_while(world: &World, more: Value, meanwhile: impl AsyncFnOnce(&Stack)) -> Deployment {
    let stack = Stack::new(world);
    tokio::join!(stack.deploy(to_version_2(world, more)), meanwhile(&stack)).0
}

async fn baking(stack: &Stack) {
    until(|| stack.open_records().iter().any(|it| it.progress.phase == Phase::Baking)).await;
}

fn seconds_after_eks(world: &World, deployed: &Deployment) -> i64 {
    deployed.decided.duration_since(world.updates()[0].finished.unwrap()).as_secs()
}

#[tokio::test(start_paused = true)]
async fn pods_that_stay_down_or_keep_crashing_turn_the_stack_red() {
    for flaw in [Flaw::BreaksPods, Flaw::CrashesPods(seconds(20)), Flaw::CrashesPods(seconds(50))] {
        let world = workers(Some(flaw));
        let deployed = roll(&world, json!({})).await;
        assert!(eks_has_succeeded(&world), "{flaw:?}");
        assert_red(&deployed, "pod-not-ready", &["Deployment/default/web", "cannot undo"]);
    }
}

#[tokio::test(start_paused = true)]
async fn coredns_with_nowhere_to_run_turns_the_stack_red() {
    let world = workers(Some(Flaw::StuckTaint("example.com/gate")));
    world.add_app(App::deployment("coredns", 2).namespace("kube-system").critical());
    let deployed = roll(&world, json!({})).await;
    assert_red(
        &deployed,
        "pod-not-ready",
        &["has no node to run on", "Deployment/kube-system/coredns"],
    );
}

#[tokio::test(start_paused = true)]
async fn the_next_group_is_not_started_until_the_workloads_are_back() {
    for flaw in [None, Some(Flaw::BreaksPods)] {
        let world = workers(flaw);
        world.add_managed(Managed::new("more", 0).template(WORKERS, 1));
        let deployed =
            roll(&world, json!({"NodeGroups": "workers,more", "BakeSeconds": "300"})).await;
        let updates = world.updates();
        if flaw.is_some() {
            assert_red(&deployed, "pod-not-ready", &[]);
            assert_eq!(updates.len(), 1);
        } else {
            assert_rolled(&world, &deployed);
            assert!(updates[1].update.created >= updates[0].finished.unwrap() + seconds(300));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn green_comes_as_soon_as_the_workloads_are_back_and_baked() {
    for bake in [0, 60, 600] {
        let world = workers(None);
        let deployed = roll(&world, json!({"BakeSeconds": bake})).await;
        assert_rolled(&world, &deployed);
        assert!((bake..bake + 5).contains(&seconds_after_eks(&world, &deployed)), "{deployed:?}");
    }
    let world = workers(None);
    world.add_app(App::deployment("slow", 3).starts_in(seconds(500)));
    let deployed = roll(&world, json!({"BakeSeconds": 0})).await;
    assert_rolled(&world, &deployed);
    assert!(seconds_after_eks(&world, &deployed) > 60);
    assert!(world.pods_of("slow").iter().all(|pod| pod.ready));
}

#[tokio::test(start_paused = true)]
async fn what_others_do_or_had_broken_is_no_failure() {
    for moment in (30..900).step_by(60) {
        let world = workers(None);
        world.add_app(App::deployment("broken", 2).never_ready());
        world.add_app(App::deployment("unplaced", 1).select("pool", "none"));
        for name in ["shrinks", "goes", "grows", "spoilt"] {
            world.add_app(App::deployment(name, 4));
        }
        let deployed = roll_while(&world, json!({}), async |_| {
            sleep(seconds(moment)).await;
            for (name, replicas) in [("shrinks", 1), ("goes", 0), ("grows", 9)] {
                world.scale(name, replicas);
            }
            world.deploy("web", true);
            world.deploy("spoilt", false);
        });
        assert_rolled(&world, &deployed.await);
    }
}

#[tokio::test(start_paused = true)]
async fn the_baseline_outlives_every_crash() {
    let world = workers(Some(Flaw::BreaksPods));
    let deployed = roll_while(&world, json!({}), async |stack| {
        for _ in 0..12 {
            sleep(seconds(130)).await;
            let workers = stack.running().into_iter().filter(|name| name.starts_with("Status"));
            workers.for_each(|name| stack.crash(&name));
        }
    });
    assert_red(&deployed.await, "pod-not-ready", &["Deployment/default/web"]);
}

#[tokio::test(start_paused = true)]
async fn an_alarm_refuses_the_start_or_fails_the_update_or_the_bake() {
    let with_alarm = |firing| {
        let world = workers(None);
        world.set_alarm("errors", firing);
        world
    };
    let alarms = || json!({"Alarms": "errors"});
    let world = with_alarm(true);
    assert_refused(&world, &roll(&world, alarms()).await, "alarm-firing", &["Alarm/errors"]);
    assert_refused(&world, &roll(&world, json!({"Alarms": "typo"})).await, "no-such-alarm", &[]);

    let world = with_alarm(false);
    assert_rolled(&world, &roll(&world, alarms()).await);

    for is_blind in [false, true] {
        let (world, ring) = (with_alarm(false), async |world: &World| {
            world.set_alarm("errors", true);
            sleep(seconds(30)).await;
            world.set_alarm("errors", false);
        });
        let deployed = roll_while(&world, alarms(), async |stack| {
            is_blind.then(|| stack.deny_cluster_access());
            sleep(seconds(120)).await;
            ring(&world).await;
        });
        let deployed = deployed.await;
        assert_red(&deployed, "alarm-firing", &["Alarm/errors"]);
        assert!((0..5).contains(&seconds_after_eks(&world, &deployed)));

        let world = with_alarm(false);
        let deployed = roll_while(&world, alarms(), async |stack| {
            is_blind.then(|| stack.deny_cluster_access());
            baking(stack).await;
            ring(&world).await;
        });
        assert_red(&deployed.await, "alarm-firing", &["Alarm/errors"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_cannot_be_read_after_the_update_is_never_green() {
    for (trouble, code) in
        [(Trouble::outage as fn(&str) -> _, "update-unconfirmed"), (Trouble::deny, "call-refused")]
    {
        let world = workers(None);
        let deployed = roll_while(&world, json!({}), async |_| {
            sleep(seconds(120)).await;
            world.inject(trouble("list *"));
            world.inject(trouble("watch *"));
        });
        assert_red(&deployed.await, code, &[WORKERS]);
        assert!(eks_has_succeeded(&world) && world.now() < world.started() + seconds(3600));
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_during_the_check_says_that_eks_has_finished() {
    let world = workers(None);
    let deployed = roll_while(&world, json!({}), async |stack| {
        baking(stack).await;
        let cause = Cause::new(Code::Aborted, "Aborted.");
        let (store, id) = (stack.host("operator").engine.store, stack.open_records().remove(0).id);
        store.ask_to_stop(&id, &cause).await.unwrap();
    });
    assert_red(&deployed.await, "aborted", &["had yet to pass its health check"]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_without_the_access_of_an_earlier_one_says_that_a_move_may_be_left() {
    let world = workers(None);
    world.script_update(WORKERS, noderoll_sim::world::Script::stall_after(1, seconds(2400)));
    let deployed = roll_while(&world, json!({}), async |stack| {
        sleep(seconds(120)).await;
        stack.deny_cluster_access();
    });
    let deployed = deployed.await;
    assert!(deployed.reason.contains("perhaps a second replica"), "{deployed:#?}");
}
