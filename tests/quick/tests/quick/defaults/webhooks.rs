//! A webhook that fails closed and has nothing to serve it.

use super::*;

const WAIVER: &str = "webhook-at-risk:ValidatingWebhookConfiguration/policy";

/// `service` is the Service's spec, if there is one. `more` goes into the webhook.
fn guarded(service: Option<Value>, more: Value) -> World {
    let world = self_managed(2);
    world.add_app(App::deployment("web", 2));
    let mut hook = json!({
        "name": "policy.example.com",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"namespace": "policy", "name": "hook"}},
        "rules": [{"apiGroups": [""], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    more.as_object().unwrap().iter().for_each(|(name, value)| hook[name] = value.clone());
    let configuration = json!({"metadata": {"name": "policy"}, "webhooks": [hook]});
    world.add_object(decoded(Kind::ValidatingWebhooks, configuration));

    let labels = json!({"team": "shop", "kubernetes.io/metadata.name": "default"});
    let mut others =
        vec![(Kind::Namespace, json!({"metadata": {"name": "default", "labels": labels}}))];
    if let Some(spec) = service {
        let metadata = json!({"namespace": "policy", "name": "hook", "labels": {"kubernetes.io/service-name": "hook"}});
        if spec["type"] != "ExternalName" {
            world.add_object(decoded(Kind::EndpointSlice, json!({"metadata": metadata})));
        }
        others.push((Kind::Service, json!({"metadata": metadata, "spec": spec})));
    }
    for (kind, object) in others {
        world.add_object(decoded(kind, object));
    }
    world
}

fn selects(selector: &str, key: &str, value: &str) -> Value {
    json!({selector: {"matchLabels": {key: value}}})
}

#[tokio::test(start_paused = true)]
async fn it_blocks_when_its_selectors_cover_a_pod_that_will_move() {
    for (service, more) in [
        (Some(json!({})), json!({})),
        (None, json!({})),
        (Some(json!({})), selects("namespaceSelector", "team", "shop")),
        (Some(json!({})), selects("objectSelector", "app", "web")),
    ] {
        let world = guarded(service, more);
        assert_refused(&world, &roll(&world, json!({})).await, "webhook-at-risk", &[WAIVER]);
        assert_rolled(&world, &roll(&world, json!({"Waive": WAIVER})).await);
    }
}

#[tokio::test(start_paused = true)]
async fn it_does_not_block_when_it_may_never_be_asked_or_is_served_from_outside() {
    for (service, more) in [
        (json!({}), selects("namespaceSelector", "team", "other")),
        (json!({}), selects("objectSelector", "inject", "true")),
        (json!({}), json!({"matchConditions": [{"name": "a", "expression": "false"}]})),
        (json!({}), json!({"failurePolicy": "Ignore"})),
        (json!({"type": "ExternalName"}), json!({})),
    ] {
        let world = guarded(Some(service), more);
        assert_rolled(&world, &roll(&world, json!({})).await);
    }
}
