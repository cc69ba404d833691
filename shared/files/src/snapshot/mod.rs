//! A folder of `kubectl get` and AWS CLI output, whose files are told apart by content.

mod aws;
mod cloud;
mod cluster;
mod items;
mod json;
mod load;
mod save;
mod versions;

use jiff::Timestamp;
use noderoll_core::{
    Code, Finding,
    fleet::{
        EksCluster, Insight, Instance, LaunchTemplateVersion, NodeGroup, ScalingGroup, Subnet,
        TargetHealth,
    },
    kube::{Kind, Object, Pod, Typed},
    rollout::ClusterRef,
    some_of,
    upgrade::{ClusterFacts, Topic},
};
use noderoll_ports::{CallError, Fault};
use std::collections::{BTreeMap, BTreeSet};

pub use items::{MOST_NODES, MOST_PODS};
pub use versions::Catalogue;

/// The newest format that this version reads, and the one that it writes.
pub const FORMAT: u64 = 2;
/// The one key of the file that holds [`Snapshot::facts`].
const FACTS: &str = "noderollFacts";
/// The file that holds the format, and its one key.
const MANIFEST: (&str, &str) = ("noderoll.json", "noderollSnapshot");

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Snapshot {
    /// For a folder that we did not write, when its newest file was saved.
    pub taken: Timestamp,
    /// By namespace and name. A kind that the snapshot says nothing about has no entry.
    pub objects: BTreeMap<Kind, Vec<Object>>,
    /// The ConfigMap's data. Empty if the cluster has none, absent if the snapshot does not say.
    pub aws_auth: Option<BTreeMap<String, String>>,
    /// Its record of which mappings are ours. `noderoll snapshot` does not save it.
    pub aws_auth_owners: Option<String>,
    /// The control plane's, such as `v1.34.1-eks-113cf36`.
    pub kubernetes_version: Option<String>,
    pub clusters: BTreeMap<String, EksCluster>,
    /// By cluster and name.
    pub node_groups: BTreeMap<(String, String), NodeGroup>,
    pub insights: Option<Vec<Insight>>,
    pub scaling_groups: BTreeMap<String, ScalingGroup>,
    /// By template id and version.
    pub templates: BTreeMap<(String, u64), LaunchTemplateVersion>,
    pub instances: BTreeMap<String, Instance>,
    pub subnets: BTreeMap<String, Subnet>,
    /// By target group ARN. The AWS CLI does not print it, so such targets are under "".
    pub targets: BTreeMap<String, Vec<TargetHealth>>,
    pub catalogue: Catalogue,
    /// What the objects show that matters to an upgrade of the cluster.
    pub facts: ClusterFacts,
    /// Those on which `facts` are complete.
    pub topics: BTreeSet<Topic>,
    /// Files that were ignored or are incomplete. Show these beside any result.
    pub remarks: Vec<Finding>,
}

impl Snapshot {
    /// The account of a node group's role, and the region on a node's label.
    pub fn place(&self) -> ClusterRef {
        let account = self.node_groups.values().find_map(|it| it.node_role.split(':').nth(4));
        let mut nodes = self.objects.get(&Kind::Node).into_iter().flatten();
        let region = nodes.find_map(|node| node.meta().labels.get("topology.kubernetes.io/region"));
        let [account, region, cluster] =
            [account, region, self.cluster_name()].map(|it| it.map(str::to_owned));
        ClusterRef { account, region, cluster }
    }

    /// What a verdict on it has to admit, as sentences.
    pub fn caveats(&self) -> Vec<String> {
        let lacks = |kind| !self.objects.contains_key(&kind);
        let mut pods = self.objects.get(&Kind::Pod).into_iter().flatten().filter_map(Pod::of);
        let mut caveats = Vec::new();
        if lacks(Kind::Node) || lacks(Kind::Pod) {
            let kind = if lacks(Kind::Pod) { "pods" } else { "nodes" };
            caveats.push(format!("The snapshot has no {kind}, so no workload was judged."));
        } else if lacks(Kind::Pdb) {
            caveats.push("The snapshot does not say whether there are disruption budgets.".into());
        }
        if (lacks(Kind::Pvc) || lacks(Kind::Volume)) && pods.any(|pod| !pod.claims.is_empty()) {
            caveats
                .push("The snapshot lacks the pods' volumes, which may tie them to zones.".into());
        }
        let partial = self.remarks.iter().filter(|it| it.code == Code::SnapshotIncomplete);
        caveats.extend(partial.map(|remark| remark.message.clone()));
        caveats
    }

    /// The files that were passed over, as a sentence.
    pub fn ignored_files(&self) -> Option<String> {
        let ignored = self.remarks.iter().filter(|it| it.code == Code::SnapshotFileIgnored);
        let files = some_of(ignored.flat_map(|remark| &remark.objects), 3);
        (!files.is_empty()).then(|| {
            format!(
                "Not read, since it is not the JSON or YAML of kubectl or the AWS CLI: {files}."
            )
        })
    }

    /// The EKS cluster that the files describe, if they name exactly one.
    pub fn cluster_name(&self) -> Option<&str> {
        let mut names = self.clusters.keys().chain(self.node_groups.keys().map(|(name, _)| name));
        let first = names.next()?;
        names.all(|name| name == first).then_some(first)
    }
}

/// `what` completes "the snapshot has no".
fn absent(action: &str, what: impl std::fmt::Display) -> CallError {
    CallError::new(action, Fault::NotInSnapshot, format!("the snapshot has no {what}"))
}

fn read_only(action: &str) -> CallError {
    CallError::new(action, Fault::Rejected, "a snapshot cannot be changed")
}

#[cfg(test)]
mod tests;
