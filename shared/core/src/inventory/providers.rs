//! Who made each node, and so who can replace it.

use crate::{
    fleet::ScalingGroup,
    kube::{NODE_POOL_LABEL, NODEGROUP_LABEL, Node},
};
use foldhash::HashMap;
use serde::Serialize;
use std::{collections::BTreeMap, fmt};

const COMPUTE_TYPE_LABEL: &str = "eks.amazonaws.com/compute-type";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComputeKind {
    Managed,
    SelfManaged,
    AutoMode,
    Fargate,
    Hybrid,
    Karpenter,
    #[default]
    Other,
}

impl fmt::Display for ComputeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl ComputeKind {
    /// With the name of the group or pool, as far as labels show. Auto Mode has Karpenter's too.
    pub fn of(node: &Node) -> (Self, &str) {
        let label = |key| node.meta.labels.get(key);
        match (label(COMPUTE_TYPE_LABEL), label(NODE_POOL_LABEL), label(NODEGROUP_LABEL)) {
            (Some("auto"), pool, _) => (Self::AutoMode, pool.unwrap_or_default()),
            (Some("fargate"), ..) => (Self::Fargate, ""),
            (Some("hybrid"), ..) => (Self::Hybrid, ""),
            (_, Some(pool), _) => (Self::Karpenter, pool),
            (.., Some(group)) => (Self::Managed, group),
            _ => (Self::Other, ""),
        }
    }
}

/// A cluster's nodes by the kind and the name of their group. A kind without groups has no name.
pub struct Providers<'a>(BTreeMap<(ComputeKind, &'a str), Vec<&'a Node>>);

impl<'a> Providers<'a> {
    pub fn new(
        nodes: impl IntoIterator<Item = &'a Node>,
        self_managed: impl IntoIterator<Item = &'a ScalingGroup>,
    ) -> Self {
        let members = self_managed
            .into_iter()
            .flat_map(|group| group.members.iter().map(|it| (&*it.id, &*group.name)));
        let (group_of, mut all) = (HashMap::from_iter(members), BTreeMap::<_, Vec<_>>::new());
        for node in nodes {
            let provider = match node.instance_id().and_then(|id| group_of.get(id)) {
                Some(group) => (ComputeKind::SelfManaged, *group),
                None => ComputeKind::of(node),
            };
            all.entry(provider).or_default().push(node);
        }
        Self(all)
    }

    pub fn take(&mut self, kind: ComputeKind, name: &'a str) -> Vec<&'a Node> {
        self.0.remove(&(kind, name)).unwrap_or_default()
    }

    /// Those that have not been taken.
    pub fn rest(self) -> impl Iterator<Item = ((ComputeKind, &'a str), Vec<&'a Node>)> {
        self.0.into_iter()
    }
}
