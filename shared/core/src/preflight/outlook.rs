//! What the checks learn beside their findings.

use super::{Inventory, Subject};
use crate::{
    Amount, Waivers,
    kube::{Key, Kind, Node, Object},
    pace::Schedule,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outlook {
    /// The waivers that objects carry as annotations.
    pub annotated: Waivers,
    /// One for each group.
    pub schedules: Vec<Schedule>,
    /// The closed budgets that an operator may open, each with that operator.
    pub operated: BTreeMap<Key, String>,
    /// The budgets that overlap one of those, and that their operator may remove.
    pub redundant: BTreeSet<Key>,
    /// The pods that hold a drain until they finish, each with its workload.
    pub finishing: BTreeMap<Key, String>,
    /// For a move to an empty group: what its nodes are taken to be, in each of its zones.
    pub described_nodes: Vec<Node>,
}

impl Outlook {
    pub fn unchecked(subject: &Subject) -> Self {
        let schedules = subject.groups.iter().map(|group| Schedule {
            boot: subject.times.boot.unwrap_or(group.schedule.boot),
            ..group.schedule
        });
        Self { schedules: schedules.collect(), ..Self::default() }
    }

    /// Makes the cluster what it would be if those operators and pods did their part.
    pub fn assume_the_best(&self, objects: &mut Inventory) {
        let mut edit = |kind, keep: &dyn Fn(&mut Object, Key) -> bool| {
            for all in objects.get_mut(&kind).into_iter() {
                all.retain_mut(|object| keep(object, object.meta().key()));
            }
        };
        edit(Kind::Pod, &|_, key| !self.finishing.contains_key(&key));
        edit(Kind::Pdb, &|object, key| {
            let Object::Pdb(budget) = object else { return true };
            let failure = budget.status.sync_failure.as_deref().unwrap_or_default();
            if self.operated.contains_key(&key) {
                let budget = Arc::make_mut(budget);
                let all_but_one = (budget.status.current_healthy - 1).max(0).unsigned_abs();
                (budget.min_available, budget.max_unavailable) =
                    (Some(Amount::Count(all_but_one)), None);
                budget.status.sync_failure = None;
            } else if failure.starts_with("jobs") && !self.finishing.is_empty() {
                Arc::make_mut(budget).status.sync_failure = None;
            }
            !self.redundant.contains(&key)
        });
    }
}
