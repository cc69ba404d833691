//! Many rollouts in one worker.

use super::*;
use noderoll_core::{
    GroupName, Target, TemplateVersion,
    rollout::{Record, RolloutSpec},
};
use noderoll_sim::world::{App, Group};

/// Rolls this many groups of six nodes at once, and gives the world that they leave.
async fn roll_together(groups: u32) -> World {
    let world = World::new(Settings::default());
    world.add_template("pool", &["ami-1", "ami-2"]);
    let names: Vec<String> = (0..groups).map(|number| format!("pool{number}")).collect();
    names.iter().for_each(|name| world.add_group(Group::new(name, 6).template("pool", 1)));
    world.add_app(App::daemon_set("agent"));
    for name in &names {
        world.add_app(App::deployment(name, 12).max_unavailable(4));
    }
    let stack = Stack::new(&world);
    let remote = stack.host("the operator").remote();
    for name in &names {
        let spec = RolloutSpec {
            cluster: Some(world.cluster_name()),
            groups: vec![GroupName::SelfManaged(name.clone())],
            target: Target {
                template_version: Some(TemplateVersion::Number(2)),
                ..Target::default()
            },
            ..RolloutSpec::default()
        };
        let record = Record::unplanned(name.clone(), "command", remote.store.clock.now(), spec);
        remote.admit(&record).await.unwrap();
    }
    sleep(8 * MINUTE).await;
    assert_comes_to_rest(&stack).await;
    for record in remote.store.rollouts().await.unwrap().0 {
        assert!(record.outcome.as_ref().is_some_and(|it| it.is_success()), "{record:#?}");
    }
    assert!(names.iter().all(|name| world.versions(name) == [2; 6]));
    assert_eq!(world.account().harms(), [] as [String; 0]);
    world
}

#[tokio::test(start_paused = true)]
async fn rollouts_share_their_watches_and_do_not_wake_for_each_others_nodes() {
    let (alone, together) = (roll_together(1).await, roll_together(10).await);
    for watch in ["watch nodes", "watch daemonsets", "watch poddisruptionbudgets"] {
        assert_eq!((alone.count(watch), together.count(watch)), (1, 1), "{watch}");
    }
    let reads = |world: &World| world.count("autoscaling:DescribeAutoScalingGroups");
    assert!(reads(&together) < 15 * reads(&alone), "{} and {}", reads(&alone), reads(&together));
}

#[tokio::test(start_paused = true)]
async fn the_pods_are_listed_once_for_all_of_a_rollouts_groups() {
    let world = World::new(Settings::default());
    world.add_template("pool", &["ami-1", "ami-2"]);
    ["a", "b", "c"]
        .iter()
        .for_each(|name| world.add_group(Group::new(name, 2).template("pool", 1)));
    world.add_app(App::deployment("web", 12).max_unavailable(4));
    let changes =
        json!({"AutoScalingGroups": "a,b,c", "LaunchTemplateVersion": "2", "BakeSeconds": "0"});
    assert_green(&Stack::new(&world).deploy(changes).await);
    // The stack's first answer and `status` are two workers.
    assert!(world.count("watch pods") <= 2, "{}", world.count("watch pods"));
}
