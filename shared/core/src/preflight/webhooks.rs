//! Admission webhooks that would stop new pods or nodes while their own pod moves.

use super::{
    Inventory,
    scene::{Scene, listed},
};
use crate::code::Code;
use crate::{
    finding::Finding,
    kube::{EndpointSlice, Key, Kind, Object, Webhooks},
    text::some_of,
};
use std::collections::{BTreeMap, BTreeSet};

/// The services without which no pod can start or no node can join, and their configurations.
pub fn guarded_services(inventory: &Inventory) -> BTreeMap<&Key, BTreeSet<String>> {
    let mut services = BTreeMap::<_, BTreeSet<String>>::new();
    for configuration in listed!(inventory, Webhooks: ValidatingWebhooks, MutatingWebhooks) {
        let Webhooks { meta, mutating, hooks } = configuration;
        let kind = if *mutating { Kind::MutatingWebhooks } else { Kind::ValidatingWebhooks };
        let gates = hooks.iter().filter(|hook| hook.fails_closed && hook.gates_rollouts);
        for service in gates.filter_map(|hook| hook.service.as_ref()) {
            services.entry(service).or_default().insert(meta.reference(kind.name()));
        }
    }
    services
}

pub(super) fn check(scene: &Scene) -> Vec<Finding> {
    if !scene.inventory.contains_key(&Kind::EndpointSlice) {
        return Vec::new();
    }
    let mut slices = BTreeMap::<(&str, &str), Vec<&EndpointSlice>>::new();
    for slice in listed!(scene.inventory, EndpointSlice: EndpointSlice) {
        if let Some(service) = slice.service() {
            slices.entry((&slice.meta.namespace, service)).or_default().push(slice);
        }
    }
    let findings = guarded_services(scene.inventory).into_iter().filter_map(|(service, users)| {
        let (namespace, name) = service;
        // An ExternalName service has no slices.
        let endpoints = slices.get(&(namespace, name))?.iter().flat_map(|slice| &slice.endpoints);
        let nodes: BTreeSet<Option<&str>> =
            endpoints.filter(|it| it.ready).map(|it| it.node.as_deref()).collect();
        let service = format!("Service/{namespace}/{name}");
        let fails = format!("{} fails closed", some_of(&users, 1));
        let (message, fix, node) = match nodes.into_iter().collect::<Vec<_>>()[..] {
            [] => (
                format!("{fails} and {service} has no ready pod, so new pods may be refused."),
                "Repair the webhook, or remove its configuration.",
                None,
            ),
            [Some(node)] if scene.replacer(node).is_some() => (
                format!(
                    "{fails} and is served only from Node/{node}, which will be replaced. \
                     Until its pod runs again, new pods may be refused, that one included."
                ),
                "Run a second replica on another node, or set failurePolicy: Ignore.",
                Some(format!("Node/{node}")),
            ),
            _ => return None,
        };
        let objects = users.into_iter().chain([service]).chain(node);
        Some(Finding::warning(Code::WebhookAtRisk, message, fix).about(objects))
    });
    findings.collect()
}
