//! `Custom::RolloutWait`: one link of a chain that keeps a stack waiting for a rollout.
//!
//! A custom resource has an hour to answer, and gets an Update only if a property changes. So each
//! link takes the rollout's id from the one before, and hands it on if its hour is running out.

use crate::{
    Parsed, Properties, after,
    rollout::{Record, ReturnAddress, Waiter},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The attribute that holds the id of the rollout that is still to be waited for.
pub const PENDING: &str = "Pending";
/// Its value otherwise. That never changes, so the links further on are left alone.
pub const NONE_PENDING: &str = "none";
/// The rest of the hour is for Lambda's queue, and for ticks that fail.
pub const LINK_SECONDS: u32 = 3000;

/// A link that has not been answered yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub rollout: String,
    pub address: ReturnAddress,
    /// The last link never hands on, since its success would turn the stack green.
    hands_on_at: Option<Timestamp>,
}

impl Link {
    pub fn read(value: &Value, address: &ReturnAddress, now: Timestamp) -> Parsed<Self> {
        let properties = Properties::read(value, &["Rollout", "HandOnSeconds", "After"])?;
        let rollout: String = properties.required("Rollout")?;
        let seconds = properties.seconds("HandOnSeconds", 1..=LINK_SECONDS)?;
        let hands_on_at = seconds.map(|seconds| after(now, seconds));
        Ok(Self { rollout, address: address.clone(), hands_on_at })
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.hands_on_at.is_some_and(|at| now >= at)
    }
}

/// What the custom resource that began `record` tells the first link.
pub fn pending(record: &Record) -> &str {
    match record.waiter {
        Waiter::Chain(_) if record.outcome.is_none() => &record.id,
        _ => NONE_PENDING,
    }
}
