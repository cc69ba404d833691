//! What must hold in a drawn cluster: the rollout leaves it no worse, and does not shirk.

use super::{Check, Hosts, Neighbour, Plot, checker::InvariantChecker, scenario::WORKERS, seconds};
use jiff::Timestamp;
use noderoll_core::{
    Code, Leftover,
    kube::{Kind, Workload},
};
use noderoll_ports::cluster::Query;
use noderoll_sim::world::{Cause, Flaw, WorldEvent};
use std::{collections::BTreeMap, ops::RangeBounds};

impl InvariantChecker {
    /// Each workload that we moved, and that has fewer ready pods than it had and still wants.
    pub fn short_workloads(&self, is_at_rest: bool) -> Vec<String> {
        let (world, acts) = (self.world(), self.acts());
        let replicas = [Kind::Deployment, Kind::StatefulSet]
            .map(|kind| world.objects::<Workload>(&Query::all(kind)));
        let replicas: BTreeMap<_, _> =
            replicas.iter().flatten().map(|it| (it.reference(), it.replicas)).collect();
        let is_spoilt = acts
            .iter()
            .any(|(_, act)| matches!(act, Neighbour::Deploy { works } if !(*works && is_at_rest)));
        // A scale-up after a scale-down is the workload's own affair.
        let least_asked = acts
            .iter()
            .filter_map(|(_, act)| if let Neighbour::Scale(to) = act { Some(*to) } else { None })
            .min();
        let workloads = world.account().workloads.into_iter().filter(|it| it.moves > 0);
        let short = workloads.filter_map(|it| {
            let mut owed = *self.before.ready.get(&it.workload)?.min(replicas.get(&it.workload)?);
            if it.workload.ends_with("/web") {
                owed = if is_spoilt { 0 } else { owed.min(least_asked.unwrap_or(owed)) };
            }
            (it.ready < owed).then(|| format!("{} has {} of {owed}", it.workload, it.ready))
        });
        short.collect()
    }

    /// Whether others have changed the cluster within that time.
    fn has_news(&self, time: impl RangeBounds<Timestamp>) -> bool {
        let is_theirs = |what: &WorldEvent| match what {
            WorldEvent::Stopped { instance } | WorldEvent::Leaving { instance, .. } => {
                self.world().machine(instance).is_some_and(|it| it.cause == Some(Cause::Spot))
            }
            what => matches!(what, WorldEvent::Autoscaled { .. }),
        };
        self.acts().iter().any(|(at, _)| time.contains(at))
            || self.world().timeline().iter().any(|it| time.contains(&it.at) && is_theirs(&it.what))
    }

    /// Our last change to the group or the cluster, less what a watch or a read may lag.
    fn last_look(&self) -> Timestamp {
        let writes = self.world().writes();
        let mut changes = writes
            .iter()
            .filter(|it| it.action.starts_with("autoscaling:") || it.action.starts_with("patch "));
        changes.next_back().map_or(self.world().started(), |call| call.at) - seconds(20)
    }

    /// Whether the zones that AZRebalance evened out at `moment` were as we left them.
    pub fn did_unbalance(&self, moment: Timestamp) -> bool {
        let writes = self.world().writes();
        let resumed = writes
            .iter()
            .rfind(|it| it.at < moment && &*it.action == "autoscaling:ResumeProcesses");
        resumed.is_some_and(|call| !self.has_news(call.at - seconds(20)..moment))
    }

    /// Until we have resized the group, Auto Scaling does what it would have done without us.
    pub fn has_surged_by(&self, moment: Timestamp) -> bool {
        self.world().writes().iter().any(|call| {
            call.at < moment && call.subject.as_ref().is_some_and(|it| it.contains("desired Some"))
        })
    }

    /// Some rollout has reported that it left workloads short.
    pub fn has_left_workloads_short(&self) -> bool {
        let records = self.records().into_iter();
        let mut left = records.filter_map(|it| it.outcome).flat_map(|it| it.left_behind);
        left.any(|it| matches!(it.what, Leftover::ShortWorkloads { .. }))
    }

    pub fn check_whole(&self, plot: &Plot) {
        let is_inherited = self.hosts == Hosts::Both && self.has_left_workloads_short();
        let is_theirs = plot.has_node_events() || self.was_rebalanced_by_itself();
        if !self.has_news(self.last_look()..) && !is_theirs && !is_inherited {
            for detail in self.short_workloads(false) {
                self.report(Check::GreenMeansWhole, "a moved workload is short", detail);
            }
        }
    }

