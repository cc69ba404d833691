//! Which instances are outdated, and what refuses a rollout.

use super::*;
use noderoll_core::{
    Amount, TemplateVersion,
    fleet::{AuthenticationMode, LaunchSource, Override},
};

use noderoll_sim::world::Machine;

async fn blockers(harness: &DriverHarness) -> Vec<Code> {
    let findings = harness.prepare().await.findings.into_iter();
    findings.filter(|finding| finding.blocks()).map(|finding| finding.code).collect()
}

#[tokio::test(start_paused = true)]
async fn a_group_at_its_target_has_nothing_to_do() {
    let prepared = DriverHarness::to_version(&workers(3, None), WORKERS, 1).prepare().await;
    assert!(!prepared.has_work && prepared.replace.is_empty() && prepared.findings.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_the_groups_stack_set_is_followed_and_kept() {
    let world = workers(2, None);
    world.set_group_version(WORKERS, TemplateVersion::Latest);
    let harness = DriverHarness::following(&world, WORKERS);
    assert_eq!(harness.prepare().await.replace, ids(&world, WORKERS));
    assert_succeeded(&harness.run().await);
    assert_eq!(world.versions(WORKERS), [2, 2]);
    assert_eq!(world.group(WORKERS).source, harness.before.source);
}

#[tokio::test(start_paused = true)]
async fn a_replaced_and_deleted_launch_configuration_is_rolled() {
    let world = empty_world(0, None);
    for name in ["first", "second"] {
        world.add_configuration(name, TemplateSpec::image(name));
    }
    populate(&world, Group::new(WORKERS, 3).configuration("first"));
    world.set_group_configuration(WORKERS, "second");
    world.delete_configuration("first");
    assert_eq!(
        blockers(&DriverHarness::to_version(&world, WORKERS, 2)).await,
        [Code::NoLaunchTemplate]
    );
    let harness = DriverHarness::following(&world, WORKERS);
    assert_succeeded(&harness.run().await);
    assert!(world.running(WORKERS).iter().all(|machine| machine.image == "second"));
    assert_whole(&harness).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_ssm_image_is_rolled_without_a_new_version() {
    let world = empty_world(0, None);
    world.set_parameter("/ami", "ami-a");
    world.add_template("ssm", &["resolve:ssm:/ami"]);
    populate(&world, Group::new(WORKERS, 3).template("ssm", 1));
    assert!(!DriverHarness::following(&world, WORKERS).prepare().await.has_work);
    world.set_parameter("/ami", "ami-b");
    let harness = DriverHarness::following(&world, WORKERS);
    assert_succeeded(&harness.run().await);
    assert!(world.running(WORKERS).iter().all(|machine| machine.image == "ami-b"));
    assert_whole(&harness).await;
}

fn of_type(instance_type: &str) -> Override {
    Override { instance_type: Some(instance_type.to_owned()), ..Override::default() }
}

#[tokio::test(start_paused = true)]
async fn an_override_with_a_template_of_its_own_is_left_alone() {
    let world = empty_world(0, None);
    world.add_template("arm", &["ami-arm"]);
    world.add_group(Group::new("arm", 0));
    let template = world.group("arm").source.own_template().cloned();
    let overrides = vec![of_type("m6i.large"), Override { template, ..of_type("m7g.large") }];
    populate(&world, Group { overrides, ..Group::new(WORKERS, 4) });
    let arm = || world.running(WORKERS).into_iter().filter(|machine| machine.image == "ami-arm");
    let kept: Vec<_> = arm().collect();
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_eq!((kept.len(), harness.prepare().await.replace.len()), (2, 2));
    assert_succeeded(&harness.run().await);
    assert!(kept.iter().all(|machine| arm().any(|now| now.id == machine.id)));
    assert!(world.running(WORKERS).iter().all(|machine| machine.image != "ami-1"));
    assert!(matches!(world.group(WORKERS).source, LaunchSource::Mixed { .. }));
}

#[tokio::test(start_paused = true)]
async fn weighted_instances_end_at_the_same_desired_capacity() {
    for desired in 5..=9 {
        let world = empty_world(0, None);
        let weighing = |name, weight| Override { weight: Some(weight), ..of_type(name) };
        let overrides = vec![weighing("m6i.large", 1), weighing("m6i.2xlarge", 4)];
        populate(&world, Group { overrides, protected: true, ..Group::new(WORKERS, desired) });
        let harness = DriverHarness::to_version(&world, WORKERS, 2);
        assert_succeeded(&harness.run().await);
        assert!(world.versions(WORKERS).iter().all(|version| *version == 2));
        assert_whole(&harness).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_outdated_warm_pool_is_emptied_before_the_surge_draws_on_it() {
    let world = empty_world(0, None);
    populate(&world, Group { warm_pool: 2, ..Group::new(WORKERS, 3) });
    let harness = DriverHarness::to_version(&world, WORKERS, 2);
    assert_succeeded(&harness.run().await);
    assert_whole(&harness).await;
    let pool = world.cloud().scaling.warm_pool(WORKERS).await.unwrap();
    let versions: Vec<_> = pool.iter().map(|m| m.template.as_ref().unwrap().version).collect();
    assert_eq!(versions, [TemplateVersion::Number(2); 2]);
    let joined = |m: &Machine| m.image == "ami-1" && m.joined.is_some();
    assert_eq!(world.machines().iter().filter(|machine| joined(machine)).count(), 3);
}

#[tokio::test(start_paused = true)]
async fn what_is_certain_to_fail_is_refused_before_any_write() {
    let world = workers(2, None);
    assert_eq!(
        blockers(&DriverHarness::to_version(&world, WORKERS, 9)).await,
        [Code::NoSuchTemplateVersion]
    );

    let mut harness = DriverHarness::to_version(&world, WORKERS, 2).surge(Amount::Count(0));
    harness.max_unavailable = Some(Amount::Percent(0));
    harness.target.template = Some("another".to_owned());
    harness.settings.alarms = vec!["errors".to_owned()];
    assert_eq!(
        blockers(&harness).await,
        [Code::OtherLaunchTemplate, Code::NoWindow, Code::NoSuchAlarm]
    );

    world.set_alarm("errors", true);
    world.edit_group(WORKERS, |group| group.suspended.extend(["Launch".to_owned()]));
    let mut harness = DriverHarness::to_version(&world, WORKERS, 2);
    harness.settings.alarms = vec!["errors".to_owned()];
    assert_eq!(blockers(&harness).await, [Code::ProcessSuspended, Code::AlarmFiring]);
    assert_eq!(world.writes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_group_with_no_node_in_this_cluster_is_refused() {
    let world = empty_world(0, Some(Flaw::NeverJoins));
    world.add_group(Group::new(WORKERS, 0).bounds(0, 2).template(WORKERS, 2));
    world.set_desired(WORKERS, 2);
    tokio::time::sleep(seconds(300)).await;
    assert_eq!(
        blockers(&DriverHarness::to_version(&world, WORKERS, 1)).await,
        [Code::GroupNotInCluster]
    );
}

#[tokio::test(start_paused = true)]
async fn windows_without_its_role_mapping_is_refused() {
    let world = empty_world(0, None);
    world.add_group(Group::new(WORKERS, 2).windows());
    world.edit_cluster(|cluster| cluster.authentication_mode = AuthenticationMode::ConfigMap);
    assert_eq!(
        blockers(&DriverHarness::to_version(&world, WORKERS, 2)).await,
        [Code::WindowsRoleMapping]
    );
}
