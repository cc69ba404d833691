//! Admission webhooks that would stop new pods or nodes.

use super::{
    Inventory,
    scene::{Scene, listed},
};
use crate::{
    Code, Finding,
    kube::{
        Key, Kind, Labels, NAMESPACE_NAME_LABEL, Object, Pod, Selector, Text, Webhook, Webhooks,
    },
    some_of,
};
use std::collections::{BTreeMap, BTreeSet};

/// A webhook, and the reference of its configuration.
type NamedWebhook<'a> = (String, &'a Webhook);

/// The services without which no pod can start or no node can join, and their webhooks.
pub fn guarded_services(inventory: &Inventory) -> BTreeMap<&Key, Vec<NamedWebhook<'_>>> {
    let mut services = BTreeMap::<_, Vec<NamedWebhook>>::new();
    for configuration in listed!(inventory, Webhooks: ValidatingWebhooks, MutatingWebhooks) {
        let Webhooks { meta, mutating, hooks } = configuration;
        let kind = if *mutating { Kind::MutatingWebhooks } else { Kind::ValidatingWebhooks };
        for hook in hooks.iter().filter(|it| it.fails_closed && (it.gates_pods || it.gates_nodes)) {
            if let Some(service) = &hook.service {
                services.entry(service).or_default().push((meta.reference(kind.name()), hook));
            }
        }
    }
    services
}

/// The guarded services that have no ready endpoint. Only they need a closer look.
pub fn unserved_services(inventory: &Inventory) -> Vec<Key> {
    let is_unserved =
        |service: &&Key| ready_nodes(inventory, service).is_none_or(|it| it.is_empty());
    guarded_services(inventory).into_keys().filter(is_unserved).cloned().collect()
}

/// Where the service's ready endpoints are. Absent if it has no slices.
fn ready_nodes<'a>(
    inventory: &'a Inventory,
    (namespace, name): &Key,
) -> Option<BTreeSet<Option<&'a str>>> {
    let mut slices = listed!(inventory, EndpointSlice: EndpointSlice)
        .filter(|slice| slice.meta.namespace == *namespace && slice.service() == Some(name))
        .peekable();
    slices.peek()?;
    let ready = slices.flat_map(|slice| &slice.endpoints).filter(|it| it.ready);
    Some(ready.map(|it| it.node.as_deref()).collect())
}

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    if !scene.inventory.contains_key(&Kind::EndpointSlice) {
        return Vec::new();
    }
    let services = guarded_services(scene.inventory);
    services
        .into_iter()
        .filter_map(|(service, webhooks)| check_one(scene, service, &webhooks))
        .collect()
}

fn check_one(scene: &Scene, key: &Key, webhooks: &[NamedWebhook]) -> Option<Finding> {
    let service = format!("Service/{}/{}", key.0, key.1);
    let nodes = match ready_nodes(scene.inventory, key) {
        Some(nodes) => Vec::from_iter(nodes),
        // A missing service and an ExternalName one both have no slices.
        None if scene.inventory.contains_key(&Kind::Service) => {
            let mut services = listed!(scene.inventory, Service: Service);
            if services.any(|it| it.external && it.meta.key() == *key) {
                return None;
            }
            Vec::new()
        }
        None => return None,
    };
    let users = |webhooks: &[NamedWebhook]| -> BTreeSet<String> {
        webhooks.iter().map(|(user, _)| user.clone()).collect()
    };
    let fails = |webhooks: &[NamedWebhook]| format!("{} fails closed", some_of(users(webhooks), 1));
    let finding = match nodes[..] {
        [] => {
            let fix = "Repair the webhook, or remove its configuration.";
            let refused = webhooks
                .iter()
                .filter_map(|webhook| Some((webhook.clone(), refused_pod(scene, webhook.1)?)));
            let (certain, pods): (Vec<NamedWebhook>, Vec<&Pod>) = refused.unzip();
            let lacks = format!("{service} has no ready pod");
            match pods.first().map(|pod| pod.reference()) {
                Some(pod) => {
                    let message =
                        format!("{} and {lacks}, so {pod} could not be moved.", fails(&certain));
                    Finding::blocker(Code::WebhookAtRisk, message, fix)
                        .waivable_for(users(&certain))
                }
                None => {
                    let message =
                        format!("{} and {lacks}, so new pods may be refused.", fails(webhooks));
                    Finding::warning(Code::WebhookAtRisk, message, fix)
                }
            }
            .about(users(webhooks).into_iter().chain([service]))
        }
        [Some(node)] if scene.replacer(node).is_some() => {
            let message = format!(
                "{} and is served only from Node/{node}, which will be replaced. Until its pod \
                 runs again, new pods may be refused, that one included.",
                fails(webhooks)
            );
            let fix = "Run a second replica on another node, or set failurePolicy: Ignore.";
            Finding::warning(Code::WebhookAtRisk, message, fix)
                .about(users(webhooks).into_iter().chain([service, format!("Node/{node}")]))
        }
        _ => return None,
    };
    Some(finding)
}

/// A pod that will move, and that the webhook is certain to be asked about.
fn refused_pod<'a>(scene: &Scene<'a>, hook: &Webhook) -> Option<&'a Pod> {
    if !hook.gates_pods || hook.conditional {
        return None;
    }
    let namespaces: BTreeMap<&Text, &Labels> = listed!(scene.inventory, Namespace: Namespace)
        .map(|it| (&it.meta.name, &it.meta.labels))
        .collect();
    let selector = &hook.namespace_selector;
    let selects = |namespace: &Text| match namespaces.get(namespace) {
        Some(labels) => selector.matches(labels),
        None => {
            asks_only_for_names(selector)
                && selector.matches(&[(NAMESPACE_NAME_LABEL, namespace.clone())].into())
        }
    };
    let mut moving = scene.displaced.iter().map(|it| it.pod).filter(|pod| !pod.is_bare());
    moving
        .find(|pod| hook.object_selector.matches(&pod.meta.labels) && selects(&pod.meta.namespace))
}

fn asks_only_for_names(selector: &Selector) -> bool {
    let keys = selector.labels.iter().map(|(key, _)| key);
    keys.chain(selector.expressions.iter().map(|it| it.key.as_str()))
        .all(|key| key == NAMESPACE_NAME_LABEL)
}
