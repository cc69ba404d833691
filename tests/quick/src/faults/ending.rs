//! Lets a run come to rest, and checks what it left.

use super::{Check, Hosts, checker::InvariantChecker, seconds};
use jiff::Timestamp;
use noderoll_core::{Leftover, rollout::Record};
use noderoll_sim::stack::Deployment;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// Longer than Lambda's pause before it tries an event again.
const REST: Duration = seconds(150);
/// Far beyond any scenario with all its mishaps, and short of every limit in the product that
/// would end a hang with a verdict of its own.
const PATIENCE: Duration = seconds(3000);
const DAY: Duration = seconds(86_400);

/// How one host's request ended.
pub(super) struct Ending {
    /// CloudFormation's word, or the one that it would have for such an end.
    pub status: String,
    pub is_green: bool,
    pub reason: String,
    /// The rollout's own verdict came before any stop.
    pub was_signalled: bool,
}

impl Ending {
    pub fn of_deployment(deployed: Deployment) -> Self {
        let is_green = deployed.succeeded();
        // After a good signal the stack can still be cancelled, until its first link has answered.
        let was_signalled = deployed.signal.is_some_and(|it| is_green || it.status != "SUCCESS");
        Self { status: deployed.status, is_green, reason: deployed.reason, was_signalled }
    }

    pub fn of_record(record: &Record) -> Self {
        let outcome = record.outcome.as_ref().expect("a rollout that has ended");
        let is_green = outcome.is_success();
        Self {
            status: if is_green { "UPDATE_COMPLETE" } else { "UPDATE_ROLLBACK_COMPLETE" }
                .to_owned(),
            is_green,
            reason: outcome.to_string(),
            was_signalled: is_green || record.steering.is_empty(),
        }
    }
}

impl InvariantChecker {
    /// `reason` is the rollout's own, if the stack waited for it.
    pub async fn check_the_end(&self, status: &str, reason: Option<&str>, ended: Timestamp) {
        let (stack, world) = (&self.stack, self.world());
        self.come_to_rest(is_gone(status)).await;
        self.check_put_back(Check::SettingsPutBack);
        if !self.before.has_update_config(world) {
            // EKS takes no setting while it updates, and a stop does not wait for that.
            let was_told = |text: &str| {
                stack.received().iter().any(|put| put.body["Reason"].to_string().contains(text))
            };
            let outcomes = stack.closed_records().into_iter().filter_map(|record| record.outcome);
            let admitted = (outcomes
                .filter(|it| self.hosts != Hosts::Stack || was_told(&it.to_string())))
            .flat_map(|outcome| outcome.left_behind)
            .any(|left| matches!(left.what, Leftover::MaxUnavailable { .. }));
            if admitted {
                sleep(DAY + REST).await;
            }
            // Only a stack has a daily check.
            let is_unattended = is_gone(status) || self.hosts != Hosts::Stack;
            if !(admitted && (is_unattended || self.before.has_update_config(world))) {
                self.report(Check::SettingsPutBack, "maxUnavailable", "");
            }
        }
        let stopped = (status.contains("ROLLBACK") || is_gone(status)) && self.hosts != Hosts::Both;
        if stopped {
            self.check_quiet_since(ended);
        }
        let plot = self.scenario.plot();
        if let Some(plot) = &plot {
            self.check_never_worse(plot, status == "UPDATE_COMPLETE", reason);
        }
        if self.scenario.is_move() {
            self.check_way_back();
        }
        let is_whole = self.leftovers().is_empty()
            && plot.is_none_or(|plot| {
                plot.flaw.is_none() && plot.can_hold() && plot.neighbours.is_empty()
            });
        let tries_again =
            stopped && is_whole && !is_gone(status) && self.scenario.failure().is_none();
        if tries_again {
            self.deploy_again().await;
        }
        // Two upgrades take turns step by step, and each finds the other's work done.
        match self.scenario.is_upgrade() {
            true => self.check_upgrade_history(),
            false => self.check_hosts(&world.writes()),
        }
        self.check_updates(1 + usize::from(tries_again));
        self.check_writers(&world.writes());
        self.check_harm();
    }

    /// Whatever a stopped rollout left must not keep the next from finishing.
    async fn deploy_again(&self) {
        let Self { stack, scenario, .. } = self;
        self.note("STACK deploys again".to_owned());
        let again = async {
            match self.hosts {
                Hosts::Stack => Ending::of_deployment(
                    stack.deploy(scenario.properties(scenario.version())).await,
                ),
                _ => Ending::of_record(&self.operator.run().await),
            }
        };
        match self.within_patience(again).await {
            Some(ending) if ending.is_green => self.check_success(),
            other => {
                let reason = other.map(|ending| ending.reason).unwrap_or_default();
                self.report(Check::Completion, "the next deployment did not work", reason);
            }
        }
        self.come_to_rest(false).await;
        self.check_put_back(Check::SettingsPutBack);
    }

    /// Absent if `work` hangs.
    pub async fn within_patience<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        // A stack waits up to an hour for the other host, whose own work comes on top.
        let (started, patience) =
            (Instant::now(), PATIENCE * if self.hosts == Hosts::Both { 3 } else { 1 });
        let mut work = std::pin::pin!(work);
        loop {
            let left = (patience + self.operator.time_away())
                .checked_sub(started.elapsed())
                .filter(|it| !it.is_zero())?;
            if let Ok(done) = timeout(left, &mut work).await {
                return Some(done);
            }
        }
    }

    async fn come_to_rest(&self, is_gone: bool) {
        let stack = &self.stack;
        let is_busy = || {
            let at_work = stack.schedule_is_on() || !stack.running().is_empty();
            (at_work && !is_gone) || self.eks_is_replacing() || self.eks_is_upgrading()
        };
        let (give_up, mut busy_at) =
            (Instant::now() + PATIENCE + self.operator.time_away(), Instant::now());
        while busy_at.elapsed() < REST && Instant::now() < give_up {
            sleep(seconds(10)).await;
            if is_busy() {
                busy_at = Instant::now();
            }
        }
        if is_gone {
            return;
        }
        if let Some(record) = stack.open_records().first() {
            self.report(Check::Completion, "a record stays open", format!("{:?}", record.progress));
        } else if stack.schedule_is_on() {
            self.report(Check::ScheduleOff, "the schedule stays on", "");
        }
    }
}

pub(super) fn is_gone(status: &str) -> bool {
    matches!(status, "DELETE_COMPLETE" | "ROLLBACK_COMPLETE")
}
