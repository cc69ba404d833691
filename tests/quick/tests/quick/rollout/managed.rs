//! What is asked of EKS, and what the stack hears back.

use super::*;
use noderoll_core::{Amount, Minor, fleet::UpdateStatus};
use noderoll_sim::world::{Script, TemplateSpec, Trouble};

fn change_to(world: &World, version: u64) -> VersionChange {
    let group = world.node_group("workers");
    VersionChange {
        template: Some((group.template.unwrap().id, version)),
        version: Some(group.version),
        release: Some(group.release),
        force: false,
    }
}

#[tokio::test(start_paused = true)]
async fn a_template_change_keeps_the_release_and_answers_with_the_eks_id() {
    let (world, stack) = created().await;
    assert_eq!(world.updates(), []);
    let expected = change_to(&world, 2);

    let deployed = stack.deploy(version("2")).await;

    assert_green(&deployed);
    assert_eq!(requests(&world), [expected]);
    assert_eq!(world.versions("workers"), [2, 2, 2]);
    let update = &world.updates()[0];
    assert_eq!(deployed.update_id.as_ref(), Some(&update.update.id));
    assert!(deployed.signal.unwrap().at >= update.finished.unwrap());
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn the_template_can_be_named_by_id_and_force_reaches_eks() {
    let (world, stack) = created().await;
    let id = world.node_group("workers").template.unwrap().id;
    assert_green(
        &stack
            .deploy(json!({"LaunchTemplate": id, "LaunchTemplateVersion": 2, "Force": "true"}))
            .await,
    );
    assert!(requests(&world)[0].force);
}

/// https://github.com/crossplane-contrib/provider-upjet-aws/issues/1375
#[tokio::test(start_paused = true)]
async fn an_alias_that_is_already_running_starts_no_update() {
    let (world, stack) = created().await;
    assert_green(&stack.deploy(version("$Default")).await);
    assert_green(&stack.deploy(json!({"WaitSlot": "b"})).await);
    assert_eq!(world.updates(), []);

    world.set_default_version("workers", 5);
    assert_green(&stack.deploy(json!({"WaitSlot": "a"})).await);
    assert_eq!(world.versions("workers"), [5, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn an_alias_is_resolved_once() {
    let (world, stack) = created().await;
    let newer = async {
        sleep(MINUTE).await;
        world.add_template_version("workers", TemplateSpec::image(""));
    };
    assert_green(&deploy_while(&stack, version("$Latest"), newer).await);
    assert_eq!(world.versions("workers"), [14, 14, 14]);
}

#[tokio::test(start_paused = true)]
async fn the_latest_release_is_opted_into_and_then_is_a_no_op() {
    let (world, stack) = created().await;
    world.publish_release("1.34.3-20261210");
    assert_green(&stack.deploy(json!({"ReleaseVersion": "latest"})).await);
    assert_eq!(world.node_group("workers").release, "1.34.3-20261210");
    assert_green(&stack.deploy(json!({"WaitSlot": "b"})).await);
    assert_eq!(requests(&world).len(), 1);
}

/// https://github.com/hashicorp/terraform-provider-aws/issues/14492
#[tokio::test(start_paused = true)]
async fn a_release_of_the_next_minor_is_sent_with_its_version() {
    let (world, stack) = created().await;
    world.edit_cluster(|cluster| cluster.version = Minor(35));
    world.publish_release("1.35.0-20261210");
    assert_green(&stack.deploy(json!({"ReleaseVersion": "1.35.0-20261210"})).await);
    let sent = &requests(&world)[0];
    assert_eq!((sent.version, sent.release.as_deref()), (Some(Minor(35)), Some("1.35.0-20261210")));
}

#[tokio::test(start_paused = true)]
async fn a_newer_control_plane_does_not_pull_the_group_along() {
    let (world, stack) = created().await;
    world.edit_cluster(|cluster| cluster.version = Minor(35));
    assert_green(&stack.deploy(version("2")).await);
    assert_eq!(world.node_group("workers").version, Minor(34));
}

/// https://github.com/eksctl-io/eksctl/issues/5999
#[tokio::test(start_paused = true)]
async fn a_custom_ami_is_sent_neither_version_nor_release() {
    let world = World::new(Settings::default());
    world.add_template("own", &["ami-old", "ami-new"]);
    world.add_managed(Managed::new("own", 2).template("own", 1));
    let asked =
        json!({"NodeGroups": "own", "LaunchTemplateVersion": "2", "KubernetesVersion": "1.34"});
    assert_green(&Stack::new(&world).deploy(asked).await);
    let sent = &requests(&world)[0];
    assert_eq!((sent.version, &sent.release), (None, &None));
}

#[tokio::test(start_paused = true)]
async fn a_failure_carries_the_code_the_message_and_the_nodes() {
    let (world, stack) = created().await;
    world
        .script_update("workers", Script::fail_after(1, "NodeCreationFailure", "Couldn't proceed"));
    let deployed = stack.deploy(version("2")).await;
    let resources = world.updates()[0].update.errors[0].resources.clone();
    assert_red(
        &deployed,
        &["NodeCreationFailure", "Couldn't proceed", &resources[0], "15 minutes"],
    );
    assert_eq!(deployed.signal.unwrap().status, "FAILURE");
    assert_eq!(stack.metric("RolloutsFailed"), [1]);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_update_is_a_failure() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::cancel_after(1));
    assert_red(&stack.deploy(version("2")).await, &["was cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn nodes_left_by_a_failed_update_are_not_taken_for_the_old_version() {
    for replaced in [1, 3] {
        let (world, stack) = created().await;
        world.script_update("workers", Script::fail_after(replaced, "Unknown", "no"));
        assert_red(&stack.deploy(version("2")).await, &[]);
        assert!(world.versions("workers").contains(&2));

        assert_green(&stack.deploy(json!({"WaitSlot": "b"})).await);
        assert!(world.versions("workers").iter().all(|version| *version == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_request_starts_nothing_new() {
    let (world, stack) = created().await;
    let repeats = async {
        for pause in [Duration::ZERO, MINUTE / 60, MINUTE] {
            sleep(pause).await;
            stack.repeat_request(1);
        }
    };
    let deployed = deploy_while(&stack, version("2"), repeats).await;
    stack.repeat_request(1);
    assert_comes_to_rest(&stack).await;

    assert_green(&deployed);
    assert_eq!(requests(&world).len(), 1);
    let answers: Vec<_> =
        stack.received().into_iter().filter(|put| put.body["RequestId"] == "request-1").collect();
    assert_eq!(answers.len(), 5);
    for answer in answers {
        assert_eq!(answer.body["Status"], "SUCCESS");
        assert_eq!(answer.body["Data"]["UpdateID"].as_str(), deployed.update_id.as_deref());
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_update_to_the_same_target_is_adopted() {
    let (world, stack) = created().await;
    let running = world.start_update("workers", &change_to(&world, 2)).unwrap();
    let deployed = stack.deploy(version("2")).await;
    assert_green(&deployed);
    assert_eq!(deployed.update_id, Some(running.id));
    assert_eq!(requests(&world).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn any_other_running_update_is_waited_for_even_from_the_target() {
    for ours in [1, 3] {
        let (world, stack) = created().await;
        world.start_update("workers", &change_to(&world, 2)).unwrap();
        assert_green(&stack.deploy(json!({"LaunchTemplateVersion": ours, "WaitSlot": "b"})).await);
        assert_eq!(world.versions("workers"), [ours; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_another_update_has_a_deadline() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::stall_after(1, 600 * MINUTE));
    let other = world.start_update("workers", &change_to(&world, 2)).unwrap();
    assert_red(&stack.deploy(version("3")).await, &["never started", &other.id]);
}

#[tokio::test(start_paused = true)]
async fn throttling_outages_and_lost_replies_never_become_a_verdict() {
    let (world, stack) = created().await;
    world.inject(Trouble::throttle("eks:*").lasting(MINUTE));
    world.inject(Trouble::lose_reply("eks:UpdateNodegroupVersion").times(2));
    world.inject(Trouble::outage("eks:*").after(3 * MINUTE).lasting(40 * MINUTE));
    world.inject(Trouble::outage("dynamodb:*").after(10 * MINUTE).lasting(5 * MINUTE));
    world.inject(Trouble::outage("signed-url:*").after(30 * MINUTE).lasting(30 * MINUTE));
    assert_green(&stack.deploy(version("2")).await);
    assert_eq!(requests(&world).len(), 1);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn max_unavailable_holds_for_the_update_and_is_put_back_before_the_signal() {
    for fails in [false, true] {
        let (world, stack) = created().await;
        if fails {
            world.script_update("workers", Script::fail_after(1, "Unknown", "no"));
        }
        let setting = || world.node_group("workers").update_config.max_unavailable;
        let during = async {
            sleep(2 * MINUTE).await;
            assert_eq!(setting(), Amount::Percent(67));
        };
        let deployed = deploy_while(
            &stack,
            json!({"LaunchTemplateVersion": 2, "MaxUnavailable": "67%"}),
            during,
        )
        .await;
        assert_eq!(deployed.succeeded(), !fails);
        assert_eq!(setting(), Amount::Count(1));
        assert!(world.updates().last().unwrap().finished.unwrap() <= deployed.signal.unwrap().at);
    }
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_someone_else_changed_is_not_put_back() {
    let (world, stack) = created().await;
    let theirs = async {
        sleep(2 * MINUTE).await;
        world.edit_node_group("workers", |group| {
            group.update_config.max_unavailable = Amount::Count(3)
        });
    };
    assert_green(
        &deploy_while(&stack, json!({"LaunchTemplateVersion": 2, "MaxUnavailable": 2}), theirs)
            .await,
    );
    assert_eq!(world.node_group("workers").update_config.max_unavailable, Amount::Count(3));
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_is_undone_before_the_update_begins_is_written_again() {
    let (world, stack) = created().await;
    let undo = async {
        while world.node_group("workers").update_config.max_unavailable != Amount::Count(2) {
            sleep(Duration::from_millis(10)).await;
        }
        world.edit_node_group("workers", |it| it.update_config.max_unavailable = Amount::Count(1));
    };
    let asked = json!({"LaunchTemplateVersion": 2, "MaxUnavailable": 2});
    assert_green(&deploy_while(&stack, asked, undo).await);
    let resettings = world.updates().into_iter().filter(|it| it.change.is_none());
    assert_eq!(resettings.count(), 3, "twice to 2, and once back");
}

#[tokio::test(start_paused = true)]
async fn several_groups_are_updated_one_after_another() {
    let (world, stack) = created().await;
    world.add_managed(Managed::new("more", 2).template("workers", 1));
    let deployed =
        stack.deploy(json!({"NodeGroups": "workers, more", "LaunchTemplateVersion": 2})).await;
    assert_eq!(deployed.reason, "All 2 groups are at the target; 5 nodes replaced.");
    let [first, second] = &world.updates()[..] else { panic!("{:?}", world.updates()) };
    assert!(first.finished.unwrap() <= second.update.created);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_joined_after_a_failed_update_are_not_rolled_for_it() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::fail_after(0, "Unknown", "no"));
    assert_red(&stack.deploy(version("2")).await, &[]);
    let group = world.node_group("workers").scaling_groups.remove(0);
    sleep(30 * MINUTE).await;
    world.set_desired(&group, 1);
    sleep(30 * MINUTE).await;
    world.set_desired(&group, 3);
    sleep(30 * MINUTE).await;
    assert_eq!(world.versions("workers"), [1, 1, 1]);
    assert_green(&stack.deploy(json!({"WaitSlot": "b"})).await);
    assert_eq!(requests(&world).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_read_does_not_start_the_history_again() {
    let (world, stack) = created().await;
    for number in 2..=9 {
        assert_green(&stack.deploy(version(&number.to_string())).await);
    }
    let earlier = world.count("eks:DescribeUpdate");
    world.inject(noderoll_sim::world::Trouble::throttle("eks:DescribeUpdate").skip(7).times(1));
    assert_green(&stack.deploy(json!({"WaitSlot": "b"})).await);
    assert_eq!(world.count("eks:DescribeUpdate") - earlier, 9);
}

/// https://github.com/eksctl-io/eksctl/issues/2852
#[tokio::test(start_paused = true)]
async fn a_latest_release_that_trails_the_group_is_nothing_to_do() {
    let (world, stack) = created().await;
    world.edit_node_group("workers", |group| group.release = "1.34.9-20270101".to_owned());
    let deployed = stack.deploy(json!({"ReleaseVersion": "latest"})).await;
    assert_green(&deployed);
    assert!(requests(&world).is_empty() && !deployed.reason.contains("downgrade"), "{deployed:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_record_says_what_the_groups_owner_must_hold_even_if_the_health_check_fails() {
    let (world, stack) = created().await;
    world.add_app(noderoll_sim::world::App::deployment("web", 3));
    world.edit_cluster(|cluster| cluster.version = Minor(35));
    let image = world.publish_release("1.35.0-20261210");
    world.set_flaw(&image, Some(noderoll_sim::world::Flaw::BreaksPods));
    let asked = json!({"KubernetesVersion": "1.35", "LaunchTemplateVersion": 2});
    assert_red(&stack.deploy(asked).await, &["pod-not-ready"]);
    let steps: Vec<_> = stack.closed_records().into_iter().flat_map(|it| it.steps).collect();
    assert_eq!(
        steps[0].owner_values.to_string(),
        "launch template version 2, Kubernetes version 1.35, release version 1.35.0-20261210"
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttle_after_a_long_freeze_does_not_leave_the_lease_to_expire() {
    let (world, stack) = created().await;
    let freeze = async {
        while world.updates().iter().all(|it| it.update.status != UpdateStatus::Successful) {
            sleep(Duration::from_millis(100)).await;
        }
        world.inject(Trouble::slow("update leases", 4 * MINUTE).times(1));
        world.inject(Trouble::throttle("update leases").times(1));
    };
    let changes = json!({"LaunchTemplateVersion": "2", "BakeSeconds": "0"});
    assert_green(&deploy_while(&stack, changes, freeze).await);
    assert_eq!(world.leases().into_iter().map(|it| it.holder).collect::<Vec<_>>(), [None]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_rollout_that_a_late_write_opens_again_is_found_finished() {
    let (_, stack) = created().await;
    assert_green(&stack.deploy(version("2")).await);
    assert_comes_to_rest(&stack).await;
    let (mut late, store) = (stack.closed_records().remove(0), stack.host("reader").engine.store);
    let outcome = late.outcome.take();
    assert!(store.write(("open", &late.id), &late, None).await.unwrap());
    assert_eq!(store.find(&late.id).await.unwrap().map(|it| it.outcome), Some(outcome));
}
