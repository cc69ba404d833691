//! What the checks mean for a move: the old nodes stay until the workloads are proven elsewhere,
//! and an undo leaves both groups as they were.

use super::{
    Check, Neighbour,
    checker::InvariantChecker,
    leftovers::SIZES,
    scenario::{FRESH, WORKERS},
};
use jiff::Timestamp;
use noderoll_core::{Code, Leftover, Status, fleet::Sizes};
use noderoll_sim::world::{CallRecord, Cause, Flaw, WorldEvent};

fn is_unprotection(call: &CallRecord) -> bool {
    call.subject.as_ref().is_some_and(|it| it.contains(" false for "))
}

impl InvariantChecker {
    /// Some rollout has taken the source's desired size to zero.
    fn has_emptied_the_source(&self) -> bool {
        let source = &self.before.moved[0].name;
        self.world().timeline().iter().any(|it| match &it.what {
            WorldEvent::Resized { group, sizes } => group == source && sizes.desired == 0,
            _ => false,
        })
    }

    pub fn check_moved(&self) {
        let (world, source) = (self.world(), &self.before.moved[0]);
        let is_old = |id: &str| source.members.iter().any(|it| it.id == id);
        for machine in
            world.running(WORKERS).into_iter().filter(|it| is_old(&it.id) || self.is_alone())
        {
            self.report(Check::NoFalseSuccess, "an old node runs", machine.id);
        }
        if self.scenario.plot().is_none() {
            for detail in self.short_workloads(false) {
                self.report(Check::GreenMeansWhole, "a moved workload is short", detail);
            }
        }
    }

    pub async fn watch_move(self) {
        let Some(source) = self.before.moved.first() else { return };
        let mut entries = self.world().subscribe();
        while let Some(entry) = entries.recv().await {
            let is_old = |id: &str| source.members.iter().any(|it| it.id == id);
            // EKS and node events cordon an instance that AZRebalance takes.
            let is_ours = |id: &str| self.world().machine(id).is_some_and(|it| it.cause.is_none());
            if let WorldEvent::Cordoned { instance } = &entry.what
                && is_old(instance)
                && is_ours(instance)
                && self.is_alone()
                && self.serving(FRESH) == 0
            {
                self.report(Check::CapacityBeforeDrain, "a drain began with nowhere to go", "");
            }
        }
    }

    /// Whether a scale-in or a rebalancing at `moment` is the move's to answer for.
    pub fn did_move_cause(&self, cause: Cause, moment: Timestamp) -> bool {
        let writes = self.world().writes();
        let has_begun = writes.iter().any(|it| it.at < moment && it.action.starts_with("patch "));
        // Once we have begun to let go, a group's owners may shrink it as they please.
        let has_let_go = writes.iter().any(|it| it.at < moment && is_unprotection(it));
        let shrinks =
            |act: &Neighbour| matches!(act, Neighbour::Schedule(_) | Neighbour::Policy(..0));
        // What others launch is protected only once a worker has seen it.
        let have_launched = self.world().timeline().iter().any(|it| {
            it.at < moment && matches!(it.what, WorldEvent::Autoscaled { change: 1.., .. })
        });
        self.has_lost_a_held_node(cause, moment)
            || has_begun
                && match cause {
                    Cause::Rebalance => {
                        self.is_alone() && self.scenario.plot().is_none_or(|plot| plot.is_even())
                    }
                    _ => {
                        !((has_let_go || have_launched)
                            && self.acts().iter().any(|(_, act)| shrinks(act)))
                    }
                }
    }

    /// An instance from before the move, which began to leave or stopped at `moment`, was taken
    /// while the move was holding its group. Nothing that others do excuses that.
    fn has_lost_a_held_node(&self, cause: Cause, moment: Timestamp) -> bool {
        let (world, writes) = (self.world(), self.world().writes());
        let is_held = |at: Timestamp| {
            let earlier = || writes.iter().filter(|it| it.at < at);
            earlier().any(|it| it.action.starts_with("patch ")) && !earlier().any(is_unprotection)
        };
        let is_old =
            |id: &str| self.before.moved.iter().flat_map(|it| &it.members).any(|it| it.id == id);
        world.timeline().iter().any(|entry| match &entry.what {
            WorldEvent::Leaving { instance, cause: why } if *why == cause => {
                let stopped = world.machine(instance).and_then(|it| it.stopped);
                (entry.at == moment || stopped == Some(moment))
                    && is_old(instance)
                    && is_held(entry.at)
            }
            _ => false,
        })
    }

    /// The destination's own nodes break pods, and stay. A pod that others make or evict after
    /// the undo, or whose eviction a stalled worker sends late, may land there. So may one that
    /// has to spread to their zone.
    pub fn may_lose_pods_to_the_destination(&self) -> bool {
        let writes = self.world().writes();
        let let_go = writes.iter().find(|it| is_unprotection(it)).map(|it| it.at);
        let is_late = |call: &CallRecord| {
            call.action.contains("eviction") && let_go.is_some() && call.served > let_go
        };
        let makes_pods =
            |(_, act): &(_, _)| matches!(act, Neighbour::Deploy { .. } | Neighbour::Scale(_));
        let plot = self.scenario.plot();
        plot.as_ref().map_or(self.scenario.failure().is_some(), |plot| plot.flaw.is_some())
            && (self.before.moved.get(1).is_some_and(|it| !it.members.is_empty())
                || self.acts().iter().any(|(_, act)| matches!(act, Neighbour::Policy(1..))))
            && (plot.is_some_and(|plot| plot.has_node_events() || plot.spread_replicas > 0)
                || self.acts().iter().any(makes_pods)
                || writes.iter().any(is_late))
    }

