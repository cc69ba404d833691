//! CloudFormation deploying the template: the custom resource, its waits, and rollback.

use super::{
    Function, Received, Stack,
    chain::{Chain, Links},
    lock,
};
use jiff::Timestamp;
use noderoll_ports::Clock;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::timeout};

const STACK_ID: &str = "arn:aws:cloudformation:us-east-1:111122223333:stack/noderoll/1";
const RESOURCE: &str = "Custom::EKSNodeUpdate";
const LOGICAL_ID: &str = "EKSNodeUpdateFunction";
const ANSWER_LIMIT: Duration = Duration::from_secs(3600);
const WAIT_LIMIT: Duration = Duration::from_secs(39_600);

#[derive(Default)]
pub(super) struct FakeCloudFormation {
    /// As last deployed, with the handle.
    properties: Option<Value>,
    slot: Option<u32>,
    physical_id: Option<Value>,
    requests: Vec<Value>,
    cancelled: Arc<Notify>,
    pub chain: Chain,
    disable_rollback: bool,
    /// By slot, the handles whose WaitConditions are complete and await their clean-up.
    kept_handles: BTreeMap<u32, Value>,
}

#[derive(Debug, Clone)]
pub struct Deployment {
    /// CloudFormation's word for how the stack ended.
    pub status: String,
    /// From the signal if there was one, or else from the custom resource's answer.
    pub reason: String,
    pub update_id: Option<String>,
    pub signal: Option<Signal>,
    /// When the stack stopped waiting, before any rollback.
    pub decided: Timestamp,
    pub rollback_reason: Option<String>,
}

impl Deployment {
    pub fn succeeded(&self) -> bool {
        matches!(self.status.as_str(), "CREATE_COMPLETE" | "UPDATE_COMPLETE" | "DELETE_COMPLETE")
    }
}

#[derive(Debug, Clone)]
pub struct Signal {
    pub status: String,
    pub reason: String,
    pub at: Timestamp,
}

impl Stack {
    /// Creates or updates the stack. As with `sam deploy`, a property left out keeps its value.
    pub async fn deploy(&self, changes: Value) -> Deployment {
        let (old, old_slot, cancelled, serial) = {
            let cloudformation = lock(&self.cloudformation);
            (
                cloudformation.properties.clone(),
                cloudformation.slot,
                cloudformation.cancelled.clone(),
                cloudformation.requests.len(),
            )
        };
        let mut new = old.clone().unwrap_or_else(
            || json!({ "ClusterName": self.world.cluster_name(), "WaitChain": "true" }),
        );
        for (name, value) in changes.as_object().into_iter().flatten() {
            new[name] = value.clone();
        }
        let slot = slot_of(&new);
        let kept =
            slot.and_then(|slot| lock(&self.cloudformation).kept_handles.get(&slot).cloned());
        let fresh_handle = slot
            .filter(|_| slot != old_slot && kept.is_none())
            .map(|slot| signed_url(&format!("handle{slot}"), serial));
        if slot != old_slot {
            new["WaitHandle"] = kept.unwrap_or(json!(fresh_handle.clone().unwrap_or_default()));
        }
        let old_links = lock(&self.cloudformation).chain.rollouts.clone();
        let (verb, kind) = if old.is_some() { ("UPDATE", "Update") } else { ("CREATE", "Create") };
        self.set_status(&format!("{verb}_IN_PROGRESS"));
        let mut deployment = self.undecided("The deployment was cancelled.");
        let succeeded = tokio::select! {
            biased;
            () = cancelled.notified() => false,
            succeeded = self.apply(kind, &new, old.as_ref(), fresh_handle, &mut deployment) => succeeded,
        };
        deployment.decided = self.world.now();
        let is_kept = succeeded || lock(&self.cloudformation).disable_rollback;
        deployment.status = if is_kept {
            let mut cloudformation = lock(&self.cloudformation);
            match (succeeded, old_slot.zip(old)) {
                (false, Some((slot, old))) if cloudformation.kept_handles.is_empty() => {
                    cloudformation.kept_handles.insert(slot, old["WaitHandle"].clone());
                }
                (false, _) => {}
                (true, _) => cloudformation.kept_handles.clear(),
            }
            (cloudformation.properties, cloudformation.slot) = (Some(new), slot);
            format!("{verb}_{}", if succeeded { "COMPLETE" } else { "FAILED" })
        } else {
            let (status, reason) = self.roll_back(&new, old.as_ref(), old_links).await;
            deployment.rollback_reason = Some(reason);
            status
        };
        self.set_status(&deployment.status);
        deployment
    }

    /// As `sam deploy --disable-rollback` does.
    pub fn disable_rollback(&self) {
        lock(&self.cloudformation).disable_rollback = true;
    }

    /// Makes the deployment in progress roll back, as CancelUpdateStack does.
    pub fn cancel(&self) {
        lock(&self.cloudformation).cancelled.notify_waiters();
    }

    pub async fn delete(&self) -> Deployment {
        self.set_status("DELETE_IN_PROGRESS");
        let properties = lock(&self.cloudformation).properties.take().unwrap_or_default();
        let (deleted, reason) = self.remove(&properties).await;
        let status = if deleted { "DELETE_COMPLETE" } else { "DELETE_FAILED" };
        self.set_status(status);
        Deployment { status: status.to_owned(), ..self.undecided(&reason) }
    }

    /// Delivers a request to `nodeupdate` again, if it has been made. The first is number 0.
    pub fn repeat_request(&self, number: usize) {
        let request = lock(&self.cloudformation).requests.get(number).cloned();
        request.into_iter().for_each(|request| self.invoke(Function::NodeUpdate, request));
    }

