//! A version for each group.

use super::*;

/// Each template counts its own versions. `gpu` is managed and at 11, the others are at 1.
fn three_groups() -> World {
    let world = self_managed(2);
    world.add_template("gpu", &[""; 12]);
    world.add_managed(Managed::new("gpu", 1).template("gpu", 11));
    world.add_group(Group::new("more", 1).template(WORKERS, 1));
    world
}

fn versions(world: &World) -> [Vec<u64>; 3] {
    ["gpu", WORKERS, "more"].map(|group| world.versions(group))
}

#[tokio::test(start_paused = true)]
async fn each_group_gets_its_own_version_or_else_the_common_one() {
    let world = three_groups();
    let stack = Stack::new(&world);
    let lists = json!({"NodeGroups": "gpu:12", "AutoScalingGroups": "workers : $Latest, more", "LaunchTemplateVersion": "2"});
    let deployed = stack.deploy(lists).await;
    assert!(deployed.succeeded(), "{deployed:#?}");
    assert_eq!(versions(&world), [vec![12], vec![3, 3], vec![2]]);
    sleep(seconds(60)).await;
    let changes: Vec<_> =
        stack.closed_records()[0].steps.iter().map(|step| step.change()).collect();
    assert!(
        changes[0].starts_with("from template version 11, ")
            && changes[0].contains(" to template version 12, ")
    );
    assert_eq!(
        changes[1],
        "from launch template workers version 1 to launch template workers version 3"
    );

    // Only that group's version changes, and that alone starts a rollout.
    let deployed = stack.deploy(json!({"AutoScalingGroups": "workers:3,more:3"})).await;
    assert!(deployed.succeeded(), "{deployed:#?}");
    assert_eq!(versions(&world), [vec![12], vec![3, 3], vec![3]]);
}

#[tokio::test(start_paused = true)]
async fn a_group_goes_back_to_its_own_lower_version_but_not_to_a_common_one() {
    let world = three_groups();
    assert_refused(
        &world,
        &roll(&world, json!({"NodeGroups": "gpu"})).await,
        "downgrade",
        &["NAME:VERSION"],
    );
    assert_rolled(&world, &roll(&world, json!({"NodeGroups": "gpu:2"})).await);
    assert_eq!(world.versions("gpu"), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_cannot_be_read_is_refused_with_the_entry_and_the_fix() {
    for (list, fix) in [
        ("workers:", "give a version number"),
        ("workers:seven", "give a version number"),
        ("workers:0", "give a version number"),
        ("workers:2:3", "give a version number"),
        (":2", "NAME:VERSION"),
        ("workers:2,workers:3", "only once"),
        ("workers,workers:3", "only once"),
    ] {
        let world = three_groups();
        let deployed = roll(&world, json!({"AutoScalingGroups": list})).await;
        assert!(!deployed.succeeded() && world.count("autoscaling:*") == 0, "{deployed:#?}");
        let reason = deployed.reason;
        assert!(reason.starts_with("AutoScalingGroups has \"") && reason.contains(fix), "{reason}");
    }
    let world = three_groups();
    let deployed =
        roll(&world, json!({"NodeGroups": "gpu:12", "AutoScalingGroups": "workers:9"})).await;
    assert_refused(&world, &deployed, "no-such-template-version", &["version 9"]);
}
