//! Lists the Kubernetes objects that the checks need, and no others.

use super::{no_cluster_access, not_run};
use crate::SAMPLED_INSTANCES;
use noderoll_core::{
    Finding, Severity,
    fleet::Instance,
    kube::{Kind, Node, Pod, SERVICE_NAME_LABEL, Typed},
    preflight::{Inventory, Subject, guarded_services, unserved_services},
};
use noderoll_ports::{
    Call, CallError, Fault,
    cloud::Cloud,
    cluster::{Cluster, Query},
    retry_for,
};
use std::{collections::HashSet, time::Duration};
use tokio::time::Instant;

const WEBHOOKS: &str = "admission webhooks";
/// How long an outage is waited out, over all the reads together.
const PATIENCE: Duration = Duration::from_secs(150);

/// Also gives a finding for each check that lacks its input.
pub(super) async fn inventory(cluster: &dyn Cluster) -> (Inventory, Vec<Finding>) {
    let give_up = Instant::now() + PATIENCE;
    let mut reader = Reader { cluster, give_up, inventory: Inventory::new(), skipped: Vec::new() };
    for (kind, checks) in
        [(Kind::Node, "anything in Kubernetes"), (Kind::Pod, "pods and their budgets")]
    {
        if let Err(error) = reader.read(Query::all(kind)).await {
            let finding = match error.fault {
                Fault::NotInSnapshot => not_run(checks, &error),
                _ => no_cluster_access(&error),
            };
            return (reader.inventory, vec![finding]);
        }
    }
    reader.read_what_pods_depend_on().await;
    reader.read_webhooks().await;
    (reader.inventory, reader.skipped)
}

/// A few of each group's instances, which show its boot time. If some node has no provider id, the
/// instances without a node are read too, and such nodes in `inventory` are matched with them.
pub(super) async fn instances(
    cloud: &Cloud,
    subject: &Subject,
    inventory: &mut Inventory,
) -> Vec<Instance> {
    let Some(objects) = inventory.get_mut(&Kind::Node) else { return Vec::new() };
    let nodes: Vec<_> = objects.iter().filter_map(Node::of).collect();
    let joined: HashSet<&str> = nodes.iter().filter_map(|node| node.instance_id()).collect();
    let has_unclaimed = nodes.iter().any(|node| node.provider_id.is_empty());
    let all = subject.groups.iter().flat_map(|group| group.replace.iter().enumerate());
    let wanted = all.filter(|(at, id)| {
        *at < SAMPLED_INSTANCES || (has_unclaimed && !joined.contains(id.as_str()))
    });
    let ids: Vec<String> = wanted.map(|(_, id)| id.clone()).collect();
    if ids.is_empty() {
        return Vec::new();
    }
    // Without them the usual times are taken, and an instance without a node is reported.
    let patience = if has_unclaimed { super::PATIENCE } else { Duration::ZERO };
    let instances = retry_for(patience, || cloud.compute.instances(&ids)).await.unwrap_or_default();
    *objects = nodes.iter().map(|node| node.identified(&instances).into()).collect();
    instances
}

struct Reader<'a> {
    cluster: &'a dyn Cluster,
    give_up: Instant,
    inventory: Inventory,
    skipped: Vec<Finding>,
}

impl Reader<'_> {
    async fn read_what_pods_depend_on(&mut self) {
        self.require("disruption budgets", &[Kind::Pdb]).await;
        let (mut replicated, mut stateful, mut batch) = (false, false, false);
        for object in &self.inventory[&Kind::Pod] {
            replicated |= object.meta().is_owned_by("ReplicaSet");
            batch |=
                Pod::of(object).is_some_and(|it| it.meta.is_owned_by("Job") && !it.is_finished());
            stateful |= object.meta().is_owned_by("StatefulSet");
        }
        if replicated {
            self.require("single replicas", &[Kind::ReplicaSet, Kind::Deployment]).await;
        }
        if stateful {
            self.require("single-replica StatefulSets", &[Kind::StatefulSet]).await;
        }
        // The check of Jobs only warns, so failing to read them must not block.
        if batch && let Err(error) = self.read(Query::all(Kind::Job)).await {
            self.skipped.push(not_run("the retries of Jobs", &error));
        }
        self.require("volumes and their zones", &[Kind::Pvc, Kind::Volume]).await;
        // Autoscalers only make a fix more exact, so no check is lost without them.
        drop(self.read(Query::all(Kind::Hpa)).await);
    }

    async fn read_webhooks(&mut self) {
        self.require(WEBHOOKS, &[Kind::ValidatingWebhooks, Kind::MutatingWebhooks]).await;
        let services: Vec<_> = guarded_services(&self.inventory).into_keys().cloned().collect();
        for (namespace, name) in services {
            let slices = Query::all(Kind::EndpointSlice).within(&namespace);
            if let Err(error) = self.read(slices.labelled(SERVICE_NAME_LABEL, Some(&name))).await {
                return self.skip(WEBHOOKS, &error);
            }
        }
        // Without these a dead webhook is still reported, but may not be known to block.
        let unserved = unserved_services(&self.inventory);
        let namespaces = (!unserved.is_empty()).then(|| Query::all(Kind::Namespace));
        let services = unserved
            .iter()
            .map(|(namespace, name)| Query::all(Kind::Service).within(namespace).named(name));
        for query in namespaces.into_iter().chain(services) {
            let kind = query.kind;
            if let Err(error) = self.read(query).await {
                self.inventory.remove(&kind);
                return self.skipped.push(not_run("which pods a webhook would refuse", &error));
            }
        }
    }

    /// Reads each of `kinds`. The first that fails is reported as the end of `checks`.
    async fn require(&mut self, checks: &str, kinds: &[Kind]) {
        let mut failure = None;
        for &kind in kinds {
            failure = failure.or(self.read(Query::all(kind)).await.err());
        }
        failure.into_iter().for_each(|error| self.skip(checks, &error));
    }

    /// A live cluster that cannot be checked is not rolled. A snapshot only lacks a file.
    fn skip(&mut self, checks: &str, error: &CallError) {
        let finding = not_run(checks, error);
        self.skipped.push(match error.fault {
            Fault::NotInSnapshot => finding,
            _ => Finding { severity: Severity::Blocker, ..finding },
        });
    }

    async fn read(&mut self, query: Query) -> Call<()> {
        let cluster = self.cluster;
        let objects = retry_for(self.give_up - Instant::now(), || cluster.list(&query)).await?;
        self.inventory.entry(query.kind).or_default().extend(objects);
        Ok(())
    }
}
