//! Checks that need the world as it is at one moment: at a verdict, and as a drain begins.

use super::{
    Case, Check, Hosts, Neighbour, Scenario, Violation, has_code,
    leftovers::{Before, SIZES},
    operator::Operator,
};
use jiff::Timestamp;
use noderoll_core::{Code, fleet::UpdateStatus, rollout::Record};
use noderoll_ports::Clock;
use noderoll_sim::{
    stack::{Received, Stack},
    world::{Machine, World, WorldEvent},
};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub(super) struct InvariantChecker {
    pub stack: Stack,
    pub scenario: Scenario,
    pub hosts: Hosts,
    pub operator: Operator,
    pub before: Before,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    violations: Vec<Violation>,
    notes: Vec<(Timestamp, String)>,
    acts: Vec<(Timestamp, Neighbour)>,
}

impl InvariantChecker {
    pub fn start(stack: &Stack, &Case { scenario, hosts, seed, .. }: &Case) -> Self {
        let before = Before::of(stack.world(), scenario);
        let operator = Operator::new(stack, scenario, seed);
        let checker =
            Self { stack: stack.clone(), scenario, hosts, operator, before, seen: Arc::default() };
        tokio::spawn(checker.clone().watch_verdicts(stack.received().len()));
        tokio::spawn(checker.clone().watch_drains());
        tokio::spawn(checker.clone().watch_move());
        tokio::spawn(checker.clone().watch_skew());
        checker
    }

    pub fn world(&self) -> &World {
        self.stack.world()
    }

    /// The open ones, then the closed ones.
    pub fn records(&self) -> Vec<Record> {
        self.stack.open_records().into_iter().chain(self.stack.closed_records()).collect()
    }

    pub fn report(&self, check: Check, kind: &'static str, detail: impl Into<String>) {
        self.report_at(self.world().now(), check, kind, detail);
    }

    pub fn report_at(
        &self,
        at: Timestamp,
        check: Check,
        kind: &'static str,
        detail: impl Into<String>,
    ) {
        let violation = Violation { at, check, kind, detail: detail.into() };
        self.seen.lock().unwrap().violations.push(violation);
    }

    /// For the story.
    pub fn note(&self, text: String) {
        self.seen.lock().unwrap().notes.push((self.world().now(), text));
    }

    pub fn note_act(&self, act: Neighbour) {
        self.seen.lock().unwrap().acts.push((self.world().now(), act));
    }

    /// What the neighbours have done so far.
    pub fn acts(&self) -> Vec<(Timestamp, Neighbour)> {
        self.seen.lock().unwrap().acts.clone()
    }

    pub fn take(&self) -> (Vec<Violation>, Vec<(Timestamp, String)>) {
        let Seen { violations, notes, .. } = std::mem::take(&mut *self.seen.lock().unwrap());
        (violations, notes)
    }

    /// Whether it ends the deployment's wait. Request 0 made the stack, and request 1 is ours.
    fn is_verdict(&self, put: &Received) -> bool {
        match self.scenario {
            Scenario::LateAnswer => put.url.contains("/answer/1?"),
            // With no version to pick another WaitCondition, the chain waits for a move.
            it if it == Scenario::ChainedWait || it.is_move() => {
                put.body["LogicalResourceId"] != "EKSNodeUpdateFunction"
                    && put.body["Data"]["UpdateID"].is_string()
            }
            _ => put.url.contains("/handle2/"),
        }
    }

    async fn watch_verdicts(self, first: usize) {
        let mut verdicts: Vec<Received> = Vec::new();
        for index in first.. {
            let put = self.stack.arrival(index).await;
            let reason = put.body["Reason"].as_str().unwrap_or_default();
            if has_code(reason, Code::Crashed) {
                self.report(Check::NoPanic, "a handler panicked", reason);
            }
            if !self.is_verdict(&put) {
                continue;
            }
            match verdicts.iter().find(|earlier| earlier.url == put.url) {
                Some(earlier) if earlier.body["Status"] == put.body["Status"] => {}
                Some(_) => self.report(Check::OneVerdict, "two verdicts differ", reason),
                // The stack gave up before any verdict came, so this one is for nobody.
                None if put.stack_status != "UPDATE_IN_PROGRESS" && put.url.contains("answer") => {}
                None => {
                    if put.body["Status"] == "SUCCESS" {
                        self.check_success();
                    }
                    // The other host may be at work.
                    if self.hosts == Hosts::Stack {
                        self.check_put_back(Check::CleanBeforeVerdict);
                    }
                    verdicts.push(put);
                }
            }
        }
    }

    pub fn check_success(&self) {
        let (world, target) = (self.world(), self.scenario.version());
        if self.scenario.failure().is_some() {
            self.report(Check::NoFalseSuccess, "a rollout that cannot work is green", "");
        }
        for group in self.scenario.groups() {
            let versions = world.versions(group);
            if versions.iter().any(|version| *version != target) {
                self.report(Check::NoFalseSuccess, "an old node runs", format!("{versions:?}"));
            }
        }
        if self.scenario.is_move() {
            self.check_moved();
        } else if self.scenario.is_upgrade() {
            self.check_upgraded();
        }
        if let Some(plot) = self.scenario.plot() {
            self.check_whole(&plot);
        }
        if let Some(group) = &self.before.group
            && self.is_alone()
            && self.serving(&group.name) < group.sizes.desired as usize
        {
            self.report(Check::NoFalseSuccess, "too few nodes are ready", &group.name);
        }
        if self.eks_is_replacing() {
            self.report(Check::NoFalseSuccess, "EKS is still updating", "");
        }
    }

    /// Nobody else has changed the group or its workloads.
    pub fn is_alone(&self) -> bool {
        self.acts().is_empty() && !self.scenario.plot().is_some_and(|plot| plot.has_autoscaler)
    }

    pub fn check_put_back(&self, check: Check) {
        for (kind, object) in self.leftovers() {
            self.report(if kind == SIZES { Check::SizeEndsRight } else { check }, kind, object);
        }
    }

    pub fn eks_is_replacing(&self) -> bool {
        let updates = self.world().updates();
        updates.iter().any(|r| r.change.is_some() && r.update.status == UpdateStatus::InProgress)
    }

    pub fn serving(&self, group: &str) -> usize {
        let serves = |machine: &&Machine| {
            let node = self.world().node(&machine.node_name);
            node.is_some_and(|node| node.ready && !node.unschedulable)
        };
        self.world().running(group).iter().filter(serves).count()
    }

    async fn watch_drains(self) {
        let (Some((name, floor)), Some(before)) = (self.scenario.own_group(), &self.before.group)
        else {
            return;
        };
        let mut entries = self.world().subscribe();
        while let Some(entry) = entries.recv().await {
            let WorldEvent::Cordoned { instance } = entry.what else { continue };
            if !self.world().running(name).iter().any(|machine| machine.id == instance) {
                continue;
            }
            let (serving, desired) = (self.serving(name), self.world().group(name).sizes.desired);
            let floor = self
                .scenario
                .plot()
                .map_or(floor, |plot| (plot.nodes - u32::from(plot.surge == Some(0))) as usize);
            if self.is_alone() && (serving < floor || desired < before.sizes.desired) {
                let detail = format!("{instance}: {serving} serving, desired capacity {desired}");
                self.report(Check::CapacityBeforeDrain, "a drain began while short", detail);
            }
        }
    }
}
