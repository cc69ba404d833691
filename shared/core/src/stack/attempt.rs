//! A custom resource's latest Create or Update, which tells what its next request means.

use super::NodeUpdate;
use crate::{
    digest,
    rollout::{Record, RolloutSpec, Waiter},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Twice as many as the stack has.
const HANDLES_KEPT: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub rollout: String,
    from: String,
    to: String,
    /// Without a wait the stack was green, whatever became of the rollout.
    #[serde(default)]
    waits: bool,
    /// It follows one that failed and was not rolled back, as with `--disable-rollback`.
    #[serde(default)]
    pub is_retry: bool,
    /// The handles that the stack has had since it was last whole. It deletes none until then.
    #[serde(default)]
    spent: Vec<String>,
}

impl Attempt {
    pub fn new(rollout: String, old_properties: &Value, properties: &Value) -> Self {
        let [from, to] = [old_properties, properties].map(|properties| {
            let mut sorted = properties.clone();
            sorted.sort_all_objects();
            digest(&[&sorted.to_string()])
        });
        let spent = old_properties["WaitHandle"].as_str().map(|url| digest(&[url]));
        let waits = NodeUpdate::read(properties).is_ok_and(|asked| asked.wait);
        Self { rollout, from, to, waits, is_retry: false, spent: spent.into_iter().collect() }
    }

    /// Takes in the attempt before, and that one's record. A repeated request stays as it was.
    #[must_use]
    pub fn after(mut self, last: Self, record: Option<&Record>) -> Self {
        if last.rollout == self.rollout {
            return last;
        }
        let has_failed = match record {
            Some(record) => last.to == self.from && !has_succeeded(record),
            // It was refused, which leaves the stack as it was. Or it has expired, and proves nothing.
            None => last.is_retry && [&last.from, &last.to].contains(&&self.from),
        };
        if last.waits && has_failed {
            self.is_retry = true;
            self.spent.extend(last.spent);
            self.spent.truncate(HANDLES_KEPT);
        }
        self
    }

    /// A WaitCondition waits only once.
    pub fn has_spent(&self, handle: &str) -> bool {
        self.spent.contains(&digest(&[handle]))
    }

    /// Whether it goes back on `last`, which did not succeed. `record` is that one's.
    pub fn rolls_back(&self, last: &Self, record: Option<&Record>) -> bool {
        (&last.from, &last.to) == (&self.to, &self.from) && !record.is_some_and(has_succeeded)
    }
}

fn has_succeeded(record: &Record) -> bool {
    record.outcome.as_ref().map_or(record.waiter == Waiter::Nobody, |outcome| outcome.is_success())
}

/// A rollback spares a rollout that the stack began before the update that `failed`, towards the
/// goal that it now returns to. Only with `Wait=false` can one still be running.
pub fn outlives_rollback(
    record: &Record,
    failed: Option<&Attempt>,
    restored: &RolloutSpec,
) -> bool {
    record.waiter == Waiter::Nobody
        && failed.is_none_or(|failed| failed.rollout != record.id)
        && record.spec.has_same_goal(restored)
}
