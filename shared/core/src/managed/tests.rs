use super::*;
use crate::{
    Amount, Directive, Minor, Outcome, Target, TemplateVersion,
    fleet::{
        LaunchSource, Member, NodeGroup, ScalingGroup, Sizes, TemplateRef, Update, UpdateConfig,
        UpdateStatus,
        UpdateStatus::{Failed, Successful},
    },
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
/// Members are a copy's number and a launch time. Updates are a start, a version and an end.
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
        },
        scaling: vec![ScalingGroup {
            name: "eks-workers".into(),
            source: LaunchSource::Template(template("copy", 9)),
            members: members.iter().map(member).collect(),
            ..ScalingGroup::default()
        }],
        updates: updates.iter().map(update).collect(),
        launched: members.iter().map(|&(_, launched)| (id(launched), at(launched))).collect(),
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
