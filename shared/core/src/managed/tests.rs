use super::*;
use crate::{
    Amount, Directive, Minor, Outcome, Target, TemplateVersion,
    fleet::{
        LaunchSource, Member, NodeGroup, ScalingGroup, Sizes, TemplateRef, Update, UpdateConfig,
        UpdateStatus,
        UpdateStatus::{Failed, Successful},
    },
    recovery::HealthCheck,
    step::Context,
};
use jiff::Timestamp;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn template(id: &str, version: u64) -> TemplateRef {
    TemplateRef { id: id.into(), name: id.into(), version: TemplateVersion::Number(version) }
}

/// A group that reports `version`, and whose Auto Scaling group launches EKS's copy number 9.
///
/// A member is a copy's number and a launch time. An update is a start time, a template version
/// and a status.
pub fn reading(
    version: u64,
    members: &[(u64, i64)],
    updates: &[(i64, u64, UpdateStatus)],
) -> GroupReading {
    let id = |launched: i64| format!("i-{launched}");
    let member = |&(copy, launched)| Member {
        id: id(launched),
        template: Some(template("copy", copy).into()),
        ..Member::default()
    };
    let update = |&(created, version, status)| Update {
        id: format!("u-{created}"),
        replaces_nodes: true,
        status,
        created: at(created),
        template_version: Some(version),
        version: None,
        release: None,
        errors: Vec::new(),
    };
    GroupReading {
        group: NodeGroup {
            name: "workers".into(),
            status: "ACTIVE".into(),
            version: Minor(34),
            release: "1.34.1-20261001".into(),
            ami_type: "AL2023_x86_64_STANDARD".into(),
            node_role: String::new(),
            template: Some(template("own", version)),
            sizes: Sizes::default(),
            scaling_groups: Vec::new(),
            subnets: Vec::new(),
            update_config: UpdateConfig { max_unavailable: Amount::Count(1), strategy: None },
            health_issues: Vec::new(),
            nodes: Default::default(),
        },
        scaling: vec![ScalingGroup {
            name: "eks-workers".into(),
            source: LaunchSource::Template(template("copy", 9)),
            members: members.iter().map(member).collect(),
            ..ScalingGroup::default()
        }],
        updates: updates.iter().map(update).collect(),
        launched: members.iter().map(|&(_, launched)| (id(launched), at(launched))).collect(),
        labels: Default::default(),
        image: None,
    }
}

fn target(version: u64) -> Target {
    Target { template_version: Some(TemplateVersion::Number(version)), ..Target::default() }
}

pub fn state(stage: UpdateStage) -> State {
    State {
        cluster: "shop".into(),
        group: "workers".into(),
        target: target(2),
        force: false,
        max_unavailable: None,
        stage,
        total: 2,
        restore: None,
        denied_since: Default::default(),
        alarm: None,
        blocked_since: None,
        predecessor: Default::default(),
        owner_values: Default::default(),
    }
}

/// What becomes of EKS's report that version 2 is done, once the time to check it is up.
fn verdict(seen: &GroupReading) -> Outcome {
    let mut state = state(UpdateStage::Verifying { update: "u".into(), until: at(900) });
    let context = Context { now: at(900), directive: Directive::Proceed, failure: None };
    for _ in ["verifying", "checking"] {
        let (settings, waivers, mut monitor) = Default::default();
        let (settings, waivers, monitor) = (&settings, &waivers, &mut monitor);
        let check = HealthCheck {
            settings,
            waivers,
            began: at(0),
            cluster: None,
            firing: &[],
            monitor,
            lock: &Default::default(),
        };
        let seen = Some(Observation::Group(seen.clone().into()));
        decide("r", &mut state, &mut Tracker::default(), seen, check, context);
    }
    match state.stage {
        UpdateStage::Restoring { outcome, .. } => outcome,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_report_of_success_is_not_believed_against_the_group_or_its_instances() {
    let done = [(100, 2, Successful)];
    assert!(verdict(&reading(2, &[(9, 110)], &done)).is_success());
    assert!(
        verdict(&reading(1, &[(9, 110)], &done))
            .cause
            .message
            .contains("reports template version 1")
    );
    assert!(
        verdict(&reading(2, &[(9, 110), (8, 50)], &done))
            .cause
            .message
            .contains("old instances: i-50")
    );
}

#[test]
fn a_node_that_eks_kept_counts_only_if_the_failed_attempt_had_the_same_target() {
    let members = [(8, 110), (9, 210)];
    assert!(verdict(&reading(2, &members, &[(100, 2, Failed), (200, 2, Successful)])).is_success());
    assert!(
        !verdict(&reading(2, &members, &[(100, 3, Failed), (200, 2, Successful)])).is_success()
    );
}

#[test]
fn instances_from_a_failed_update_are_not_the_old_version_even_when_all_match_their_group() {
    let failed = [(100, 2, Failed)];
    assert!(!reading(1, &[(9, 110), (9, 120)], &failed).is_at(&target(1)));
    assert!(reading(1, &[(9, 10), (9, 20)], &failed).is_at(&target(1)));
}

/// Gives each node a template version and an AMI. The Auto Scaling group launches `ami-new`.
fn labelled(mut seen: GroupReading, nodes: &[(&str, &str)]) -> GroupReading {
    let labels = |(version, image): &(&str, &str)| {
        [
            ("eks.amazonaws.com/sourceLaunchTemplateVersion", *version),
            ("eks.amazonaws.com/nodegroup-image", *image),
        ]
        .into()
    };
    seen.labels = seen.members().map(|it| it.id.clone()).zip(nodes.iter().map(labels)).collect();
    GroupReading { image: Some("ami-new".to_owned()), ..seen }
}

/// https://github.com/terraform-aws-modules/terraform-aws-eks/issues/1473
#[test]
fn nodes_of_an_earlier_copy_are_current_if_both_their_labels_say_so() {
    let is_at = |node| labelled(reading(2, &[(8, 10)], &[]), &[node]).is_at(&target(2));
    assert!(is_at(("2", "ami-new")));
    assert!(!is_at(("1", "ami-new")) && !is_at(("2", "ami-old")));
}

#[test]
fn after_a_failed_release_its_ami_is_not_taken_for_the_groups() {
    let is_at = |later| {
        let mut seen = reading(2, &[(9, 10), (9, 900)], &[(100, 2, Failed)]);
        seen.updates[0].release = Some("1.34.2-20261120".to_owned());
        labelled(seen, &[("2", "ami-old"), ("2", later)]).is_at(&target(2))
    };
    assert!(is_at("ami-old") && !is_at("ami-new"));
}

#[test]
fn a_windows_release_is_refused_from_its_fifth_month() {
    let mut group = reading(1, &[], &[]).group;
    (group.ami_type, group.release) = ("WINDOWS_CORE_2022_x86_64".into(), "1.34-2026.06.15".into());
    let is_refused = |target: &Target, day: &str| {
        withdrawn_release(&group, target, format!("{day}T12:00:00Z").parse().unwrap()).is_some()
    };
    assert!(!is_refused(&target(2), "2026-10-15") && is_refused(&target(2), "2026-10-16"));
    let newer = Target { release: "1.34-2026.10.14".parse().ok(), ..target(2) };
    assert!(!is_refused(&newer, "2026-10-16"));
}