    /// `reason` is the stack's, if the rollout gave one. It is called once all has come to rest.
    pub fn check_never_worse(&self, plot: &Plot, is_green: bool, reason: Option<&str>) {
        let world = self.world();
        let has_act = |of: fn(&Neighbour) -> bool| self.acts().iter().any(|(_, act)| of(act));
        let was_rebalanced = match self.scenario.is_move() {
            true => self.was_rebalanced_by_itself(),
            false => (world.account().terminations.iter())
                .any(|end| end.cause == Cause::Rebalance && !self.has_surged_by(end.at)),
        };
        let lost_capacity = was_rebalanced
            || (!is_green && self.may_lose_pods_to_the_destination())
            || has_act(|act| matches!(act, Neighbour::SpotLoss(_) | Neighbour::Schedule(..0)));
        let has_surge = plot.surge != Some(0);
        // The scheduler gives the room that a drain frees to whichever pod has waited longest.
        let has_grown =
            has_act(|act| matches!(act, Neighbour::Scale(_) | Neighbour::Deploy { .. }));
        let is_overfull = (self.before.is_overfull && !is_green) || (has_grown && !plot.can_hold());
        if (is_green || has_surge) && !lost_capacity && !is_overfull {
            let check = if is_green { Check::GreenMeansWhole } else { Check::FailureCostsNothing };
            for detail in self.short_workloads(true) {
                self.report(check, "a workload stays short", detail);
            }
        }

        let is_useless = plot.flaw.is_some_and(|flaw| !matches!(flaw, Flaw::LessRoom(_)));
        if is_useless && has_surge && plot.others == 0 && self.acts().is_empty() {
            let ends =
                world.account().terminations.into_iter().filter(|it| it.cause == Cause::Requested);
            let old = |id: &str| {
                self.before.group.iter().flat_map(|it| &it.members).any(|it| it.id == id)
            };
            for end in ends.filter(|end| old(&end.instance)) {
                self.report_at(
                    end.at,
                    Check::FailureCostsNothing,
                    "an old node was lost",
                    end.instance,
                );
            }
        }

        if let Some(reason) = reason
            .filter(|_| !is_green && plot.flaw.is_none() && plot.can_hold() && !lost_capacity)
            .filter(|it| !self.has_inherited_a_broken_pod(it))
        {
            self.report(Check::GoodVersionSucceeds, "a good version failed", reason);
        }
    }

    /// The least and the most that the desired capacity may be when we have finished.
    pub fn right_sizes(&self, first: u32) -> (u32, u32) {
        let (mut least, mut most, mut slack) = (first, first, 0);
        for (_, act) in self.acts() {
            match act {
                Neighbour::Policy(change) => {
                    least = least.saturating_add_signed(change.min(0));
                    most = most.saturating_add_signed(change.max(0));
                    // With no activity to name the policy, it looks like a person who set a size.
                    let mut causes =
                        self.world().activities(WORKERS).into_iter().map(|it| it.cause);
                    slack += u32::from(!causes.any(|cause| cause.contains("triggered policy")));
                }
                Neighbour::Schedule(change) => {
                    let size = first.saturating_add_signed(change);
                    (least, most) = (least.min(size), most.max(size));
                }
                _ => continue,
            }
            slack += 1;
        }
        let (mut peak, mut resizes) = (first, 0);
        for entry in self.world().timeline() {
            match entry.what {
                WorldEvent::Autoscaled { change, .. } => {
                    least = least.saturating_add_signed(change.min(0));
                    resizes += u32::from(change > 0);
                }
                WorldEvent::Resized { group, sizes } if group == WORKERS => {
                    peak = peak.max(sizes.desired)
                }
                _ => {}
            }
        }
        // A rollout that takes over from a lost one does not know what others did in between.
        let mut outcomes = self.stack.closed_records().into_iter().filter_map(|it| it.outcome);
        slack += u32::from(outcomes.any(|it| it.cause.code == Code::Superseded));
        // Nobody can tell what an autoscaler's stale write, or two changes at once, meant.
        (least, if resizes > 0 || slack > 1 { peak } else { most })
    }
}