    /// The custom resource's physical id, once it has one.
    pub fn resource_id(&self) -> Value {
        lock(&self.cloudformation).physical_id.clone().unwrap_or_default()
    }

    fn undecided(&self, reason: &str) -> Deployment {
        Deployment {
            status: String::new(),
            reason: reason.to_owned(),
            update_id: None,
            signal: None,
            decided: self.world.now(),
            rollback_reason: None,
        }
    }

    async fn apply(
        &self,
        kind: &str,
        new: &Value,
        old: Option<&Value>,
        fresh_handle: Option<String>,
        deployment: &mut Deployment,
    ) -> bool {
        let answer = self.ask((RESOURCE, LOGICAL_ID), kind, new, old).await;
        deployment.reason = text(&answer["Reason"]);
        deployment.update_id = answer["Data"]["UpdateID"].as_str().map(str::to_owned);
        answer["Status"] == "SUCCESS"
            && self.await_signal(fresh_handle, deployment).await
            && (new["WaitChain"] != "true" || self.follow_chain(&answer, deployment).await)
    }

    async fn await_signal(&self, handle: Option<String>, deployment: &mut Deployment) -> bool {
        let Some(handle) = handle else { return true };
        let Some(Received { at, body, .. }) = self.first_put(&handle, WAIT_LIMIT).await else {
            deployment.reason = "WaitCondition timed out.".to_owned();
            return false;
        };
        deployment.reason = text(&body["Reason"]);
        deployment.signal =
            Some(Signal { status: text(&body["Status"]), reason: text(&body["Reason"]), at });
        body["Status"] == "SUCCESS"
    }

    async fn roll_back(
        &self,
        new: &Value,
        old: Option<&Value>,
        old_links: Links,
    ) -> (String, String) {
        let prefix = if old.is_some() { "UPDATE_ROLLBACK" } else { "ROLLBACK" };
        self.set_status(&format!("{prefix}_IN_PROGRESS"));
        let (done, reason) = match old {
            None => self.remove(new).await,
            Some(old) => {
                let answer = self.ask((RESOURCE, LOGICAL_ID), "Update", old, Some(new)).await;
                // The stack's output reads this attribute.
                (
                    answer["Status"] == "SUCCESS"
                        && answer["Data"]["UpdateID"].is_string()
                        && self.restore_chain(old_links).await,
                    text(&answer["Reason"]),
                )
            }
        };
        (format!("{prefix}_{}", if done { "COMPLETE" } else { "FAILED" }), reason)
    }

    async fn remove(&self, properties: &Value) -> (bool, String) {
        let answer = self.ask((RESOURCE, LOGICAL_ID), "Delete", properties, None).await;
        let guard = self.ask(("Custom::StackGuard", LOGICAL_ID), "Delete", &json!({}), None).await;
        let mut cloudformation = lock(&self.cloudformation);
        (cloudformation.slot, cloudformation.physical_id) = (None, None);
        cloudformation.chain.rollouts = Links::default();
        (answer["Status"] == "SUCCESS" && guard["Status"] == "SUCCESS", text(&answer["Reason"]))
    }

    pub(super) async fn ask(
        &self,
        (resource_type, logical_id): (&str, &str),
        kind: &str,
        properties: &Value,
        old: Option<&Value>,
    ) -> Value {
        let (request, url) = {
            let mut cloudformation = lock(&self.cloudformation);
            let serial = cloudformation.requests.len();
            let url = signed_url("answer", serial);
            let request = json!({
                "RequestType": kind,
                "ResourceType": resource_type,
                "ResponseURL": url,
                "StackId": STACK_ID,
                "RequestId": format!("request-{serial}"),
                "LogicalResourceId": logical_id,
                "PhysicalResourceId": cloudformation.physical_id.as_ref().filter(|_| logical_id == LOGICAL_ID),
                "ResourceProperties": properties,
                "OldResourceProperties": old,
            });
            cloudformation.requests.push(request.clone());
            (request, url)
        };
        self.invoke(Function::NodeUpdate, request);
        let Some(answer) = self.first_put(&url, ANSWER_LIMIT).await else {
            let reason = "The custom resource did not answer in time.";
            return json!({ "Status": "FAILED", "Reason": reason });
        };
        if logical_id == LOGICAL_ID {
            lock(&self.cloudformation).physical_id =
                Some(answer.body["PhysicalResourceId"].clone());
        }
        answer.body
    }

    async fn first_put(&self, url: &str, limit: Duration) -> Option<Received> {
        let arrived = async {
            let mut index = 0;
            loop {
                match self.arrival(index).await {
                    put if put.url == url => return put,
                    _ => index += 1,
                }
            }
        };
        timeout(limit, arrived).await.ok()
    }

    fn set_status(&self, status: &str) {
        lock(&self.account).stack_status = status.to_owned();
    }
}

/// Which of the template's ten WaitConditions these properties switch on.
fn slot_of(properties: &Value) -> Option<u32> {
    let version = text(&properties["LaunchTemplateVersion"]);
    let digit = version.chars().next_back().and_then(|last| last.to_digit(10)).unwrap_or(0);
    let shift = if properties["WaitSlot"] == "b" { 5 } else { 0 };
    (properties["Wait"] != "false").then_some((digit + shift) % 10)
}

fn signed_url(name: &str, serial: usize) -> String {
    format!("https://cloudformation.invalid/{name}/{serial}?X-Amz-Signature=5ec2e7")
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
