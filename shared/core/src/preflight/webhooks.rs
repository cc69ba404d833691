//! Admission webhooks that would stop new pods or nodes.

use super::{
    Inventory,
    outages::fit_one_batch,
    scene::{Scene, listed},
};
use crate::{
    Code, Finding,
    kube::{
        Endpoint, Key, Kind, Labels, NAMESPACE_NAME_LABEL, Object, Pod, Selector, Text, Webhook,
        Webhooks,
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
        |service: &&Key| ready_endpoints(inventory, service).is_none_or(|it| it.is_empty());
    guarded_services(inventory).into_keys().filter(is_unserved).cloned().collect()
}

/// Absent if the service has no slices.
fn ready_endpoints<'a>(
    inventory: &'a Inventory,
    (namespace, name): &Key,
) -> Option<Vec<&'a Endpoint>> {
    let mut slices = listed!(inventory, EndpointSlice: EndpointSlice)
        .filter(|slice| slice.meta.namespace == *namespace && slice.service() == Some(name))
        .peekable();
    slices.peek()?;
    Some(slices.flat_map(|slice| &slice.endpoints).filter(|it| it.ready).collect())
}

/// Whether one of the pods that serve stays up: under a budget, or as a DaemonSet's.
fn keeps_a_pod<'a>(scene: &Scene<'a>, namespace: &Text, endpoints: &[&Endpoint]) -> bool {
    // An endpoint that names no pod may be any of the namespace's on its node.
    let candidates = |endpoint: &Endpoint| {
        let pods = endpoint.node.iter().flat_map(|node| scene.pods_on_named(node)).copied();
        let is_it = |pod: &&Pod| endpoint.pod.as_ref().is_none_or(|name| pod.meta.name == *name);
        Vec::from_iter(pods.filter(|pod| pod.meta.namespace == *namespace).filter(is_it))
    };
    let pods: Vec<Vec<&Pod>> = endpoints.iter().map(|it| candidates(it)).collect();
    let is_behind_all = |pod: &&&Pod| {
        pods.iter().all(|others| others.iter().any(|other| other.workload() == pod.workload()))
    };
    let mut serving = pods.iter().flatten().filter(is_behind_all).peekable();
    serving.peek().is_some()
        && serving
            .all(|pod| pod.is_daemon() || scene.is_kept_by_budget(pod, endpoints.len() as i32))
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
    let endpoints = match ready_endpoints(scene.inventory, key) {
        Some(endpoints) => endpoints,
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
    let nodes: BTreeSet<Option<&str>> = endpoints.iter().map(|it| it.node.as_deref()).collect();
    let finding = match Vec::from_iter(nodes.iter().copied())[..] {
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
        [None, ..] => return None,
        _ if keeps_a_pod(scene, &key.0, &endpoints) => return None,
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
        _ if fit_one_batch(scene, nodes.iter().flatten().copied()) => {
            let message = format!(
                "{}, and EKS may drain all {} nodes that serve it at once. Until one of its pods \
                 runs again, new pods may be refused, those included.",
                fails(webhooks),
                nodes.len()
            );
            let fix = "Give its pods a budget with maxUnavailable 1, or lower MaxUnavailable.";
            Finding::warning(Code::WebhookAtRisk, message, fix)
                .about(users(webhooks).into_iter().chain([service]))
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
