//! What the planner remembers until its process ends. Losing it costs some repeated drains of
//! empty nodes, and never safety.

use super::state::State;
use crate::{READ_LAG_SECONDS, after, drain::Selection, health::Monitor, roll};
use foldhash::{HashMap, HashSet};

#[derive(Debug, Default)]
pub struct Memory {
    pub nodes: roll::Memory,
    /// The sources' instances whose workloads have come back elsewhere, in this stage.
    pub(super) handled: HashSet<String>,
    /// The sources' instances that Auto Scaling may now terminate.
    pub(super) given_up: HashSet<String>,
    /// The latest change of the destination's sizes was refused. Lasting refusals end an undo, so
    /// it returns the pods before it asks again, and emptied nodes no longer fill its window.
    pub(super) is_resize_refused: bool,
    /// By node, where a drain is not to take the usual pods.
    pub(super) selections: HashMap<String, Selection>,
}

impl Memory {
    pub fn resume(state: &State, workloads: Monitor) -> Self {
        let last = state.run.as_ref().map(|run| run.last_termination).unwrap_or_default();
        let quiet_until = after(last, READ_LAG_SECONDS);
        Self {
            nodes: roll::Memory { quiet_until, workloads, ..Default::default() },
            ..Self::default()
        }
    }
}
