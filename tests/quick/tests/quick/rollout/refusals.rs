//! What is refused before anything changes.

use super::*;
use noderoll_core::Minor;
use noderoll_sim::world::{TemplateSpec, Trouble};

#[tokio::test(start_paused = true)]
async fn what_eks_would_refuse_is_refused_first_with_its_fix() {
    let (world, stack) = created().await;
    world.add_template_version("workers", TemplateSpec::image("ami-own"));
    world.add_template("own", &["ami-old", ""]);
    world.add_managed(Managed::new("own", 1).template("own", 1).version(Minor(33)));
    world.add_managed(Managed::new("plain", 1));
    for (changes, words) in [
        (json!({"NodeGroups": "wrkers"}), "no node group wrkers"),
        (json!({"LaunchTemplate": "own"}), "uses launch template workers"),
        (version("99"), "Version 99 of launch template workers does not exist"),
        (version("15"), "has an ImageId"),
        (version("two"), "give a version number, $Latest or $Default"),
        (json!({"NodeGroups": "plain"}), "without a launch template"),
        (json!({"KubernetesVersion": "1.35"}), "Upgrade the control plane first"),
        (json!({"KubernetesVersion": "1.34.2"}), "give a minor version"),
        (
            json!({"KubernetesVersion": "1.34", "ReleaseVersion": "1.33.1-20260101"}),
            "built for Kubernetes 1.33",
        ),
        // https://github.com/aws-samples/eks-cluster-upgrade/issues/123
        (
            json!({"NodeGroups": "own", "KubernetesVersion": "1.34"}),
            "give a launch template version",
        ),
        (json!({"NodeGroups": "own", "LaunchTemplateVersion": "2"}), "has no ImageId"),
        (json!({"LaunchTemplateVersion": "2", "MaxUnavailable": "101"}), "Give 1 to 100"),
        (json!({"MaxUnavalable": "2"}), "Did you mean MaxUnavailable?"),
        (json!({"GroupTag": "team=none"}), "has the tag team=none"),
    ] {
        assert_red(&stack.deploy(changes).await, &[words]);
    }
    assert_eq!(world.count("eks:Update*"), 0);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_from_eks_itself_fails_the_custom_resource_at_once() {
    let (world, stack) = created().await;
    let deployed =
        stack.deploy(json!({"ReleaseVersion": "1.34.9-20990101", "WaitSlot": "b"})).await;
    assert_red(&deployed, &["was not updated", "eks:UpdateNodegroupVersion"]);
    assert!(deployed.signal.is_none());
    assert!(world.elapsed() < MINUTE);
}

#[tokio::test(start_paused = true)]
async fn a_role_that_lacks_any_action_turns_the_stack_red_and_names_the_action() {
    let changes = json!({"LaunchTemplateVersion": "2", "MaxUnavailable": "2"});
    let (world, stack) = created().await;
    let before = world.call_counts();
    assert_green(&stack.deploy(changes.clone()).await);
    // Without these a check or the estimate has less to go by, or tidying up fails, and the rollout goes on.
    let optional = [
        "eks:ListInsights",
        "eks:ListUpdates",
        "ec2:DescribeInstances",
        "ec2:DescribeSubnets",
        "signed-url:Put",
        "dynamodb:DeleteItem",
        "events:DisableRule",
        "events:PutEvents",
    ];
    let mut needed = world.call_counts();
    needed.retain(|action, count| {
        action.contains(':')
            && !optional.contains(&action.as_str())
            && before.get(action) != Some(count)
    });

    for action in needed.into_keys() {
        let (world, stack) = created().await;
        world.inject(Trouble::deny(&action));
        let deployed = stack.deploy(changes.clone()).await;
        assert!(!deployed.succeeded(), "{action} is not needed");
        assert_red(&deployed, &[&action, "denied"]);
    }
}
