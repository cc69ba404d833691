//! What is found before a move.

use super::*;
use noderoll_core::{
    Code, Severity,
    kube::{ARCHITECTURE_LABEL, Effect, HOSTNAME_LABEL, NODEGROUP_LABEL, Taint, ZONE_LABEL},
    rollout::Verdict,
};

impl Site {
    /// The blockers and the warnings, but for the one that every second node group gets.
    async fn found(&self) -> Vec<(Severity, Code)> {
        let findings = self.plan().await.findings.into_iter();
        findings
            .filter(|it| it.severity != Severity::Note && it.code != Code::NodeRoleChanges)
            .map(|it| (it.severity, it.code))
            .collect()
    }

    /// Three labelled nodes that run `app`, and a destination that needs no launch template.
    fn running(app: App, destination: Group) -> Self {
        let site = Self::with(
            Kind::Managed,
            old(3).label("pool", "general").label(ARCHITECTURE_LABEL, "amd64"),
            None,
        );
        site.world.edit_node_group(OLD, |group| group.ami_type = "AL2023_x86_64_STANDARD".into());
        site.world.add_app(app);
        site.add(Kind::Managed, Group { template: None, ..destination });
        site
    }
}

const PINNED: [(Severity, Code); 1] = [(Severity::Blocker, Code::PodPinned)];
const NO_ROOM: [(Severity, Code); 1] = [(Severity::Blocker, Code::NoRoom)];

