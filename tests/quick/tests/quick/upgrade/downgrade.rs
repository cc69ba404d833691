use super::*;
use noderoll_sim::world::UpgradeFault;

fn back_to(version: &str) -> Value {
    json!({"ClusterVersion": version, "DowngradeClusterTo": version})
}

#[tokio::test(start_paused = true)]
async fn nodes_and_addons_go_back_before_the_control_plane() {
    let site = Site::at(33);
    site.assert_unharmed_at(34, &site.run(to("1.34")).await);
    let record = site.run(json!({"DowngradeClusterTo": "1.33"})).await;
    site.assert_unharmed_at(33, &record);
    let steps = Vec::from_iter(record.steps.iter().map(|it| it.group.to_string()));
    assert_eq!(
        steps,
        [
            "Nodegroup/general",
            "Addon/coredns",
            "Addon/kube-proxy",
            "Addon/vpc-cni",
            "ControlPlane/demo"
        ]
    );
    assert_eq!(
        site.plan(back_to("1.32")).await.refusal().unwrap().code,
        Code::NoRollback,
        "one is all that EKS allows"
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_bad_hop_the_way_back_moves_no_pod_and_releases_the_hold() {
    let site = Site::at(33).with_pool(3, App::deployment("api", 3));
    site.world.add_app(App::deployment("operator", 1));
    site.world.add_upgrade_fault(UpgradeFault::HopBreaksApp(Minor(34), "operator"));
    assert_eq!(outcome(&site.run(to("1.34")).await).cause.code, Code::PodNotReady);
    site.assert_unharmed_at(33, &site.run(back_to("1.33")).await);
    sleep(minutes(60)).await;
    assert_eq!(
        (site.world.account().pod_moves, site.world.node_pool("spot").is_marked),
        (0, false)
    );
}

#[tokio::test(start_paused = true)]
async fn it_is_refused_beforehand_where_eks_would_refuse() {
    let site = Site::at(33);
    let refusal = async |version| site.plan(back_to(version)).await.refusal().map(|it| it.code);
    assert_eq!(refusal("1.32").await, Some(Code::NoRollback), "it was created at its version");
    site.world.upgrade_control_plane();
    assert_eq!((refusal("1.33").await, refusal("1.32").await), (None, Some(Code::NoRollback)));
    site.world.edit_cluster(|it| it.takes_extended_support = false);
    assert_eq!(refusal("1.33").await, Some(Code::NoRollback));
    site.world.edit_cluster(|it| it.takes_extended_support = true);
    site.world.add_app(App::deployment("dns", 2).on_fargate());
    assert_eq!(refusal("1.33").await, Some(Code::WouldBreakSkew));
    site.world.scale("dns", 0);
    sleep(minutes(7 * 24 * 60)).await;
    assert_eq!(refusal("1.33").await, Some(Code::NoRollback));
}

#[tokio::test(start_paused = true)]
async fn a_stack_goes_down_only_in_the_update_that_asks_for_it() {
    let site = Site::at(32);
    let deploy = async |changes: Value| {
        (site.stack.deploy(changes).await.succeeded(), site.world.cluster_version().0)
    };
    assert_eq!(deploy(to("1.32")).await, (true, 32));
    site.world.add_upgrade_fault(UpgradeFault::HopFails(Minor(34)));
    assert_eq!(deploy(to("1.34")).await, (false, 33), "the stack's rollback takes nothing back");
    assert_eq!(deploy(json!({"WaitSlot": "b"})).await, (false, 33), "nor does its lower version");
    assert_eq!(deploy(back_to("1.32")).await, (true, 32));
    // From here on the stack remembers DowngradeClusterTo.
    assert_eq!(deploy(json!({"BakeSeconds": "5"})).await, (true, 32));
    assert_eq!(deploy(to("1.33")).await, (true, 33));
    assert_eq!(deploy(to("1.32")).await, (false, 33));
    assert_eq!(deploy(json!({"WaitSlot": "b"})).await, (true, 33));
}

#[tokio::test(start_paused = true)]
async fn a_stack_that_is_created_with_a_remembered_downgrade_does_not_act_on_it() {
    let site = Site::at(32);
    site.world.upgrade_control_plane();
    let deployed = site.stack.deploy(back_to("1.32")).await;
    assert!(
        deployed.reason.contains("[downgrade]") && site.world.cluster_version() == Minor(33),
        "{deployed:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_rollback_insights_that_the_path_does_not_mend_block() {
    let site = Site::at(33);
    site.assert_unharmed_at(34, &site.run(to("1.34")).await);
    for subject in ["Kubelet version", "kube-proxy version", "EKS add-on version", "API usage"] {
        site.world.add_rollback_insight(noderoll_core::fleet::Insight {
            name: format!("{subject} rollback compatibility"),
            kubernetes_version: None,
            status: "ERROR".to_owned(),
            reason: "Found".to_owned(),
        });
    }
    let plan = site.plan(json!({"ClusterVersion": "1.33", "DowngradeClusterTo": "1.33"})).await;
    let blockers = plan.findings.iter().filter(|it| it.blocks()).map(|it| &it.objects[0]);
    assert_eq!(Vec::from_iter(blockers), ["Insight/api-usage-rollback-compatibility"]);
}
