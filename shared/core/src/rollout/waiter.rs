//! Who waits for a rollout's verdict.

use crate::{Secret, digest};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiter {
    #[default]
    Nobody,
    /// A WaitConditionHandle's URL.
    Condition(Secret),
    /// The custom resource itself, answered late.
    Resource(ReturnAddress),
    /// The `Custom::RolloutWait` resources that follow the custom resource. Before them may come a
    /// WaitCondition with this handle.
    Chain(Option<Secret>),
}

impl Waiter {
    /// The WaitConditionHandle to signal.
    pub fn handle(&self) -> Option<&Secret> {
        match self {
            Self::Condition(url) | Self::Chain(Some(url)) => Some(url),
            Self::Nobody | Self::Resource(_) | Self::Chain(None) => None,
        }
    }
}

/// All that is needed to answer a custom resource request, now or later.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReturnAddress {
    pub url: Secret,
    pub stack_id: String,
    pub request_id: String,
    pub logical_id: String,
    pub physical_id: String,
}

impl ReturnAddress {
    /// The same for every delivery of one request.
    pub fn rollout_id(&self) -> String {
        digest(&[&self.stack_id, &self.logical_id, &self.request_id])
    }
}
