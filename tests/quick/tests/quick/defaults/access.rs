//! A rollout looks at its cluster, and touches no other.

use super::*;
use noderoll_core::TemplateVersion;
use noderoll_sim::world::Trouble;

/// A budget that only a look at the cluster can find.
fn blocked() -> World {
    let world = managed(2);
    world.add_app(App::deployment("ledger", 2).min_available(2));
    world
}

#[tokio::test(start_paused = true)]
async fn an_outage_at_the_start_is_waited_out_and_then_the_checks_run() {
    for pattern in ["list *", "list pods", "list poddisruptionbudgets"] {
        let world = blocked();
        world.inject(Trouble::outage(pattern).lasting(seconds(100)));
        assert_refused(&world, &roll(&world, json!({})).await, "budget-never-allows", &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_cannot_be_read_refuses_the_rollout_whatever_preflight_says() {
    let troubles = [Trouble::deny("list *"), Trouble::deny("list pods"), Trouble::outage("list *")];
    for (trouble, preflight) in troubles.into_iter().zip(["off", "warn", "enforce"]) {
        let world = blocked();
        world.inject(trouble);
        let deployed = roll(&world, json!({"Preflight": preflight})).await;
        assert_refused(&world, &deployed, "no-cluster-access", &["rbac.yaml", "ClusterAccess"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stack_with_no_access_on_purpose_rolls_blind_and_says_so() {
    let world = managed(2);
    let stack = Stack::new(&world);
    stack.deny_cluster_access();
    let deployed = stack.deploy(to_version_2(&world, json!({}))).await;
    assert_rolled(&world, &deployed);
    assert_names(&deployed, "rolled-blind", &["ClusterAccess"]);
}

/// Its instances are nodes of some other cluster.
fn foreign_group(group: Group) -> World {
    let world = World::new(Settings { kubernetes: false, ..Settings::default() });
    world.add_template(WORKERS, &["ami-1", "ami-2"]);
    world.add_group(group);
    world.add_object(decoded(Kind::Node, json!({"metadata": {"name": "ours"}})));
    world
}

#[tokio::test(start_paused = true)]
async fn another_clusters_group_is_refused_although_no_instance_is_outdated() {
    let world = foreign_group(Group::new(WORKERS, 3).template(WORKERS, 2));
    world.set_group_version(WORKERS, TemplateVersion::Number(1));
    let deployed = roll(&world, json!({})).await;
    assert_refused(&world, &deployed, "group-not-in-cluster", &["AutoScalingGroup/workers"]);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_tagged_for_another_cluster_is_refused_even_if_empty_or_at_the_target() {
    for group in [Group::new(WORKERS, 0), Group::new(WORKERS, 2).template(WORKERS, 2)] {
        let world = foreign_group(group);
        world.edit_cluster(|cluster| cluster.name = "other".into());
        assert_refused(&world, &roll(&world, json!({})).await, "group-not-in-cluster", &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_managed_group_is_refused_when_the_checks_would_look_at_another_cluster() {
    let world = World::new(Settings { kubernetes: false, ..Settings::default() });
    world.add_template(WORKERS, &["", ""]);
    world.add_managed(Managed::new(WORKERS, 2).template(WORKERS, 1));
    assert_refused(&world, &roll(&world, json!({})).await, "group-not-in-cluster", &[]);
}

#[tokio::test(start_paused = true)]
async fn with_only_a_kubeconfig_a_tag_finds_this_clusters_groups_and_no_others() {
    let world = templated();
    let tagged = |name, size| Group::new(name, size).template(WORKERS, 1).tag("roll", "");
    world.add_group(tagged(WORKERS, 2));
    world.add_group(tagged("ours-and-empty", 0));
    world.edit_cluster(|cluster| cluster.name = "other".into());
    world.add_group(tagged("theirs-and-empty", 0));
    let properties = json!({
        "ClusterName": "", "KubeconfigSecret": "arn", "GroupTag": "roll",
        "LaunchTemplateVersion": "2",
    });
    assert_rolled(&world, &Stack::new(&world).deploy(properties).await);
    let launches = |name| world.group(name).source.own_template().unwrap().version;
    assert_eq!(
        ["ours-and-empty", "theirs-and-empty"].map(launches),
        [2, 1].map(TemplateVersion::Number)
    );
}
