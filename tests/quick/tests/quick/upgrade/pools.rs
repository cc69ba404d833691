//! Karpenter, Auto Mode and Fargate.

use super::*;
use noderoll_core::Leftover;
use noderoll_sim::world::UpgradeFault;

#[tokio::test(start_paused = true)]
async fn drift_is_held_again_when_the_new_nodes_break_pods() {
    let site = Site::at(33).with_pool(10, App::deployment("api", 10).one_per_node());
    site.world.add_upgrade_fault(UpgradeFault::NewPoolNodesBreakPods);
    let failed = site.run(to("1.34")).await;
    assert_eq!(outcome(&failed).cause.code, Code::PodNotReady, "{:?}", failed.reason());
    assert!(outcome(&failed).left_behind.iter().any(|it| it.what == Leftover::DriftHeld));
    sleep(minutes(120)).await;
    let ready = site.world.pods_of("api").iter().filter(|it| it.ready).count();
    assert!(site.world.node_pool("spot").is_held() && ready >= 8, "{ready} pods are left");
}

#[tokio::test(start_paused = true)]
async fn what_keeps_karpenter_from_a_node_is_named() {
    let kept = App::deployment("api", 2).annotate("karpenter.sh/do-not-disrupt", "true");
    for (app, words) in [
        (kept, "do-not-disrupt"),
        (App::deployment("api", 2).min_available(2), "PodDisruptionBudget/default/api"),
    ] {
        let site = Site::at(33).with_pool(2, app);
        let plan = site.plan(to("1.34")).await;
        assert!(plan.findings.iter().any(|it| it.message.contains(words)), "{:#?}", plan.findings);
        let failed = site.run(json!({"ClusterVersion": "1.34", "Preflight": "warn"})).await;
        let cause = &outcome(&failed).cause;
        assert!(cause.code == Code::Stalled && cause.message.contains(words), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_drift_and_a_hold_that_was_undone_is_put_back() {
    let site = Site::at(33).with_pool(10, App::deployment("api", 10).max_unavailable(1));
    let old =
        || site.world.nodes().iter().filter(|it| it.kubelet_minor() == Some(Minor(33))).count();
    let meanwhile = async {
        site.reaches("ControlPlane", Phase::Updating).await;
        site.world.edit_facts(|facts| facts.pools[0].budgets = vec![json!({"nodes": "2"})]);
        site.reaches("NodePool", Phase::Replacing).await;
        assert_eq!(old(), 10);
        sleep(minutes(3)).await;
        site.steer(Steer::Pause).await;
        sleep(minutes(10)).await;
        let paused = old();
        sleep(minutes(90)).await;
        assert!((1..10).contains(&paused) && old() == paused, "{paused} and then {}", old());
        site.steer(Steer::Resume).await;
    };
    site.assert_unharmed_at(34, &tokio::join!(site.run(to("1.34")), meanwhile).0);
    assert_eq!(site.world.node_pool("spot").budgets, [json!({"nodes": "2"})]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_cannot_follow_is_left_behind_and_its_own_budget_is_not_ours() {
    let site = Site::at(33).with_pool(2, App::deployment("api", 2));
    let own = vec![json!({"nodes": "0", "reasons": ["Drifted"]})];
    site.world.edit_facts(|facts| facts.pools[0].budgets.clone_from(&own));
    let record = site.run(to("1.34")).await;
    let left = &outcome(&record).left_behind;
    assert_eq!(
        (&*left[0].group, left.len(), site.world.count("patch nodepools")),
        ("NodePool/spot", 1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hold_is_released_even_if_the_pool_no_longer_follows() {
    let site = Site::at(33).with_pool(2, App::deployment("api", 2));
    site.world.edit_facts(|facts| {
        (facts.pools[0], facts.classes[0].alias) = (facts.pools[0].with_hold(true).unwrap(), None)
    });
    site.assert_unharmed_at(33, &site.run(to("current")).await);
    assert_eq!(site.world.node_pool("spot").budgets, [json!({"nodes": "10%"})]);
}

#[tokio::test(start_paused = true)]
async fn fargate_pods_without_a_budget_go_only_as_their_successors_come() {
    let site = Site::at(33);
    site.world.add_app(App::deployment("api", 20).on_fargate());
    site.assert_unharmed_at(34, &site.run(to("1.34")).await);
    assert_eq!(site.world.account().workloads[0].lowest_ready, 18);
}

#[tokio::test(start_paused = true)]
async fn a_fargate_pod_that_may_not_go_keeps_its_node_open() {
    let site = Site::at(33);
    site.world.add_app(App::deployment("api", 2).on_fargate().min_available(2));
    site.world.add_app(App::bare("shell").on_fargate());
    let plan = site.plan(to("1.34")).await;
    assert!(found(&plan, Code::BarePod).blocks() && found(&plan, Code::BudgetNeverAllows).blocks());
    let failed = site.run(json!({"ClusterVersion": "1.34", "Preflight": "warn"})).await;
    assert_eq!(outcome(&failed).cause.code, Code::DrainBlocked, "{:?}", failed.reason());
    assert!(
        site.world.nodes().iter().all(|it| !it.unschedulable)
            && site.world.pods_of("shell").len() == 1
    );
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_is_undone_between_hops_is_put_back() {
    let site = Site::at(33).with_pool(4, App::deployment("api", 4));
    let meanwhile = async {
        site.reaches("Addon/kube-proxy", Phase::Baking).await;
        site.world.edit_facts(|facts| facts.pools[0].budgets = vec![json!({"nodes": "2"})]);
        sleep(Duration::from_secs(10)).await;
        assert!(site.world.node_pool("spot").is_held());
    };
    let run = site.run(json!({"ClusterVersion": "1.34", "BakeSeconds": "60"}));
    site.assert_unharmed_at(34, &tokio::join!(run, meanwhile).0);
}

#[tokio::test(start_paused = true)]
async fn a_schedule_or_a_gitops_tool_that_controls_drift_is_named_beforehand() {
    let site = Site::at(33).with_pool(2, App::deployment("api", 2));
    site.world.edit_facts(|facts| {
        facts.pools[0].is_synced = true;
        facts.pools[0].budgets.push(json!({"nodes": "0", "schedule": "@daily", "duration": "8h"}));
    });
    let plan = site.plan(to("1.34")).await;
    let fixes = plan.findings.iter().filter(|it| it.code == Code::DriftControl).map(|it| &it.fix);
    assert_eq!(Vec::from_iter(fixes.map(|it| &it[..7])), ["Loosen ", "Suspend"]);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_ends_leaves_the_single_replica_of_another_alone() {
    let site = Site::at(33);
    site.world.add_template("other", &["", ""]);
    site.world.add_managed(Managed::new("other", 1).template("other", 1));
    site.world.add_app(App::deployment("api", 1).on_fargate().starts_in(minutes(8)));
    let meanwhile = async {
        site.reaches("Fargate", Phase::Replacing).await;
        let other = site.run(json!({"NodeGroups": "other:2", "BakeSeconds": "0"})).await;
        assert!(outcome(&other).is_success() && site.world.pods_of("api").len() == 2);
    };
    site.assert_unharmed_at(34, &tokio::join!(site.run(to("1.34")), meanwhile).0);
    let account = site.world.account();
    assert!(account.workloads.iter().any(|it| it.workload.ends_with("/api") && it.moves == 1));
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_is_undone_while_the_next_hop_waits_is_put_back() {
    let site = Site::at(31).with_pool(4, App::deployment("api", 4));
    let meanwhile = async {
        site.alarm_before_second_hop().await;
        site.world.edit_facts(|facts| facts.pools[0].budgets = vec![json!({"nodes": "2"})]);
        sleep(Duration::from_secs(10)).await;
        assert!(site.world.node_pool("spot").is_held());
        site.world.set_alarm("errors", false);
    };
    site.world.set_alarm("errors", false);
    let run = site.run(json!({"ClusterVersion": "1.33", "Alarms": "errors"}));
    site.assert_unharmed_at(33, &tokio::join!(run, meanwhile).0);
}
