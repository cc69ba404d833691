//! Which of the watched disruption budgets select a pod.

use super::Objects;
use noderoll_core::kube::{Key, Labels, Pdb, Pod, Text};
use std::collections::HashMap;

/// The budgets that select each set of labels, so that they are searched once for a workload and
/// not once for each of its pods.
#[derive(Default)]
pub(crate) struct Matches {
    generation: u64,
    found: HashMap<(Text, Labels), Vec<Key>>,
}

impl Matches {
    pub fn of(&mut self, pod: &Pod, view: &Objects<Pdb>) -> Vec<Key> {
        if std::mem::replace(&mut self.generation, view.generation) != view.generation {
            self.found.clear();
        }
        let search = || {
            let covering = view.within(&pod.meta.namespace).filter(|budget| budget.covers(pod));
            covering.map(|budget| budget.meta.key()).collect()
        };
        let likeness = (pod.meta.namespace.clone(), pod.meta.labels.clone());
        self.found.entry(likeness).or_insert_with(search).clone()
    }
}