    /// A move that takes over from a lost one cannot know that a moved pod was broken before.
    pub fn has_inherited_a_broken_pod(&self, reason: &str) -> bool {
        self.scenario.is_move() && self.records().len() > 1 && reason.contains("default/broken")
    }

    /// AZRebalance has taken a node of a group that was uneven before the move.
    pub fn was_rebalanced_by_itself(&self) -> bool {
        self.scenario.is_move()
            && self.world().timeline().iter().any(|it| {
                matches!(it.what, WorldEvent::Leaving { cause: Cause::Rebalance, .. })
                    && !self.did_move_cause(Cause::Rebalance, it.at)
            })
    }

    pub fn in_moved_groups(&self, left: &mut Vec<(&str, String)>) {
        let (world, is_emptied) =
            (self.world(), !self.before.moved.is_empty() && self.has_emptied_the_source());
        for (before, is_source) in self.before.moved.iter().zip([true, false]) {
            let (group, first) = (world.group(&before.name), before.sizes);
            let Sizes { min, max, desired } = group.sizes;
            let may_be_larger = !self.is_alone()
                || self.admits(|it| matches!(it, Leftover::DesiredCapacity { .. }));
            let is_right = match (is_source, is_emptied) {
                (true, true) => (min, max) == (0, first.max) && (desired == 0 || !self.is_alone()),
                (false, true) => {
                    (min, max) == (first.min, first.max)
                        && (desired <= self.before.moved[0].sizes.desired.max(first.desired)
                            || self.may_need_more())
                }
                (_, false) => {
                    (min, max) == (first.min, first.max)
                        && (desired == first.desired
                            || (may_be_larger && (desired > first.desired || !self.is_alone())))
                }
            };
            if !is_right {
                left.push((SIZES, format!("{} {:?}, from {first:?}", group.name, group.sizes)));
            }
            let may_stay = self.admits(|it| matches!(it, Leftover::ScaleInProtection { .. }))
                && may_be_larger
                && !is_source;
            let mut staying = group.members.iter().filter(|member| !member.is_leaving());
            if !may_stay && staying.any(|it| it.protected != before.protects_new) {
                left.push(("scale-in protection", group.name.clone()));
            }
            self.on_nodes(&group, left);
        }
    }

    /// One new node for each old one may not be enough, or an earlier move has left a group larger.
    fn may_need_more(&self) -> bool {
        let mut left =
            self.records().into_iter().filter_map(|it| it.outcome).flat_map(|it| it.left_behind);
        left.any(|it| matches!(it.what, Leftover::DesiredCapacity { .. }))
            || self
                .scenario
                .plot()
                .is_some_and(|plot| !self.is_alone() || plot.flaw.is_some() || plot.may_fit_badly())
    }

    /// Called once all has come to rest.
    pub fn check_way_back(&self) {
        let (world, [source, destination]) = (self.world(), &self.before.moved[..]) else { return };
        let is_emptied = self.has_emptied_the_source();
        let outcomes = Vec::from_iter(self.records().into_iter().filter_map(|it| it.outcome));
        let is_useless = self.scenario.failure().is_some()
            || self
                .scenario
                .plot()
                .is_some_and(|plot| plot.flaw == Some(Flaw::BreaksPods) && plot.others == 0);
        if is_emptied && is_useless {
            self.report(
                Check::FailureCostsNothing,
                "the source went for nodes that do not work",
                "",
            );
        }
        let kept = destination.members.iter().chain(source.members.iter().filter(|_| !is_emptied));
        let kept = Vec::from_iter(kept.map(|it| &it.id));
        for end in
            world.account().terminations.into_iter().filter(|end| kept.contains(&&end.instance))
        {
            if end.cause == Cause::Requested
                || (end.cause == Cause::ScaleIn && self.did_move_cause(end.cause, end.at))
            {
                self.report_at(
                    end.at,
                    Check::FailureCostsNothing,
                    "a node from before was lost",
                    end.instance,
                );
            }
        }
        let is_undone = outcomes
            .iter()
            .any(|it| it.status == Status::RolledBack || it.cause.code == Code::Aborted);
        if is_undone
            && !is_emptied
            && self.scenario.plot().is_none()
            && !self.may_lose_pods_to_the_destination()
        {
            let pods = world.running(FRESH).into_iter().flat_map(|it| world.pods_on(&it.node_name));
            for pod in pods.filter(|pod| !pod.is_daemon()) {
                self.report(Check::FailureCostsNothing, "a pod was not returned", pod.reference());
            }
            for detail in self.short_workloads(true) {
                self.report(Check::FailureCostsNothing, "a workload stays short", detail);
            }
        }
    }
}
