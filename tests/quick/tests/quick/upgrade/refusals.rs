use super::*;
use noderoll_core::{
    Severity,
    fleet::Insight,
    rollout::Verdict,
    upgrade::{ApiUse, Evidence},
};
use noderoll_sim::world::{Group, Trouble, UpgradeFault};

fn insight(name: &str, version: u32) -> Insight {
    let (name, status, reason) = (name.to_owned(), "ERROR".to_owned(), "Found.".to_owned());
    Insight { name, kubernetes_version: Some(Minor(version)), status, reason }
}

fn old_flow_schema(world: &World) {
    let used = ApiUse::of(
        "FlowSchema/batch".to_owned(),
        "flowcontrol.apiserver.k8s.io/v1beta3",
        "FlowSchema",
        Evidence::Applied,
    );
    world.edit_facts(|facts| facts.api_uses.extend(used));
}

#[tokio::test(start_paused = true)]
async fn each_blocker_on_the_path_comes_before_any_change_and_names_its_version() {
    type Cause = fn(&World);
    let cases: [(Cause, Code, &str, &str); 9] = [
        (old_flow_schema, Code::RemovedApi, "1.32", "FlowSchema/batch"),
        (
            |it| it.add_insight(insight("Deprecated APIs, v1.33", 33)),
            Code::UpgradeInsight,
            "1.33",
            "Waive=upgrade-insight:Insight/deprecated-apis-v1.33",
        ),
        (
            |it| it.edit_node_group("general", |it| it.ami_type = "AL2_x86_64".into()),
            Code::Al2Ended,
            "1.33",
            "noderoll run --cluster demo --nodegroup general --move-to",
        ),
        (
            |it| it.edit_facts(|it| it.classes[0].alias = Some("al2@latest".into())),
            Code::Al2Ended,
            "1.33",
            "EC2NodeClass/spot",
        ),
        (
            |it| it.edit_facts(|it| it.classes[0].alias = Some("al2023@v20250101".into())),
            Code::AmiPinned,
            "1.33",
            "al2023@v20250101",
        ),
        (
            |it| {
                it.add_template("own", &["ami-1"]);
                it.add_group(Group::new("own", 1))
            },
            Code::WouldBreakSkew,
            "1.35",
            "template version",
        ),
        (
            |it| it.add_nodes("rack", 1, &[("eks.amazonaws.com/compute-type", "hybrid")]),
            Code::WouldBreakSkew,
            "1.35",
            "nodeadm",
        ),
        (
            |it| it.offer_addon("coredns", Minor(34), &[]),
            Code::AddonIncompatible,
            "1.34",
            "Addon/coredns",
        ),
        (
            |it| it.edit_cluster(|it| it.subnets = vec!["subnet-gone".into()]),
            Code::SubnetAddresses,
            "1.32",
            "subnet-gone is gone",
        ),
    ];
    for (spoil, code, version, words) in cases {
        let site = Site::at(31).with_pool(2, App::deployment("api", 2));
        assert_eq!(site.plan(to("1.35")).await.verdict, Verdict::Ready);
        spoil(&site.world);
        let plan = site.plan(to("1.35")).await;
        let finding = plan
            .findings
            .iter()
            .find(|it| it.code == code && it.blocks())
            .unwrap_or_else(|| panic!("{code}: {:#?}", plan.findings));
        assert!(
            finding.version.as_deref() == Some(version) && finding.message.contains(version),
            "{finding:?}"
        );
        assert!(finding.words().contains(words), "{finding}");
        assert_eq!((plan.verdict, site.world.writes().len()), (Verdict::Refused, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_makes_no_sense_is_refused_whatever_preflight_is_set_to() {
    let site = Site::at(33);
    for (mut asked, code) in [
        (to("1.32"), Code::Downgrade),
        (to("1.37"), Code::VersionNotOffered),
        (to("1.4000000000"), Code::VersionNotOffered),
        (json!({"ClusterVersion": "1.34", "DowngradeClusterTo": "1.32"}), Code::SettingNotApplied),
        (json!({"ClusterVersion": "1.34", "KubernetesVersion": "1.33"}), Code::SettingNotApplied),
        (
            json!({"ClusterVersion": "1.34", "MoveTo": "general", "NodeGroups": "general"}),
            Code::SettingNotApplied,
        ),
        (json!({"ClusterVersion": "1.34", "MaxSurge": "2"}), Code::SettingNotApplied),
        (json!({"ClusterVersion": "1.34", "NodeGroups": "genral"}), Code::NoSuchGroup),
        (json!({"ClusterVersion": "1.34", "Addons": "core-dns=keep"}), Code::SettingNotApplied),
        (json!({"ClusterVersion": "1.34", "Addons": "coredns=v9.9.9"}), Code::VersionNotOffered),
        (
            json!({"ClusterVersion": "1.34", "Addons": "kube-proxy=v1.32.0-eksbuild.2"}),
            Code::Downgrade,
        ),
        (json!({"NodeGroups": "general", "Addons": "coredns=keep"}), Code::SettingNotApplied),
    ] {
        asked["Preflight"] = json!("off");
        assert_eq!(
            site.plan(asked.clone()).await.refusal().map(|it| it.code),
            Some(code),
            "{asked}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_secrets_may_be_out_of_reach() {
    for (call, severity) in [
        ("list secrets", Severity::Note),
        ("list flowschemas", Severity::Blocker),
        ("list nodepools", Severity::Blocker),
    ] {
        let site = Site::at(31);
        site.world.inject(Trouble::deny(call));
        assert_eq!(found(&site.plan(to("1.32")).await, Code::NotRun).severity, severity);
    }
}

#[tokio::test(start_paused = true)]
async fn eks_is_overruled_only_about_an_insight_that_was_waived_or_is_mended() {
    let site = Site::at(31);
    site.world.add_upgrade_fault(UpgradeFault::InsightsEnforced);
    site.assert_unharmed_at(32, &site.run(to("1.32")).await);
    site.world.add_insight(insight("Deprecated APIs", 33));
    site.world.add_insight(insight("Kubelet version skew", 33));
    let asked =
        json!({"ClusterVersion": "1.33", "Waive": "upgrade-insight:Insight/deprecated-apis"});
    site.assert_unharmed_at(33, &site.run(asked).await);
    let hops = site.world.version_updates().into_iter().filter(|it| it.addon.is_none());
    assert_eq!(Vec::from_iter(hops.map(|it| it.force)), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_are_out_of_skew_already_are_refused_without_a_hop() {
    let site = Site::at(30);
    site.world.add_nodes("metal", 1, &[("eks.amazonaws.com/compute-type", "hybrid")]);
    (0..4).for_each(|_| site.world.upgrade_control_plane());
    let plan = site.plan(to("current")).await;
    let finding = found(&plan, Code::WouldBreakSkew);
    assert!(finding.blocks() && finding.message.starts_with("Nodes/hybrid runs 1.30"));
}
