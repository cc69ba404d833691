//! A custom resource request, read so that anything with a return address can be answered.

use noderoll_core::{Secret, digest};
pub use noderoll_core::{rollout::ReturnAddress, stack::RequestType as Kind};
use serde_json::Value;

/// No `Debug`: the properties can hold a signed URL.
#[derive(Clone)]
pub struct Request {
    pub kind: Kind,
    pub resource_type: String,
    pub address: ReturnAddress,
    pub properties: Value,
    /// Null except on Update.
    pub old_properties: Value,
}

impl Request {
    pub(crate) fn read(event: &Value, address: ReturnAddress) -> Result<Self, String> {
        let kind = match event["RequestType"].as_str() {
            Some("Create") => Kind::Create,
            Some("Update") => Kind::Update,
            Some("Delete") => Kind::Delete,
            _ => return Err("RequestType must be Create, Update or Delete.".to_owned()),
        };
        Ok(Self {
            kind,
            resource_type: event["ResourceType"].as_str().unwrap_or_default().to_owned(),
            address,
            properties: event["ResourceProperties"].clone(),
            old_properties: event["OldResourceProperties"].clone(),
        })
    }
}

pub(crate) fn return_address(event: &Value) -> Option<ReturnAddress> {
    let text = |name: &str| event[name].as_str().unwrap_or_default().to_owned();
    let (stack_id, logical_id) = (text("StackId"), text("LogicalResourceId"));
    // A changed id means replacement, so a new one is derived from what never changes.
    let physical_id = Some(text("PhysicalResourceId"))
        .filter(|id| !id.is_empty())
        .unwrap_or_else(|| format!("noderoll-{}", digest(&[&stack_id, &logical_id])));
    Some(ReturnAddress {
        url: Secret::new(event["ResponseURL"].as_str()?),
        request_id: text("RequestId"),
        stack_id,
        logical_id,
        physical_id,
    })
}
