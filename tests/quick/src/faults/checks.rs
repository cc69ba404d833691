//! What must always hold, and the checks that read a finished run's logs.

use super::{Neighbour, Scenario, checker::InvariantChecker, operator::PROCESS};
use jiff::Timestamp;
use noderoll_sim::world::{CallRecord, Cause, WorldEvent};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    NoFalseSuccess,
    GreenMeansWhole,
    FailureCostsNothing,
    GoodVersionSucceeds,
    SizeEndsRight,
    OneVerdict,
    NoBudgetBroken,
    DrainedFirst,
    CapacityBeforeDrain,
    QuorumKept,
    WithinSkew,
    SettingsPutBack,
    CleanBeforeVerdict,
    ScheduleOff,
    Completion,
    /// A worker sends nothing to AWS or Kubernetes once another holds its record.
    OneWriter,
    /// Once one host has changed a group after the other, the other changes it no more.
    OneHost,
    OneUpdate,
    QuietAfterRollback,
    SameEnd,
    NoPanic,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Violation {
    pub at: Timestamp,
    pub check: Check,
    /// The same for every violation of one sort.
    pub kind: &'static str,
    pub detail: String,
}

/// A write that changes the user's groups or cluster.
fn is_outside(call: &CallRecord) -> bool {
    let own = ["dynamodb:", "events:", "signed-url:", "create events"];
    call.is_write
        && !call.action.ends_with(" configmaps")
        && !own.iter().any(|prefix| call.action.starts_with(prefix))
}

pub(super) fn describe(call: &CallRecord) -> String {
    let (caller, subject) = (call.caller.as_deref(), call.subject.as_deref());
    format!("{} {} {}", caller.unwrap_or_default(), call.action, subject.unwrap_or_default())
}

impl InvariantChecker {
    pub fn check_harm(&self) {
        let (account, is_drawn) = (self.world().account(), self.scenario.plot().is_some());
        // A Spot instance's pods are deleted before it goes, whatever their budgets.
        let has_spot_loss =
            self.acts().iter().any(|(_, act)| matches!(act, Neighbour::SpotLoss(_)));
        let is_ours = |cause: Option<Cause>, at| match cause {
            None | Some(Cause::Spot) => !has_spot_loss,
            Some(Cause::ClusterAutoscaler) => false,
            Some(cause @ (Cause::ScaleIn | Cause::Rebalance)) if self.scenario.is_move() => {
                self.did_move_cause(cause, at)
            }
            Some(Cause::ScaleIn) if is_drawn => self.has_surged_by(at),
            Some(Cause::Rebalance) if is_drawn => self.did_unbalance(at),
            _ => true,
        };
        for breach in account.breaches.iter().filter(|it| is_ours(it.cause, it.at)) {
            let detail = format!("{} lost {} ({:?})", breach.budget, breach.pod, breach.cause);
            self.report_at(breach.at, Check::NoBudgetBroken, by_whom(breach.cause), detail);
        }
        for workload in account.workloads.iter().filter(|_| !is_drawn) {
            let floor = match workload.workload.rsplit('/').next() {
                Some("web") => workload.desired - 1,
                Some("solo") => 1,
                _ => 0,
            };
            if workload.lowest_ready < floor && account.breaches.is_empty() {
                self.report(Check::NoBudgetBroken, "too few pods were ready", &workload.workload);
            }
        }
        for end in &account.terminations {
            // EKS drains its own nodes.
            if !end.pods_left.is_empty()
                && (!end.group.starts_with("eks-") || self.scenario.is_move())
                && is_ours(Some(end.cause), end.at)
            {
                let detail = format!("{} ran {}", end.instance, end.pods_left.join(", "));
                self.report_at(end.at, Check::DrainedFirst, by_whom(Some(end.cause)), detail);
            }
        }
        for entry in self.world().timeline() {
            match entry.what {
                WorldEvent::ApiDown => {
                    self.report_at(entry.at, Check::QuorumKept, "the API went down", "");
                }
                WorldEvent::HookEnded { timed_out: true, action } => {
                    self.report_at(
                        entry.at,
                        Check::Completion,
                        "a hook timed out",
                        action.instance,
                    );
                }
                _ => {}
            }
        }
        for panic in self.stack.panics() {
            self.report(Check::NoPanic, "an invocation panicked", panic);
        }
    }

