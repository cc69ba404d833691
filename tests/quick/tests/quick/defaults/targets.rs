//! Only what was asked is done, and nothing that was asked is silently left out.

use super::*;
use noderoll_core::{
    TemplateVersion,
    fleet::{Override, TemplateRef},
};
use noderoll_sim::stack::Function;

#[tokio::test(start_paused = true)]
async fn one_number_that_lowers_any_of_several_groups_needs_allow_downgrade() {
    let world = self_managed(1);
    world.add_template("gpu", &["", "", ""]);
    world.add_managed(Managed::new("gpu", 1).template("gpu", 3));
    let deployed = roll(&world, json!({"NodeGroups": "gpu"})).await;
    assert_refused(&world, &deployed, "downgrade", &["Nodegroup/gpu", "AllowDowngrade"]);

    let deployed = roll(&world, json!({"NodeGroups": "gpu", "AllowDowngrade": "true"})).await;
    assert_rolled(&world, &deployed);
    assert_names(&deployed, "downgrade", &["Nodegroup/gpu"]);
}

#[tokio::test(start_paused = true)]
async fn a_lower_version_for_one_group_goes_ahead_and_is_reported() {
    for world in both_kinds(1) {
        assert!(roll(&world, json!({"LaunchTemplateVersion": "3"})).await.succeeded());
        let deployed = roll(&world, json!({})).await;
        assert_rolled(&world, &deployed);
        assert_names(&deployed, "downgrade", &[]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_applies_to_no_group_is_refused() {
    for (name, value) in [("KubernetesVersion", "1.34"), ("ReleaseVersion", "latest")] {
        let world = self_managed(1);
        let deployed = roll(&world, json!({"LaunchTemplateVersion": "", name: value})).await;
        assert_refused(&world, &deployed, "setting-not-applied", &[name]);
    }
    for (name, value) in [
        ("MaxSurge", "2"),
        ("OnFailure", "halt"),
        ("JoinTimeoutSeconds", "60"),
        ("DrainTimeoutSeconds", "3600"),
        ("VolumeWaitSeconds", "1"),
    ] {
        let world = managed(1);
        let stack = Stack::new(&world);
        assert!(
            stack
                .deploy(to_version_2(&world, json!({"LaunchTemplateVersion": "1"})))
                .await
                .succeeded()
        );
        for changes in [json!({name: value}), json!({name: value, "LaunchTemplateVersion": "2"})] {
            assert_refused(&world, &stack.deploy(changes).await, "setting-not-applied", &[name]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_setting_at_its_default_or_one_that_any_group_takes_is_accepted() {
    let world = managed(1);
    let defaults =
        json!({"OnFailure": "rollback", "DrainTimeoutSeconds": "900", "BakeSeconds": "0"});
    assert_rolled(&world, &roll(&world, defaults).await);

    let world = self_managed(1);
    world.add_template("gpu", &["", ""]);
    world.add_managed(Managed::new("gpu", 1).template("gpu", 1));
    let mixed = json!({"NodeGroups": "gpu", "MaxSurge": "1", "KubernetesVersion": "1.34"});
    let deployed = roll(&world, mixed).await;
    assert_rolled(&world, &deployed);
    assert_names(&deployed, "version-not-applied", &["AutoScalingGroup/workers"]);
}

#[tokio::test(start_paused = true)]
async fn an_override_that_is_pinned_to_another_version_is_refused() {
    let world = World::new(Settings::default());
    let id = world.add_template(WORKERS, &["ami-1", "ami-2"]);
    let template =
        Some(TemplateRef { id, name: WORKERS.into(), version: TemplateVersion::Number(1) });
    let choice = |name: &str| Override { instance_type: Some(name.into()), ..Override::default() };
    let overrides = vec![choice("m6i.large"), Override { template, ..choice("m5.large") }];
    world.add_group(Group { overrides, ..Group::new(WORKERS, 2) });
    assert_refused(&world, &roll(&world, json!({})).await, "override-pinned", &["m5.large"]);
}

#[tokio::test(start_paused = true)]
async fn mixed_weights_cost_no_undrained_node() {
    let world = templated();
    let choice = |(name, weight): (&str, u32)| Override {
        instance_type: Some(name.into()),
        weight: Some(weight),
        ..Override::default()
    };
    let overrides = [("m6i.large", 1), ("m6i.xlarge", 2)].map(choice).to_vec();
    world.add_group(Group { overrides, ..Group::new(WORKERS, 4) });
    world.add_app(App::deployment("web", 12));
    let deployed = roll(&world, json!({})).await;
    sleep(seconds(600)).await;
    assert!(
        deployed.succeeded() && world.versions(WORKERS).iter().all(|it| *it == 2),
        "{deployed:#?}"
    );
    assert_eq!((world.account().harms(), world.group(WORKERS).sizes.desired), (vec![], 4));
}

#[tokio::test(start_paused = true)]
async fn a_refused_deploy_leaves_a_rollout_that_nobody_waits_for_running() {
    for mistake in [json!({"LaunchTemplateVersion": "99"}), json!({"MaxUnavailable": "some"})] {
        let world = self_managed(3);
        let stack = Stack::new(&world);
        assert!(stack.deploy(to_version_2(&world, json!({"Wait": "false"}))).await.succeeded());
        sleep(seconds(60)).await;
        assert_eq!(stack.deploy(mistake).await.status, "UPDATE_ROLLBACK_COMPLETE");
        sleep(seconds(3600)).await;
        assert_eq!(world.versions(WORKERS), [2, 2, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_with_no_unavailable_node_needs_a_surge() {
    for none in ["0", "0%"] {
        let world = templated();
        world.add_group(Group::new(WORKERS, 3).control_plane());
        let deployed = roll(&world, json!({"MaxUnavailable": none})).await;
        assert_refused(&world, &deployed, "no-window", &["MaxSurge"]);
        assert_rolled(
            &world,
            &roll(&world, json!({"MaxUnavailable": none, "MaxSurge": "1"})).await,
        );
        assert_eq!(world.account().lowest_ready_nodes, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_patch_window_with_nothing_that_it_can_patch_fails_with_the_reason() {
    use noderoll_ports::Clock;
    let world = templated();
    world.add_managed(Managed::new(WORKERS, 1).template(WORKERS, 2));
    let stack = Stack::new(&world);
    assert!(stack.deploy(to_version_2(&world, json!({}))).await.succeeded());
    let window = json!({
        "occasion": "patch", "resource": stack.resource_id(), "opened": world.now(), "minutes": 240,
    });
    stack.invoke(Function::Status, window);
    sleep(seconds(600)).await;
    let finished = stack.published().pop().unwrap().detail;
    assert_eq!(
        json!([finished["outcome"], finished["code"], finished["objects"]]),
        json!(["failed", "custom-ami-not-patched", ["Nodegroup/workers"]])
    );
}

#[tokio::test(start_paused = true)]
async fn preflights_warnings_are_in_the_stacks_result() {
    let world = managed(2);
    world.add_app(App::stateful_set("db", 1));
    let stack = Stack::new(&world);
    let deployed = stack.deploy(to_version_2(&world, json!({}))).await;
    assert_rolled(&world, &deployed);
    assert_names(&deployed, "single-replica", &["StatefulSet/default/db"]);
    let attribute = stack.received()[0].body["Data"]["Warnings"].to_string();
    assert!(attribute.contains("StatefulSet/default/db"), "{attribute}");
}
