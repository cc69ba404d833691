//! Which budgets select a pod, without trying every budget on every pod.

use crate::kube::{Operator, Pdb, Pod, Selector};
use foldhash::{HashMap, fast::FixedState};
use std::{borrow::Borrow, hash::BuildHasher};

/// A namespace, and a label that a pod must have: a key with one value, or with any.
type Clue<'a> = (&'a str, Option<(&'a str, Option<&'a str>)>);

/// `Budget` is a reference to one, or shares it.
pub struct Coverage<Budget> {
    pub budgets: Vec<Budget>,
    /// By a clue's hash. Each candidate is tried on the pod, so a collision does no harm.
    by_clue: HashMap<u64, Vec<usize>>,
}

fn hash(clue: Clue) -> u64 {
    FixedState::default().hash_one(clue)
}

impl<Budget: Borrow<Pdb>> Coverage<Budget> {
    pub fn new(budgets: impl Iterator<Item = Budget>) -> Self {
        let mut budgets: Vec<Budget> = budgets.collect();
        budgets.sort_by_key(|budget| budget.borrow().meta.key());
        let mut uses = HashMap::<Clue, usize>::default();
        for clue in budgets.iter().flat_map(|budget| conditions(budget.borrow())).flatten() {
            *uses.entry(clue).or_default() += 1;
        }
        // Each budget is filed under its rarest condition.
        let mut by_clue = HashMap::<u64, Vec<usize>>::default();
        for (index, budget) in budgets.iter().enumerate() {
            let rarest = (conditions(budget.borrow()).into_iter())
                .min_by_key(|clues| clues.iter().map(|clue| uses[clue]).sum::<usize>());
            for clue in rarest.unwrap_or_default() {
                by_clue.entry(hash(clue)).or_default().push(index);
            }
        }
        Self { budgets, by_clue }
    }

    /// Indexes into `budgets`, in order.
    pub fn of(&self, pod: &Pod) -> Vec<usize> {
        let labels = pod.meta.labels.iter();
        let clues = labels.flat_map(|(key, value)| [Some((key, Some(value))), Some((key, None))]);
        let mut found: Vec<usize> = (clues.chain([None]))
            .filter_map(|clue| self.by_clue.get(&hash((pod.meta.namespace.as_str(), clue))))
            .flatten()
            .copied()
            .filter(|index| self.budgets[*index].borrow().covers(pod))
            .collect();
        found.sort_unstable();
        found.dedup();
        found
    }
}

/// A pod that the budget selects shows at least one clue of each list.
fn conditions(budget: &Pdb) -> Vec<Vec<Clue<'_>>> {
    let Some(Selector { labels, expressions }) = &budget.selector else { return Vec::new() };
    let namespace = budget.meta.namespace.as_str();
    let exact = labels.iter().map(|(key, value)| vec![(namespace, Some((key, Some(value))))]);
    let loose = expressions.iter().filter_map(|wanted| {
        let clue = |value| (namespace, Some((wanted.key.as_str(), value)));
        match wanted.operator {
            Operator::In => Some(wanted.values.iter().map(|v| clue(Some(v.as_str()))).collect()),
            Operator::Exists => Some(vec![clue(None)]),
            _ => None,
        }
    });
    let conditions: Vec<_> = exact.chain(loose).collect();
    if conditions.is_empty() { vec![vec![(namespace, None)]] } else { conditions }
}