    /// `deployments` is how many were made.
    pub fn check_updates(&self, deployments: usize) {
        let started = self.world().updates().iter().filter(|r| r.change.is_some()).count();
        if started > deployments {
            self.report(Check::OneUpdate, "EKS was asked again", started.to_string());
        }
    }

    pub fn check_writers(&self, writes: &[CallRecord]) {
        let on_records = writes.iter().filter(|call| call.refusal.is_none());
        let mut changes: Vec<_> = on_records
            .filter(|call| call.subject.as_ref().is_some_and(|item| item.starts_with("open/")))
            .filter_map(|call| Some((call.served?, call)))
            .collect();
        changes.sort_by_key(|(served, _)| *served);
        let mut changes = changes.into_iter().peekable();
        let (mut holders, mut workers) = (BTreeMap::new(), BTreeSet::new());
        for call in writes.iter().filter(|call| is_outside(call)) {
            while let Some((_, change)) = changes.next_if(|(served, _)| *served <= call.at) {
                let is_put = matches!(&*change.action, "dynamodb:PutItem" | "update configmaps");
                holders.insert(&change.subject, is_put.then_some(&change.caller));
                workers.insert(&change.caller);
            }
            // `nodeevents` works on a node for a few seconds before there is a record.
            let has_no_lease = call.caller.as_ref().is_some_and(|c| c.starts_with("NodeEvents"));
            let holds = holders.values().any(|holder| *holder == Some(&call.caller));
            if workers.contains(&call.caller) && !holds && !has_no_lease {
                self.report_at(
                    call.at,
                    Check::OneWriter,
                    "a write without the lease",
                    describe(call),
                );
            }
        }
    }

    pub fn check_hosts(&self, writes: &[CallRecord]) {
        let by_command =
            |call: &&CallRecord| call.caller.as_ref().is_some_and(|it| it.starts_with(PROCESS));
        // A stack's node events go on whoever rolls the group, and they write only to Kubernetes.
        let has_events = self.scenario.plot().is_some_and(|plot| plot.has_node_events());
        let changes = writes.iter().filter(|call| {
            is_outside(call)
                && !call.action.ends_with(" leases")
                && (call.action.contains(':') || !has_events)
        });
        let changes: Vec<&CallRecord> = changes.collect();
        if let Some(turn) = changes.chunk_by(|one, next| by_command(one) == by_command(next)).nth(2)
        {
            self.report_at(turn[0].at, Check::OneHost, "two hosts took turns", describe(turn[0]));
        }
    }

    /// Once the stack has heard that its rollout has stopped, nothing more is changed.
    pub fn check_quiet_since(&self, moment: Timestamp) {
        let is_tidying = |call: &CallRecord| {
            self.scenario == Scenario::MaxUnavailable
                && call.subject.as_ref().is_some_and(|subject| subject.ends_with(" 1"))
        };
        let writes = self.world().writes();
        // Node events are answered whatever became of the stack's update.
        if self.scenario.plot().is_some_and(|plot| plot.has_node_events()) {
            return;
        }
        let later = writes.iter().find(|c| c.at > moment && is_outside(c) && !is_tidying(c));
        if let Some(call) = later {
            self.report_at(call.at, Check::QuietAfterRollback, "work went on", describe(call));
        }
    }
}

fn by_whom(cause: Option<Cause>) -> &'static str {
    match cause {
        None => "a pod was deleted",
        Some(Cause::ScaleIn) => "Auto Scaling chose a victim",
        Some(Cause::Rebalance) => "Auto Scaling evened out the zones",
        Some(Cause::Requested) => "an instance was terminated by name",
        Some(_) => "an instance was let go",
    }
}
