//! Who has closed a node, and who reopens it.
//!
//! A rollout and a node event can both need a node closed. Each lists in its own annotation what it
//! changed. The first to let go hands that to the other, and the last undoes it. A cordon that
//! someone else set is never listed, and so never lifted.

use crate::{drain::Edit, kube::Node};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const ROLLOUT_MARK: &str = "noderoll.io/roll";
/// Also a label, which holds the instance's id.
pub const NODE_EVENT_MARK: &str = "noderoll.io/leaving";
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Rollout,
    NodeEvent,
}

impl Holder {
    /// Its annotation, where in that its [`Cordon`] is, and its value for the exclusion label.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Rollout => (ROLLOUT_MARK, "/retiring", "true"),
            Self::NodeEvent => (NODE_EVENT_MARK, "", "noderoll"),
        }
    }

    /// Its annotation, if it needs the node closed. An unreadable one counts as needing that.
    fn closing_mark(self, node: &Node) -> Option<Value> {
        let mark: Value =
            serde_json::from_str(node.meta.annotations.get(self.names().0)?).unwrap_or_default();
        let is_open =
            mark["waiting"] == true || (mark.is_object() && mark.pointer(self.names().1).is_none());
        (!is_open).then_some(mark)
    }

    pub fn holds(self, node: &Node) -> bool {
        self.closing_mark(node).is_some()
    }
}

/// What one holder is to undo.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    cordoned: bool,
    excluded: bool,
}

impl Cordon {
    pub fn close(&mut self, node: &Node, edit: &mut Edit) {
        if !node.unschedulable {
            (self.cordoned, edit.cordon) = (true, Some(true));
        }
    }

    /// Takes the node out of the load balancers of Services.
    pub fn exclude(&mut self, holder: Holder, node: &Node, edit: &mut Edit) {
        if !node.meta.labels.contains_key(EXCLUSION) {
            self.excluded = true;
            edit.labels.insert(EXCLUSION.to_owned(), Some(holder.names().2.to_owned()));
        }
    }

    pub fn release(self, holder: Holder, node: &Node, edit: &mut Edit) {
        let other = if holder == Holder::Rollout { Holder::NodeEvent } else { Holder::Rollout };
        let (annotation, place, their_value) = other.names();
        let Some(mut mark) = other.closing_mark(node) else {
            edit.cordon = self.cordoned.then_some(false);
            let value = node.meta.labels.get(EXCLUSION).filter(|_| self.excluded);
            if value.is_some_and(|value| [holder.names().2, their_value].contains(&value)) {
                edit.labels.insert(EXCLUSION.to_owned(), None);
            }
            return;
        };
        if let Some(theirs) = mark.pointer_mut(place).and_then(Value::as_object_mut) {
            let ours = [("cordoned", self.cordoned), ("excluded", self.excluded)];
            theirs.extend(
                ours.into_iter().filter(|it| it.1).map(|it| (it.0.to_owned(), true.into())),
            );
            edit.annotations.insert(annotation.to_owned(), Some(mark.to_string()));
        }
    }
}
