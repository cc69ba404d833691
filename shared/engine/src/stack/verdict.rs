//! Puts a record's outcome as CloudFormation takes it.

use noderoll_cfn::{Reply, signal_body};
use noderoll_core::{
    Secret, clip, printable,
    rollout::{Record, Waiter},
    stack::{NONE_PENDING, PENDING},
};

/// JSON can double it, and the whole answer must fit 4,096 bytes.
const WARNINGS_BYTES: usize = 1200;

/// The custom resource's answer, once there is an outcome.
pub fn reply(record: &Record) -> Option<Reply> {
    let success = record.outcome.as_ref()?.is_success();
    let reply = Reply { success, ..Reply::success(record.reason()?) };
    Some(with_attributes(reply, record.update_id(), record.warnings()))
}

/// Every successful answer needs them, because the stack's outputs read them.
pub fn with_attributes(reply: Reply, update_id: &str, warnings: Option<String>) -> Reply {
    let warnings = clip(&printable(warnings.as_deref().unwrap_or("None.")), WARNINGS_BYTES);
    reply.with("UpdateID", update_id).with("Warnings", warnings).with(PENDING, NONE_PENDING)
}

/// The URL and body that carry the outcome, once there is one, to a handle or to the resource.
pub fn message(record: &Record) -> Option<(Secret, String)> {
    let reply = reply(record)?;
    match &record.waiter {
        Waiter::Nobody | Waiter::Chain(None) => None,
        Waiter::Condition(url) | Waiter::Chain(Some(url)) => {
            Some((url.clone(), signal_body(reply.success, &reply.reason, &record.id)))
        }
        Waiter::Resource(address) => Some((address.url.clone(), reply.body(address))),
    }
}
