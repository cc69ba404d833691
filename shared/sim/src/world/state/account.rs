//! What is counted about the workloads as time passes.

use super::{ec2::Cause, nodes::recount};
use jiff::Timestamp;
use noderoll_core::kube::Text;
use std::collections::BTreeMap;

/// A Ready pod was lost without an eviction, and left its budget short.
#[derive(Debug, Clone, PartialEq)]
pub struct Breach {
    pub at: Timestamp,
    pub budget: String,
    pub pod: String,
    /// Why its instance stopped. `None` if the pod was deleted.
    pub cause: Option<Cause>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Termination {
    pub at: Timestamp,
    pub instance: String,
    pub group: String,
    /// Absent if it never joined.
    pub node: Option<String>,
    pub cause: Cause,
    /// Pods that a drain would have moved, those still terminating included.
    pub pods_left: Vec<String>,
    pub volumes_attached: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capacity {
    pub at: Timestamp,
    pub ready_nodes: u32,
    /// Ready and not cordoned.
    pub schedulable_nodes: u32,
}

/// A count, and the lowest that it has been since the scene was set.
#[derive(Default)]
pub(crate) struct Gauge {
    pub now: u32,
    pub lowest: u32,
}

impl Gauge {
    pub fn count(&mut self, was: bool, is: bool, establishing: bool) {
        recount(&mut self.now, was, is);
        if establishing {
            recount(&mut self.lowest, was, is);
        }
        self.lowest = self.lowest.min(self.now);
    }
}

#[derive(Default)]
pub(crate) struct NodeGauges {
    pub ready: Gauge,
    pub schedulable: Gauge,
}

#[derive(Default)]
pub(crate) struct Books {
    pub breaches: Vec<Breach>,
    pub terminations: Vec<Termination>,
    pub capacity: Vec<Capacity>,
    pub cluster: NodeGauges,
    pub groups: BTreeMap<Text, NodeGauges>,
    pub pods: u64,
    pub moves: u64,
    pub most_moves: u32,
}
