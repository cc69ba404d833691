//! What a `Custom::EKSNodeUpdate` request asks for.

use super::Attempt;
use crate::{
    Cause, Code, Outcome, Parsed, Properties, Secret, Status,
    rollout::{Plan, ReturnAddress, RolloutSpec, Verdict, Waiter, unapplied_settings},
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
    pub spec: RolloutSpec,
    trigger: Option<String>,
    slot: Option<String>,
    pub(super) wait: bool,
    /// `Custom::RolloutWait` resources follow this one.
    chain: bool,
    handle: Option<Secret>,
    wait_seconds: u32,
    service_timeout: u32,
}

impl NodeUpdate {
    pub fn read(value: &Value) -> Parsed<Self> {
        let mut known = RolloutSpec::properties();
        known.extend(["Trigger", "Wait", "WaitSlot", "WaitHandle", "WaitChain", "WaitSeconds"]);
        let properties = Properties::read(value, &known)?;
        let seconds = |name, most| {
            properties.seconds(name, SHORTEST_WAIT_SECONDS..=most).map(|it| it.unwrap_or(most))
        };
        let request = Self {
            spec: RolloutSpec::read(&properties)?,
            trigger: properties.text("Trigger")?,
            slot: properties.optional("WaitSlot")?,
            wait: properties.flag("Wait")?.unwrap_or(true),
            chain: properties.flag("WaitChain")?.unwrap_or(false),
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
        if !(request.spec.names_groups() || request.spec.upgrade.is_asked()) {
            let problem = "is required, or else AutoScalingGroups, GroupTag or ClusterVersion";
            return Err(properties.bad("NodeGroups", problem));
        }
        if request.spec.upgrade.is_asked() && request.spec.upgrade.version.is_none() {
            return Err(
                properties.bad("DowngradeClusterTo", "needs ClusterVersion, set to the same")
            );
        }
        Ok(request)
    }

    /// A request, and the one before it. `sam deploy` remembers parameters, so `DowngradeClusterTo`
    /// counts only in the update that sets it.
    pub fn read_change(value: &Value, old_value: &Value) -> Parsed<(Self, Option<Self>)> {
        let (mut asked, mut earlier) = (Self::read(value)?, Self::read(old_value).ok());
        let remembered = earlier.as_mut().map(|it| it.spec.upgrade.downgrade_to.take());
        asked.spec.upgrade.downgrade_to.take_if(|it| remembered.is_none_or(|old| old == Some(*it)));
        Ok((asked, earlier))
    }

    pub fn starts_work(&self, earlier: Option<&Self>, attempt: &Attempt) -> bool {
        attempt.is_retry
            || earlier.is_none_or(|earlier| {
                !self.spec.has_same_goal(&earlier.spec)
                    || (&self.slot, &self.trigger) != (&earlier.slot, &earlier.trigger)
            })
    }

    /// For a request that starts no work: why it is refused all the same.
    pub fn refusal(&self) -> Option<Cause> {
        // What a tag or a cluster stands for is known only when a rollout is planned.
        let is_known = self.spec.tag.is_none() && !self.spec.upgrade.is_asked();
        let unapplied = is_known.then(|| unapplied_settings(&self.spec, &self.spec.groups))?;
        Plan::new(Vec::new(), Vec::new(), unapplied).refusal()
    }

    /// How a request ends that starts no work and has none to follow. A stack that begins to wait
    /// must not turn green on trust, so it has a `plan` made.
    pub fn unchanged(plan: Option<&Plan>) -> Result<Outcome, &'static str> {
        if plan.is_some_and(|plan| plan.verdict != Verdict::NothingToDo) {
            return Err(
                "Some nodes do not run the target, and this update starts nothing. Flip WaitSlot to roll them.",
            );
        }
        let message = "Neither the target nor WaitSlot changed, so nothing was started.";
        Ok(Cause::new(Code::NothingToDo, message).ends(Status::Succeeded))
    }

    /// Who gets the verdict, and within how many seconds.
    pub fn waiter(&self, attempt: &Attempt, address: &ReturnAddress) -> (Waiter, Option<u32>) {
        let long = Some(self.wait_seconds - SIGNAL_MARGIN_SECONDS);
        let fresh = self.handle.clone().filter(|url| !attempt.has_spent(url.expose()));
        match fresh {
            _ if !self.wait => (Waiter::Nobody, None),
            // After a failure, the stack may make a spent handle's WaitCondition again.
            _ if self.chain && attempt.is_retry => (Waiter::Chain(self.handle.clone()), long),
            fresh if self.chain => (Waiter::Chain(fresh), long),
            Some(url) => (Waiter::Condition(url), long),
            None => (
                Waiter::Resource(address.clone()),
                Some(self.service_timeout - ANSWER_MARGIN_SECONDS),
            ),
        }
    }
}
