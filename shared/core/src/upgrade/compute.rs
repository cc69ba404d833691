//! Every kind of compute in a cluster, with its versions and the way to renew it.

use super::{ClusterFacts, Goal, skew::is_within_skew};
use crate::{
    Cause, Code, GroupName, LeftBehind, Leftover, Minor,
    fleet::{NodeGroup, ScalingGroup},
    inventory::{ComputeKind, Providers},
    kube::Node,
    preflight::LAST_AL2,
};
use std::{collections::BTreeSet, sync::Arc};

const NEEDS_IMAGE: &str = "Name the group with a template version whose image has the new kubelet.";

/// The nodes that are renewed together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Compute {
    pub kind: ComputeKind,
    /// Empty where the kind has no groups.
    pub name: String,
    pub nodes: Vec<Arc<Node>>,
    /// Of the kubelets, and of what a managed group launches.
    pub oldest: Option<Minor>,
    pub newest: Option<Minor>,
    pub renewal: Renewal,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Renewal {
    /// A managed group on EKS's AMI takes any version up to the control plane's.
    AnyVersion,
    /// New nodes get the control plane's version.
    Follows,
    /// Once, from a launch template version that is taken to hold the goal's kubelet.
    Image,
    /// With what the user can do about that.
    Never(String),
}

#[derive(Default)]
pub struct Found {
    pub managed: Vec<NodeGroup>,
    pub self_managed: Vec<ScalingGroup>,
    pub nodes: Vec<Arc<Node>>,
    /// The groups that the user has given a new image.
    pub with_image: BTreeSet<GroupName>,
}

impl Found {
    /// In the order in which they are renewed. Karpenter itself usually runs in one of the groups.
    pub fn compute(&self, facts: &ClusterFacts, goal: Goal) -> Vec<Compute> {
        let mut providers = Providers::new(self.nodes.iter().map(|it| &**it), &self.self_managed);
        let by_name = foldhash::HashMap::from_iter(self.nodes.iter().map(|it| (&it.meta.name, it)));
        let compute = |(kind, name): (_, &str), nodes: Vec<&Node>, own: Option<Minor>, renewal| {
            let versions = || nodes.iter().filter_map(|it| it.kubelet_minor()).chain(own);
            let (oldest, newest) = (versions().min(), versions().max());
            let nodes = nodes.iter().map(|it| Arc::clone(by_name[&it.meta.name])).collect();
            Compute { kind, name: name.to_owned(), nodes, oldest, newest, renewal }
        };
        let by_image = |group| match self.with_image.contains(&group) {
            true => Renewal::Image,
            false => Renewal::Never(NEEDS_IMAGE.to_owned()),
        };
        let mut all = Vec::new();
        for group in &self.managed {
            let nodes = providers.take(ComputeKind::Managed, &group.name);
            let own = (!group.has_custom_ami() || nodes.is_empty()).then_some(group.version);
            let renewal = if group.has_custom_ami() {
                by_image(GroupName::Managed(group.name.clone()))
            } else if group.ami_type.starts_with("AL2_") && goal.version > LAST_AL2 {
                Renewal::Never(
                    "Move its workloads to a group that is not on Amazon Linux 2.".into(),
                )
            } else {
                Renewal::AnyVersion
            };
            all.push(compute((ComputeKind::Managed, &group.name), nodes, own, renewal));
        }
        for group in &self.self_managed {
            let (kind, name) = (ComputeKind::SelfManaged, &*group.name);
            let renewal = by_image(GroupName::SelfManaged(name.to_owned()));
            all.push(compute((kind, name), providers.take(kind, name), None, renewal));
        }
        for pool in facts.pools.iter().filter(|pool| !pool.is_auto_mode) {
            let (kind, name) = (ComputeKind::Karpenter, &*pool.name);
            let renewal =
                pool.why_fixed(&facts.classes, goal).map_or(Renewal::Follows, Renewal::Never);
            all.push(compute((kind, name), providers.take(kind, name), None, renewal));
        }
        for ((kind, name), nodes) in providers.rest() {
            let never = |fix: &str| Renewal::Never(fix.to_owned());
            let renewal = match kind {
                ComputeKind::AutoMode | ComputeKind::Fargate => Renewal::Follows,
                ComputeKind::Hybrid => never("Run nodeadm upgrade on each host."),
                ComputeKind::Karpenter => {
                    never("Their NodePool was not found, so replace them yourself.")
                }
                _ => never(
                    "Name their Auto Scaling group with a template version, or replace them \
                     yourself.",
                ),
            };
            all.push(compute((kind, name), nodes, None, renewal));
        }
        all
    }
}

