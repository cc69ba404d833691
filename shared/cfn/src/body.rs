//! The JSON that CloudFormation reads.

use crate::ReturnAddress;
use noderoll_core::clip;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// CloudFormation's limit on a custom resource's answer. Signals are held to it too.
const MOST_BYTES: usize = 4096;
/// The console shows about this much of a reason.
const MOST_REASON_BYTES: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reply {
    pub success: bool,
    pub reason: String,
    /// Set only to name a new resource: on Update a different id makes CloudFormation delete the old.
    pub physical_id: Option<String>,
    pub attributes: BTreeMap<String, String>,
}

impl Reply {
    pub fn success(reason: impl Into<String>) -> Self {
        Self { success: true, reason: reason.into(), ..Self::default() }
    }

    pub fn failed(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }

    #[must_use]
    pub fn with(mut self, attribute: &str, value: impl Into<String>) -> Self {
        self.attributes.insert(attribute.to_owned(), value.into());
        self
    }

    pub fn body(&self, to: &ReturnAddress) -> String {
        let body = fit(&self.reason, |reason| {
            json!({
                "Status": if self.success { "SUCCESS" } else { "FAILED" },
                "Reason": reason,
                "PhysicalResourceId": self.physical_id.as_ref().unwrap_or(&to.physical_id),
                "StackId": to.stack_id,
                "RequestId": to.request_id,
                "LogicalResourceId": to.logical_id,
                "Data": self.attributes,
            })
        });
        if body.len() > MOST_BYTES && !self.attributes.is_empty() {
            let reason = format!("The attributes do not fit CloudFormation's {MOST_BYTES} bytes.");
            return Self { physical_id: self.physical_id.clone(), ..Self::failed(reason) }.body(to);
        }
        body
    }
}

/// A WaitCondition ignores a repeated `unique_id`, so sending this again is safe.
pub fn signal_body(success: bool, reason: &str, unique_id: &str) -> String {
    fit(reason, |reason| {
        json!({
            "Status": if success { "SUCCESS" } else { "FAILURE" },
            "Reason": reason,
            "UniqueId": unique_id,
            "Data": reason,
        })
    })
}

/// Measures the body itself, because JSON escapes can make a reason six times longer.
fn fit(reason: &str, build: impl Fn(String) -> Value) -> String {
    let mut room = MOST_REASON_BYTES;
    loop {
        let body = build(clip(reason, room)).to_string();
        if body.len() <= MOST_BYTES || room == 0 {
            return body;
        }
        room = room * 3 / 4;
    }
}
