//! What preflight finds among the pods of Karpenter and Fargate.

use super::*;
use noderoll_core::kube::{Endpoint, EndpointSlice, Job, Meta, Webhook, Webhooks};

/// With `app` on a pool's only node, and with `app` on Fargate.
fn sites(app: App) -> [Site; 2] {
    let fargate = Site::at(33);
    fargate.world.add_app(app.clone().on_fargate());
    [Site::at(33).with_pool(1, app), fargate]
}

#[tokio::test(start_paused = true)]
async fn a_job_that_an_eviction_would_fail_is_named() {
    for site in sites(App::job("report", 1)) {
        let meta = Meta::named("default", "report");
        site.world.add_object(Job { meta, retries: 0, ignores_disruption: false });
        let plan = site.plan(to("1.34")).await;
        assert_eq!(found(&plan, Code::JobWillFail).objects, ["Job/default/report"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_is_served_from_one_old_node_is_named() {
    for site in sites(App::deployment("gate", 1)) {
        let node = site.world.pods_of("gate")[0].node.clone().unwrap();
        let words = format!("served only from Node/{node}");
        let service = Some(("default".into(), "gate".into()));
        let hook = Webhook { service, fails_closed: true, gates_pods: true, ..Webhook::default() };
        let meta = Meta::named("", "gate");
        site.world.add_object(Webhooks { meta, mutating: true, hooks: vec![hook] });
        let labels = [("kubernetes.io/service-name", "gate")].into();
        let endpoints = vec![Endpoint { node: Some(node), pod: None, ready: true }];
        let meta = Meta { labels, ..Meta::named("default", "gate") };
        site.world.add_object(EndpointSlice { meta, endpoints });
        let plan = site.plan(to("1.34")).await;
        let finding = found(&plan, Code::WebhookAtRisk);
        assert!(finding.message.contains(&words), "{finding}");
    }
}

#[tokio::test(start_paused = true)]
async fn pods_that_karpenter_would_evict_together_need_a_budget() {
    let warns = async |site: &Site| {
        let findings = site.plan(to("1.34")).await.findings;
        findings.iter().any(|it| it.code == Code::LastReadyPod && it.message.contains("Karpenter"))
    };
    let [pool, fargate] = sites(App::deployment("api", 2));
    let guarded = Site::at(33).with_pool(1, App::deployment("api", 2).max_unavailable(1));
    assert_eq!(
        [warns(&pool).await, warns(&fargate).await, warns(&guarded).await],
        [true, false, false]
    );
}