impl Compute {
    pub fn reference(&self) -> String {
        reference(self.kind, &self.name)
    }

    /// Absent unless it is a node group or an Auto Scaling group.
    pub fn group(&self) -> Option<GroupName> {
        match self.kind {
            ComputeKind::Managed => Some(GroupName::Managed(self.name.clone())),
            ComputeKind::SelfManaged => Some(GroupName::SelfManaged(self.name.clone())),
            _ => None,
        }
    }

    /// What its step would be called, if it can have one.
    pub fn subject(&self, cluster: &str) -> Option<GroupName> {
        match (&self.renewal, self.kind) {
            (Renewal::Never(_), _) => None,
            (_, ComputeKind::Fargate) => Some(GroupName::Fargate(cluster.to_owned())),
            _ => self.group().or(Some(GroupName::NodePool(self.name.clone()))),
        }
    }
}

fn reference(kind: ComputeKind, name: &str) -> String {
    match kind {
        ComputeKind::Managed => GroupName::Managed(name.to_owned()).to_string(),
        ComputeKind::SelfManaged => GroupName::SelfManaged(name.to_owned()).to_string(),
        ComputeKind::Karpenter | ComputeKind::AutoMode => {
            GroupName::NodePool(name.to_owned()).to_string()
        }
        ComputeKind::Fargate | ComputeKind::Hybrid | ComputeKind::Other => format!("Nodes/{kind}"),
    }
}

/// Judges the nodes once every step is done. Nothing else shows which kubelet an image holds.
pub fn confirm_nodes(
    found: &Found,
    rolled: &[GroupName],
    goal: Goal,
) -> Result<Vec<LeftBehind>, Cause> {
    let is_rolled = |name: &str| rolled.contains(&GroupName::SelfManaged(name.to_owned()));
    let untouched = found.self_managed.iter().filter(|group| !is_rolled(&group.name));
    let members = untouched.flat_map(|group| &group.members).filter(|it| !it.is_leaving());
    let staying = BTreeSet::from_iter(members.map(|it| it.id.as_str()));
    // A Node outlives the instance or the pod that it stood for, and was cordoned before that went.
    let is_gone = |node: &Node| {
        node.unschedulable
            && ComputeKind::of(node).0 != ComputeKind::Hybrid
            && !node.instance_id().is_some_and(|id| staying.contains(id))
    };
    let nodes = found.nodes.iter().map(|it| &**it).filter(|node| !is_gone(node));
    let mut left = Vec::new();
    for ((kind, name), nodes) in Providers::new(nodes, &found.self_managed).rest() {
        let group = reference(kind, name);
        let versions = || nodes.iter().filter_map(|node| node.kubelet_minor());
        if let Some(version) = versions().find(|it| !is_within_skew(*it, goal.version)) {
            let message = format!(
                "{group} runs {version}, which Kubernetes does not allow with a {0} control plane. \
                 Give it an image for {0}.",
                goal.version
            );
            return Err(Cause::new(Code::WouldBreakSkew, message).about([group]));
        }
        let old = || versions().filter(|it| *it < goal.version);
        let what = |version: Minor| Leftover::OldKubelets {
            count: old().count(),
            version: version.to_string(),
        };
        left.extend(old().min().map(|version| LeftBehind { group, what: what(version) }));
    }
    Ok(left)
}
