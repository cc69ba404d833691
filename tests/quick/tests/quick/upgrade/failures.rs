use super::*;
use noderoll_core::{
    Leftover, Status,
    fleet::{Addon, Insight},
};
use noderoll_sim::world::{Trouble, UpgradeFault};

fn site() -> Site {
    Site::at(31).with_pool(2, App::deployment("api", 2))
}

fn is_held(record: &Record) -> bool {
    outcome(record).left_behind.iter().any(|it| it.what == Leftover::DriftHeld)
}

#[tokio::test(start_paused = true)]
async fn a_failed_hop_says_where_the_cluster_stands_and_a_rerun_carries_on() {
    let site = site();
    site.world.add_upgrade_fault(UpgradeFault::HopFails(Minor(33)));
    let failed = site.run(to("1.34")).await;
    let reason = failed.reason().unwrap();
    assert_eq!(outcome(&failed).cause.code, Code::EksUpdateFailed);
    for words in [
        "IpNotAvailable",
        "The control plane runs 1.32. Until 2026-12-08T09:00:",
        "DowngradeClusterTo=1.31",
    ] {
        assert!(reason.contains(words), "{reason}");
    }
    sleep(minutes(60)).await;
    assert!(is_held(&failed) && site.world.account().pod_moves == 0, "{reason}");

    let again = site.run(to("1.34")).await;
    site.assert_unharmed_at(34, &again);
    assert_eq!(outline(&again.steps), "1.33 1.34 Nodegroup/general NodePool/spot");
}

