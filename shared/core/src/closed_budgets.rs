//! Finds the unready pods that keep a disruption budget closed.
//!
//! A budget's status only counts pods, and listing them makes the API server scan a namespace. So
//! they are listed only for a budget that stays closed, and less often the longer it does.

use crate::{
    after,
    kube::{Key, Pdb, Pod},
    some_of,
};
use jiff::Timestamp;
use std::{borrow::Borrow, collections::BTreeMap, sync::Arc};

/// Every eviction closes a tight budget for a moment.
pub const LASTING_SECONDS: u32 = 6;
const FIRST_PAUSE_SECONDS: u32 = 30;
const LONGEST_PAUSE_SECONDS: u32 = 900;
/// Listings are rationed over this time.
const WINDOW_SECONDS: u32 = 2;
const PODS_NAMED: usize = 3;

#[derive(Default)]
pub struct ClosedBudgets {
    by_key: BTreeMap<Key, Closure>,
    /// When the window ends, and the listings in it.
    window: (Timestamp, usize),
}

struct Closure {
    budget: Arc<Pdb>,
    due: Timestamp,
    pause: u32,
    pods: Vec<Arc<Pod>>,
}

impl ClosedBudgets {
    /// Takes in a closed budget. True if the caller is to list its pods now, and [`Self::note`]
    /// them. `ration` is how many listings may be made in two seconds.
    pub fn is_due(&mut self, budget: &Arc<Pdb>, ration: usize, now: Timestamp) -> bool {
        let fresh = || {
            let (due, pause) = (after(now, LASTING_SECONDS), FIRST_PAUSE_SECONDS);
            Closure { budget: Arc::clone(budget), due, pause, pods: Vec::new() }
        };
        let closure = self.by_key.entry(budget.meta.key()).or_insert_with(fresh);
        if closure.budget != *budget {
            *closure = fresh();
        }
        if now >= self.window.0 {
            self.window = (after(now, WINDOW_SECONDS), 0);
        }
        let is_due = now >= closure.due && self.window.1 < ration;
        if is_due {
            self.window.1 += 1;
            closure.due = after(now, closure.pause);
            closure.pause = (closure.pause * 2).min(LONGEST_PAUSE_SECONDS);
        }
        is_due
    }

    pub fn note(&mut self, budget: &Arc<Pdb>, pods: Vec<Arc<Pod>>) {
        if let Some(closure) =
            self.by_key.get_mut(&budget.meta.key()).filter(|it| it.budget == *budget)
        {
            closure.pods = pods;
        }
    }

    /// Empty unless they were listed while the budget was as it is now.
    pub fn pods_of(&self, budget: &Arc<Pdb>) -> &[Arc<Pod>] {
        let closure = self.by_key.get(&budget.meta.key()).filter(|it| it.budget == *budget);
        closure.map_or(&[], |it| &it.pods)
    }

    pub fn forget(&mut self, budget: &Key) {
        self.by_key.remove(budget);
    }
}

/// Those of `pods` that the budget counts against itself, by name.
pub fn unready<P: Borrow<Pod>>(budget: &Pdb, pods: impl IntoIterator<Item = P>) -> Vec<P> {
    let is_sick =
        |pod: &Pod| !(pod.ready || pod.is_finished() || pod.is_terminating()) && budget.covers(pod);
    let mut sick: Vec<P> = pods.into_iter().filter(|pod| is_sick(pod.borrow())).collect();
    sick.sort_by(|one, other| one.borrow().meta.name.cmp(&other.borrow().meta.name));
    sick
}

/// Such as `, because Pod/shop/web-1 (CrashLoopBackOff) is not ready`. Empty without a pod.
pub fn because_of(unready: &[Arc<Pod>]) -> String {
    let names = some_of(unready.iter().map(|pod| pod.reference_with_trouble()), PODS_NAMED);
    match unready.len() {
        0 => String::new(),
        1 => format!(", because {names} is not ready"),
        _ => format!(", because {names} are not ready"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(name: &str, healthy: i32) -> Arc<Pdb> {
        let mut budget = Pdb::default();
        (budget.meta.name, budget.status.current_healthy) = (name.into(), healthy);
        Arc::new(budget)
    }

    #[test]
    fn a_budget_that_stays_closed_is_listed_ever_less_often_and_one_that_changes_never() {
        let (mut closed, mut listed) = (ClosedBudgets::default(), Vec::new());
        for second in 0..300 {
            let now = after(Timestamp::UNIX_EPOCH, second);
            assert!(!closed.is_due(&budget("busy", second as i32 / 5), 1, now));
            for name in ["a", "b"] {
                listed.extend(closed.is_due(&budget(name, 1), 1, now).then_some(second));
            }
        }
        assert_eq!(listed, [6, 8, 36, 38, 96, 98, 216, 218]);
    }
}
