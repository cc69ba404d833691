//! The defaults together, in clusters that are uneven and busy while calls fail.

use super::*;
use noderoll_core::Secret;
use noderoll_ports::stack::Item;
use noderoll_sim::world::{Flaw, TemplateSpec, Timings, Trouble};

#[tokio::test(start_paused = true)]
async fn no_workload_goes_down_through_lost_replies_lagging_watches_and_crashes() {
    for seed in 0..40 {
        let timings = Timings { jitter: 0.5, ..Timings::default() };
        let world = World::new(Settings { seed, timings, ..Settings::default() });
        world.add_template(WORKERS, &["ami-1", "ami-2"]);
        world.add_group(Group::new(WORKERS, 2 + seed as u32 % 4));
        world.add_group(Group::new("more", 2).template(WORKERS, 1));
        for number in 0..9 {
            let app = App::deployment(&format!("app-{number}"), 1 + number % 3);
            world.add_app(app.starts_in(seconds(5 + 9 * u64::from(number))));
        }
        world.add_app(App::stateful_set("cache", 2).critical());
        world.inject(Trouble::lose_reply("* pods").chance(0.3));
        world.inject(Trouble::lose_reply("create pods/eviction").chance(0.3));
        world.inject(Trouble::throttle("list *").chance(0.1));
        world.inject(Trouble::stale("watch *", seconds(seed % 15)));
        let stack = Stack::new(&world);
        let crashes = async {
            for _ in 0..2 {
                sleep(seconds(95 + 7 * seed)).await;
                stack.running().iter().for_each(|name| stack.crash(name));
            }
        };
        let order = json!({"AutoScalingGroups": "workers,more", "MaxSurge": "100%"});
        assert_rolled(&world, &tokio::join!(stack.deploy(to_version_2(&world, order)), crashes).0);
        for workload in world.account().workloads {
            assert!(workload.lowest_ready >= 1, "seed {seed}: {workload:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_damaged_at_any_moment_ends_truthfully_and_leaves_nothing_behind() {
    let mut failures = 0;
    for (moment, crash) in (5..500).step_by(17).flat_map(|moment| [(moment, true), (moment, false)])
    {
        for world in both_kinds(3) {
            world.add_app(App::deployment("web", 6).max_unavailable(1));
            world.add_app(App::deployment("solo", 1).min_available(1));
            let (stack, before) = (Stack::new(&world), world.group(WORKERS).sizes);
            let damage = async {
                sleep(seconds(moment)).await;
                let Some(record) = stack.items().into_iter().find(|it| it.partition == "open")
                else {
                    return;
                };
                stack.running().iter().filter(|_| crash).for_each(|name| stack.crash(name));
                stack.insert_item(Item { body: Secret::new("[]"), ..record });
            };
            let (deployed, ()) =
                tokio::join!(stack.deploy(to_version_2(&world, json!({}))), damage);
            match deployed.succeeded() {
                true => assert_rolled(&world, &deployed),
                false => assert_names(&deployed, "record-unreadable", &[]),
            }
            failures += u32::from(!deployed.succeeded());
            sleep(seconds(3600)).await;
            let case = format!("at {moment}, {crash}: {}", deployed.reason);
            assert_eq!(
                (world.group(WORKERS).sizes, world.pods_of("solo").len()),
                (before, 1),
                "{case}"
            );
            let is_left = |item: &Item| ["open", "copies"].contains(&&*item.partition);
            assert!(!stack.schedule_is_on() && !stack.items().iter().any(is_left), "{case}");
        }
    }
    assert!(failures > 30, "{failures}");
}

#[tokio::test(start_paused = true)]
async fn a_workload_that_crashed_on_the_old_image_too_does_not_condemn_the_new_one() {
    let world = World::new(Settings::default());
    world.add_template(WORKERS, &["ami-1"]);
    for image in ["ami-2", "ami-3"] {
        let flaw = Flaw::CrashesPods(seconds(45));
        world.add_template_version(WORKERS, TemplateSpec::image(image).flawed(flaw));
    }
    world.add_group(Group::new(WORKERS, 3).template(WORKERS, 2));
    world.add_app(App::deployment("flaky", 6));
    sleep(seconds(200)).await;
    let deployed = roll(&world, json!({"LaunchTemplateVersion": "3"})).await;
    assert!(deployed.succeeded() && world.versions(WORKERS) == [3; 3], "{deployed:#?}");
}

#[tokio::test(start_paused = true)]
async fn an_annotation_on_a_deployment_waives_for_preflight_and_for_the_drain() {
    use noderoll_ports::cluster::{Edit, Subject};
    let world = self_managed(2);
    world.add_app(with_spec(App::deployment("web", 2), json!({"volumes": [{"emptyDir": {}}]})));
    let settings = json!({"EmptyDirPods": "wait"});
    assert_refused(&world, &roll(&world, settings.clone()).await, "local-data", &[]);
    let annotations = [("noderoll.io/waive".to_owned(), Some("local-data".to_owned()))].into();
    let edit = Edit { annotations, ..Edit::default() };
    world.edit(Subject::Deployment { namespace: "default", name: "web" }, &edit);
    assert_rolled(&world, &roll(&world, settings).await);
}