#[tokio::test(start_paused = true)]
async fn a_first_hop_that_fails_or_is_denied_leaves_no_hold() {
    for is_denied in [false, true] {
        let site = site();
        match is_denied {
            true => site.world.inject(Trouble::deny("eks:UpdateClusterVersion")),
            false => site.world.add_upgrade_fault(UpgradeFault::HopFails(Minor(32))),
        }
        let failed = site.run(to("1.33")).await;
        assert_eq!(
            (outcome(&failed).status, site.world.count("patch nodepools")),
            (Status::Failed, 2)
        );
        assert!(
            !is_held(&failed) && !site.world.node_pool("spot").is_marked,
            "{:?}",
            failed.reason()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn harm_from_a_hop_or_an_addon_stops_everything_after_it() {
    use UpgradeFault::*;
    for (fault, code, object, version) in [
        (HopBreaksApp(Minor(32), "api"), Code::PodNotReady, "Deployment/default/api", 32),
        (HopDegradesAddon(Minor(33), "coredns"), Code::AddonUnhealthy, "Addon/coredns", 33),
        (AddonDegrades("vpc-cni"), Code::AddonUnhealthy, "Addon/vpc-cni", 33),
        (AddonUpdateFails("kube-proxy"), Code::EksUpdateFailed, "Addon/kube-proxy", 33),
    ] {
        let site = site();
        site.world.add_upgrade_fault(fault);
        let failed = site.run(to("1.34")).await;
        let (cause, reason) = (&outcome(&failed).cause, failed.reason().unwrap());
        assert_eq!(
            (cause.code, site.world.cluster_version().0, site.kubelets()),
            (code, version, [31].into()),
            "{reason}"
        );
        assert!(
            cause.objects.contains(&object.to_owned()) && !reason.contains("new Node"),
            "{reason}"
        );
        let rerun = site.plan(to("1.34")).await.refusal().map(|it| it.code);
        assert_eq!(rerun, Some(code).filter(|it| *it == Code::AddonUnhealthy));
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_broken_before_and_is_accepted_fails_no_hop() {
    let site = site();
    site.world.add_app(App::deployment("broken", 2).never_ready());
    site.world.add_addon(Addon { status: "DEGRADED".to_owned(), ..site.world.addon("coredns") });
    let asked = json!({"ClusterVersion": "1.32", "Addons": "coredns=keep", "Waive": "addon-unhealthy:Addon/coredns"});
    let deploys = async {
        site.reaches("ControlPlane", Phase::Updating).await;
        site.world.scale("api", 1);
        site.world.deploy("web", true);
    };
    site.assert_unharmed_at(32, &tokio::join!(site.run(asked), deploys).0);
}

#[tokio::test(start_paused = true)]
async fn an_alarm_during_a_hop_fails_the_rollout_when_the_hop_has_ended() {
    let site = site();
    site.world.set_alarm("errors", false);
    let blip = async {
        site.reaches("ControlPlane", Phase::Updating).await;
        site.world.set_alarm("errors", true);
        sleep(minutes(1)).await;
        site.world.set_alarm("errors", false);
    };
    let (failed, ()) =
        tokio::join!(site.run(json!({"ClusterVersion": "1.34", "Alarms": "errors"})), blip);
    assert_eq!(
        (outcome(&failed).cause.code, failed.standing.unwrap().control_plane),
        (Code::AlarmFiring, Minor(32))
    );
}

#[tokio::test(start_paused = true)]
async fn a_hop_that_outlives_an_abort_is_taken_up_by_the_next_rollout() {
    let site = site();
    let abort = async {
        site.reaches("ControlPlane", Phase::Updating).await;
        site.steer(Steer::Abort).await;
    };
    let (stopped, ()) = tokio::join!(site.run(to("1.33")), abort);
    assert!(
        stopped.reason().unwrap().contains("may be going to 1.32") && is_held(&stopped),
        "{:?}",
        stopped.reason()
    );
    site.assert_unharmed_at(33, &site.run(to("1.33")).await);
    assert_eq!(site.world.account().most_moves, 1);
}

#[tokio::test(start_paused = true)]
async fn each_hop_looks_again_at_the_nodes_and_the_insights() {
    for code in [Code::WouldBreakSkew, Code::UpgradeInsight] {
        let site = site();
        let meanwhile = async {
            site.reaches("ControlPlane", Phase::Updating).await;
            if code == Code::UpgradeInsight {
                let (name, status, reason) =
                    ("Deprecated APIs".to_owned(), "ERROR".to_owned(), String::new());
                return site.world.add_insight(Insight {
                    name,
                    kubernetes_version: Some(Minor(33)),
                    status,
                    reason,
                });
            }
            let mut node = noderoll_core::kube::Node::clone(&site.world.nodes()[0]);
            (node.meta.name, node.kubelet_version, node.provider_id) =
                ("late".into(), "v1.29.0".into(), "".into());
            site.world.add_object(node);
        };
        let (failed, ()) = tokio::join!(site.run(to("1.34")), meanwhile);
        assert_eq!((outcome(&failed).cause.code, site.world.cluster_version()), (code, Minor(32)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_someone_took_further_meanwhile_is_never_taken_back() {
    for (hops, code) in [(2, Code::Upgraded), (3, Code::VersionChanged)] {
        let site = Site::at(31);
        let meanwhile = async {
            site.reaches("ControlPlane", Phase::Updating).await;
            site.steer(Steer::Pause).await;
            site.reaches("ControlPlane", Phase::Paused).await;
            (1..hops).for_each(|_| site.world.upgrade_control_plane());
            site.steer(Steer::Resume).await;
        };
        let (record, ()) = tokio::join!(site.run(to("1.33")), meanwhile);
        assert_eq!(
            (outcome(&record).cause.code, site.world.count("eks:UpdateClusterVersion")),
            (code, 1)
        );
        assert_eq!(site.world.cluster_version(), Minor(31 + hops));
    }
}

#[tokio::test(start_paused = true)]
async fn no_hop_begins_that_the_stacks_wait_would_not_see_end() {
    let site = Site::at(31);
    assert!(site.stack.deploy(to("current")).await.succeeded());
    site.world.edit_timings(|timings| timings.eks_hop = minutes(80));
    let deployed =
        site.stack.deploy(json!({"ClusterVersion": "1.33", "WaitSeconds": "5400"})).await;
    assert!(deployed.reason.contains("[timed-out]"), "{deployed:?}");
    assert_eq!(site.world.count("eks:UpdateClusterVersion"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_addon_whose_failed_update_is_tried_again_must_end_well() {
    let site = Site::at(33);
    site.world.add_upgrade_fault(UpgradeFault::AddonUpdateFails("kube-proxy"));
    assert_eq!(outcome(&site.run(to("1.34")).await).cause.code, Code::EksUpdateFailed);
    site.world.add_upgrade_fault(UpgradeFault::AddonDegrades("kube-proxy"));
    let again = site.run(to("1.34")).await;
    assert_eq!(outcome(&again).cause.code, Code::AddonUnhealthy, "{:?}", again.reason());
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_that_its_owner_takes_back_fails_the_upgrade() {
    for (subject, phase, has_fargate) in [
        ("Addon/coredns", Phase::Baking, false),
        ("Nodegroup", Phase::Baking, false),
        ("Fargate", Phase::Replacing, true),
    ] {
        let site = Site::at(33);
        if has_fargate {
            site.world.add_app(App::deployment("api", 4).on_fargate());
        }
        let meanwhile = async {
            site.reaches(subject, phase).await;
            site.world.downgrade_control_plane();
        };
        let properties =
            json!({"ClusterVersion": "1.34", "BakeSeconds": "30", "Addons": "vpc-cni=keep"});
        let (failed, ()) = tokio::join!(site.run(properties), meanwhile);
        assert_eq!(outcome(&failed).cause.code, Code::VersionChanged, "{:?}", failed.reason());
        assert!(!failed.reason().unwrap().contains("runs 1.34"));
        let account = site.world.account();
        assert!(account.workloads.iter().all(|it| !it.workload.ends_with("api") || it.moves <= 1));
    }
}
