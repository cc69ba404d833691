//! What a `Custom::EKSNodeUpdate` request asks for.

use super::{Order, ReturnAddress, Waiter};
use crate::{
    properties::{Parsed, Properties},
    secret::Secret,
};
use serde_json::Value;

/// A handle's URL expires after about 12 hours, and the signal must still fit.
pub const LONGEST_WAIT_SECONDS: u32 = 39_600;
const SHORTEST_WAIT_SECONDS: u32 = 300;
const CUSTOM_RESOURCE_SECONDS: u32 = 3600;
/// The request may have waited in Lambda's queue while CloudFormation's clock ran.
const ANSWER_MARGIN_SECONDS: u32 = 200;
const SIGNAL_MARGIN_SECONDS: u32 = 60;

#[derive(Debug, Clone, PartialEq)]
pub struct NodeUpdate {
    pub order: Order,
    trigger: Option<String>,
    slot: Option<String>,
    wait: bool,
    handle: Option<Secret>,
    wait_seconds: u32,
    service_timeout: u32,
}

impl NodeUpdate {
    pub fn read(value: &Value) -> Parsed<Self> {
        let mut known = Order::properties();
        known.extend(["Trigger", "Wait", "WaitSlot", "WaitHandle", "WaitSeconds"]);
        let properties = Properties::read(value, &known)?;
        let seconds = |name, most| {
            properties.seconds(name, SHORTEST_WAIT_SECONDS..=most).map(|it| it.unwrap_or(most))
        };
        let request = Self {
            order: Order::read(&properties)?,
            trigger: properties.text("Trigger")?,
            slot: properties.optional("WaitSlot")?,
            wait: properties.flag("Wait")?.unwrap_or(true),
            handle: properties.text("WaitHandle")?.map(Secret::new),
            wait_seconds: seconds("WaitSeconds", LONGEST_WAIT_SECONDS)?,
            service_timeout: seconds("ServiceTimeout", CUSTOM_RESOURCE_SECONDS)?,
        };
        let is_url = |text: &str| text.starts_with("https://") || text.starts_with("http://");
        if request.handle.as_ref().is_some_and(|handle| !is_url(handle.expose())) {
            return Err(properties.bad("WaitHandle", "must be the Ref of a WaitConditionHandle"));
        }
        if !request.wait && request.handle.is_some() {
            return Err(properties
                .bad("WaitHandle", "would never be signalled with Wait=false: remove one"));
        }
        if !request.order.names_groups() {
            return Err(
                properties.bad("NodeGroups", "is required, or else AutoScalingGroups or GroupTag")
            );
        }
        Ok(request)
    }

    pub fn starts_work(&self, earlier: Option<&Self>) -> bool {
        earlier.is_none_or(|earlier| {
            !self.order.has_same_goal(&earlier.order)
                || (&self.slot, &self.trigger) != (&earlier.slot, &earlier.trigger)
        })
    }

    /// Who gets the verdict, and within how many seconds.
    ///
    /// A WaitCondition waits only once, so a handle that `old_properties` had is spent.
    pub fn waiter(&self, old_properties: &Value, address: &ReturnAddress) -> (Waiter, Option<u32>) {
        let fresh = self.handle.as_ref().filter(|url| old_properties["WaitHandle"] != url.expose());
        match fresh {
            _ if !self.wait => (Waiter::Nobody, None),
            Some(url) => {
                (Waiter::Condition(url.clone()), Some(self.wait_seconds - SIGNAL_MARGIN_SECONDS))
            }
            None => (
                Waiter::Resource(address.clone()),
                Some(self.service_timeout - ANSWER_MARGIN_SECONDS),
            ),
        }
    }
}

/// What a stack's status says about a Create or Update that it sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackMood {
    Deploying,
    RollingBack,
    /// The stack has moved on, so the request is a late repeat.
    NotWaiting,
}

impl StackMood {
    pub fn of(status: &str) -> Self {
        match status {
            "CREATE_IN_PROGRESS" | "UPDATE_IN_PROGRESS" => Self::Deploying,
            _ if status.ends_with("ROLLBACK_IN_PROGRESS") => Self::RollingBack,
            _ => Self::NotWaiting,
        }
    }
}
