//! Which of the watched disruption budgets select a pod.

use super::Objects;
use noderoll_core::{
    kube::{Key, Pdb, Pod},
    preflight::Coverage,
};
use std::sync::Arc;

/// An index of the budgets, made again when one comes or goes or its spec changes.
#[derive(Default)]
pub(crate) struct Matches(Option<(u64, Coverage<Arc<Pdb>>)>);

impl Matches {
    pub fn of(&mut self, pod: &Pod, view: &Objects<Pdb>) -> Vec<Key> {
        self.0.take_if(|(generation, _)| *generation != view.generation);
        let (_, coverage) =
            self.0.get_or_insert_with(|| (view.generation, Coverage::new(view.all().cloned())));
        coverage.of(pod).into_iter().map(|at| coverage.budgets[at].meta.key()).collect()
    }
}