#[tokio::test(start_paused = true)]
async fn each_pod_is_held_against_the_destination_whether_or_not_it_has_a_node() {
    let shop = || App::deployment("shop", 3);
    for nodes in [0, 1] {
        let (group, taint) = (|| new(nodes, 9), Taint::new("gpu", "", Effect::NoSchedule));
        let cases = [
            (shop().select("pool", "general"), group().label("pool", "general"), &[][..]),
            (shop().select("pool", "general"), group(), &PINNED),
            (shop().select(NODEGROUP_LABEL, OLD), group(), &PINNED),
            (shop(), group().taint(taint), &PINNED),
            (App::stateful_set("db", 3).volume(), group(), &[]),
            (App::stateful_set("db", 3).volume(), group().zones(&["us-east-1a"]), &PINNED),
            (shop().cpu(5000), new(nodes, 1), &NO_ROOM),
            (shop().one_per_node(), new(nodes, 2), &NO_ROOM),
            (shop().one_per(ZONE_LABEL), group().zones(&["us-east-1a", "us-east-1b"]), &NO_ROOM),
            (App::deployment("api", 12).spread_over(HOSTNAME_LABEL), group(), &NO_ROOM),
        ];
        for (case, (app, destination, wanted)) in cases.into_iter().enumerate() {
            let site = Site::running(app, destination);
            assert_eq!(
                site.found().await,
                wanted,
                "case {case} with {nodes} nodes: {:#?}",
                site.plan().await.findings
            );
            assert_eq!(site.world.writes().len(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_architecture_or_operating_system_is_warned_of() {
    let found = async |app, ami_type: &str| {
        let site = Site::running(app, new(0, 9));
        site.world.edit_node_group(OLD, |group| group.ami_type = "AL2_x86_64".into());
        site.world.edit_node_group(NEW, |group| {
            (group.ami_type, group.nodes.instance_types) = (ami_type.into(), vec![])
        });
        Vec::from_iter(
            site.plan()
                .await
                .findings
                .into_iter()
                .filter(|it| it.severity != Severity::Note && it.code != Code::NodeRoleChanges),
        )
    };
    let plain = found(App::deployment("shop", 3), "AL2023_x86_64_STANDARD").await;
    assert!(
        matches!(&plain[..], [it] if it.code == Code::OsChanges && it.message.contains("hop limit")),
        "{plain:#?}"
    );
    let arm = found(
        App::deployment("shop", 3).select(ARCHITECTURE_LABEL, "amd64"),
        "BOTTLEROCKET_ARM_64",
    )
    .await;
    assert_eq!(
        Vec::from_iter(arm.iter().map(|it| it.code)),
        [Code::PodPinned, Code::ArchitectureChanges, Code::OsChanges]
    );
}

#[tokio::test(start_paused = true)]
async fn a_label_that_user_data_may_add_is_a_warning_and_then_the_first_node_decides() {
    for (has_label, code) in [(true, Code::Moved), (false, Code::PodPinned)] {
        let site = Site::with(Kind::SelfManaged, old(3).label("pool", "general"), None);
        site.world.add_app(App::deployment("shop", 3).select("pool", "general"));
        site.add(
            Kind::SelfManaged,
            if has_label { new(0, 9).label("pool", "general") } else { new(0, 9) },
        );
        assert_eq!(site.found().await, [(Severity::Warning, Code::DestinationEmpty)]);
        assert_eq!(
            (site.run().await.cause.code, site.world.account().pod_moves > 0),
            (code, has_label)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn groups_and_settings_that_cannot_be_part_of_a_move_are_refused() {
    let usual = || Site::between(Kind::SelfManaged, Kind::SelfManaged, None);
    let from = |source| {
        let site = Site::with(Kind::SelfManaged, source, None);
        site.add(Kind::Managed, Group { template: None, ..new(0, 9) });
        site
    };
    let (twice, balanced, owned) = (usual(), usual(), from(old(3)));
    twice.add(Kind::Managed, new(0, 9));
    balanced.add(
        Kind::SelfManaged,
        Group::new("front", 1)
            .template("nodes", 1)
            .behind(&balanced.world.add_target_group("web", SECOND)),
    );
    let inner = owned.world.group(NEW).name;
    let cases = [
        (usual().set("MoveTo", "nowhere"), Code::NoSuchGroup),
        (usual().set("MoveTo", OLD), Code::GroupNotMovable),
        (usual().set("AutoScalingGroups", "old:2"), Code::SettingNotApplied),
        (usual().set("KubernetesVersion", "1.34"), Code::SettingNotApplied),
        (twice, Code::GroupNotMovable),
        (balanced.set("AutoScalingGroups", "front"), Code::TargetGroupMissing),
        (owned.set("MoveTo", &inner), Code::ManagedByEks),
        (from(old(3).control_plane()), Code::GroupNotMovable),
        (from(Group { warm_pool: 1, ..old(3) }), Code::GroupNotMovable),
        (from(Group { suspended: vec!["Terminate".into()], ..old(3) }), Code::ProcessSuspended),
        (from(old(3).windows()), Code::GroupNotMovable),
    ];
    for (case, (site, code)) in cases.into_iter().enumerate() {
        assert_eq!(site.plan().await.refusal().map(|it| it.code), Some(code), "case {case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_settles_a_shared_name_and_a_tag_does_not_make_the_destination_a_source() {
    let site = Site::with(Kind::SelfManaged, old(3).tag("team", "shop"), None);
    site.add(Kind::SelfManaged, new(0, 9).tag("team", "shop"));
    site.add(Kind::Managed, new(0, 9));
    let plan = site
        .set("AutoScalingGroups", "")
        .set("GroupTag", "team=shop")
        .set("MoveTo", "AutoScalingGroup/new")
        .plan()
        .await;
    let route = json!({"sources": [{"kind": "self-managed", "name": OLD}], "destination": {"kind": "self-managed", "name": NEW}});
    let stage = &json!(plan)["stages"][0];
    assert_eq!(
        (plan.verdict, &stage["group"], &stage["route"]),
        (Verdict::Ready, &json!({"kind": "move", "name": NEW}), &route)
    );
}

#[tokio::test(start_paused = true)]
async fn a_classic_load_balancer_must_get_the_new_nodes_too() {
    let behind = |group| Group { classic_balancers: vec!["front".into()], ..group };
    for (destination, is_refused) in [(new(0, 9), true), (behind(new(0, 9)), false)] {
        let site = Site::with(Kind::SelfManaged, behind(old(3)), None);
        site.add(Kind::SelfManaged, destination);
        let refusal = site.plan().await.refusal().map(|it| it.code);
        assert_eq!(refusal, is_refused.then_some(Code::TargetGroupMissing));
    }
}
