//! Which nodes to drain next: as many as the window allows, and only where their pods have room.

use super::{
    after,
    planner::{Failure, Turn},
    retire::MOST_EDITS,
    roster::Seat,
    workloads::Need,
};
use crate::{
    code::Code,
    health::{Cure, Homeless, Outlook, Reach, Room},
    kube::Text,
    outcome::Cause,
    text::span,
    waiver::waiver,
};
use std::collections::BTreeMap;

/// Between two looks at the pods of all outdated nodes, and between two while one is in doubt.
const OUTLOOK_SECONDS: (u32, u32) = (300, 5);
/// For agents to label a new node and lift its taints, before it is judged to have no room.
const SET_UP_SECONDS: u32 = 20;
/// A node without room costs a look at every other. A turn that has other work ends its search here.
const MOST_REFUSALS: usize = 64;
/// One in so many of an ingress's pods may be on their way at once.
const INGRESS_SHARE: u32 = 4;

#[derive(Default)]
pub(super) struct Choice<'a> {
    pub seats: Vec<&'a Seat<'a>>,
    /// The nodes that were passed over for want of room.
    pub refused: Vec<(&'a Seat<'a>, Homeless)>,
}

struct Chooser<'t, 'a> {
    turn: &'t Turn<'a>,
    /// Made on first use.
    room: Option<Room<'t>>,
    /// By workload, the chosen nodes that have one of its ingress pods.
    ingresses: BTreeMap<&'a Text, u32>,
    choice: Choice<'a>,
}

impl<'a> Chooser<'_, 'a> {
    /// Says whether the seat was chosen.
    fn try_seat(&mut self, seat: &'a Seat<'a>) -> bool {
        let turn = self.turn;
        if let Some((known, health)) = seat.node.zip(turn.health()) {
            let ingresses = turn.ingresses_on(known.name());
            let is_at_limit = |workload: &&Text| {
                let leaving = turn.roster.retiring().filter(|other| {
                    other.retiring.is_some_and(|it| it.ingress.is_some())
                        && other
                            .node_name()
                            .is_some_and(|node| turn.memory.workloads.may_have_left(node, workload))
                });
                let chosen = self.ingresses.get(workload).copied().unwrap_or_default();
                leaving.count() as u32 + chosen
                    >= (health.pods.ready_pods(workload) / INGRESS_SHARE).max(1)
            };
            if ingresses.iter().any(is_at_limit) {
                return false;
            }
            let can_wait: fn(&Reach) -> bool = match turn.window() {
                window if window.surge == 0 => |_| true,
                window if window.unavailable > 0 => |reach| *reach == Reach::EveryZone,
                _ => |_| false,
            };
            let room = self.room.get_or_insert_with(|| health.room());
            if let Err(homeless) = room.vacate(&known.node.meta.name, can_wait) {
                self.choice.refused.push((seat, homeless));
                return false;
            }
            ingresses.into_iter().for_each(|it| *self.ingresses.entry(it).or_default() += 1);
        }
        self.choice.seats.push(seat);
        true
    }

    fn is_done(&self, most: usize) -> bool {
        let Choice { seats, refused } = &self.choice;
        seats.len() >= most
            || (refused.len() >= MOST_REFUSALS && !(seats.is_empty() && self.turn.is_at_rest()))
    }
}

impl<'a> Turn<'a> {
    /// The next nodes to take out of service.
    pub fn choose(&self) -> Choice<'a> {
        let mut chooser = Chooser {
            turn: self,
            room: None,
            ingresses: BTreeMap::new(),
            choice: Choice::default(),
        };
        let (roster, window, is_master) =
            (self.roster, self.window(), self.spec.control_plane.is_some());
        let open = || roster.unwanted().filter(|seat| seat.retiring.is_none());
        // These hold no capacity that we count on, so they need no place in the window.
        let is_uncounted =
            |seat: &&Seat| (seat.is_interrupted() && !is_master) || seat.member.is_warm();
        for seat in open().filter(is_uncounted) {
            if !chooser.is_done(window.width().max(1) as usize) {
                chooser.try_seat(seat);
            }
        }
        let on_trial = self.trial().is_some();
        let most = if on_trial || is_master { 1 } else { MOST_EDITS };
        let retiring = roster.units(|seat| seat.retiring.is_some());
        if (on_trial && !self.trial_needs_donor()) || (most == 1 && retiring > 0) {
            return chooser.choice;
        }

        let tolerated = if self.is_rolling_back() { self.run.shortfall } else { 0 };
        let ledger = &self.run.ledger;
        let floor =
            ledger.home.desired.saturating_sub(window.unavailable.saturating_add(tolerated));
        let mut spare = roster.available().saturating_sub(floor);
        let mut width = window.width().saturating_sub(retiring);

        // A node that does not count may still run pods, so those too go a window at a time.
        let coming =
            roster.units(Seat::is_awaited) + ledger.held.desired.saturating_sub(roster.capacity());
        let mut width_for_broken = width.saturating_sub(coming.saturating_sub(tolerated));
        let broken =
            open().filter(|it| !it.serves() && !is_uncounted(it) && !self.may_yet_join(it));
        let donor_is_affordable = on_trial && open().any(|s| s.serves() && s.units() <= spare);
        for seat in broken.filter(|_| !donor_is_affordable || is_master) {
            if seat.units() <= width_for_broken && !chooser.is_done(most) && chooser.try_seat(seat)
            {
                width_for_broken -= seat.units();
                width -= seat.units();
            }
        }
        if spare.min(width) > 0 {
            let mut queue = self.queue_by_zone();
            while let Some(seat) = queue.pop(spare.min(width)).filter(|_| !chooser.is_done(most)) {
                if chooser.try_seat(seat) {
                    spare -= seat.units();
                    width -= seat.units();
                }
            }
        }
        chooser.choice
    }

    /// The nodes with pods that only an autoscaler could find a place for.
    pub fn is_in_doubt(&self, seat: &Seat) -> bool {
        let outlook = self.memory.outlook.as_ref().zip(seat.node_name());
        outlook.is_some_and(|((_, outlook), node)| outlook.in_doubt.contains(node))
    }

    pub fn has_doubts(&self) -> bool {
        self.memory.outlook.as_ref().is_some_and(|(_, outlook)| !outlook.in_doubt.is_empty())
    }

    /// An instance is on its way.
    pub fn is_growing(&self) -> bool {
        self.is_short() || self.roster.awaited().next().is_some()
    }

    /// Neither a new node nor the end of a drained one is about to make room.
    fn is_at_rest(&self) -> bool {
        let is_spent_donor = |seat: &Seat| {
            self.is_kept_for_trial(seat) && self.memory.emptied.contains_key(seat.id())
        };
        let is_kept = |seat: &Seat| {
            let mut shortfalls =
                seat.node_name().into_iter().flat_map(|node| self.shortfalls_of(node));
            shortfalls
                .any(|it| self.cures.contains_key(&it.workload) && self.need_of(it) == Need::Itself)
        };
        !self.is_growing()
            && self.roster.retiring().all(|seat| is_kept(seat) || is_spent_donor(seat))
    }

    fn is_autoscaled(&self) -> bool {
        self.view.group.is_autoscaled()
            || self.spec.drain.waivers.covers(Code::NoRoom, &self.spec.subject())
            || self.health().is_some_and(|health| health.has_autoscaler())
    }

    /// What the new nodes say about the pods of all the outdated ones, if it is bad.
    pub fn look_ahead(&mut self) -> Option<Failure> {
        let is_judged =
            self.run.is_forward() && self.roster.unwanted().next().is_some() && self.has_new_node();
        let Some(health) = self.health().filter(|_| is_judged) else {
            self.memory.outlook = None;
            return None;
        };
        let is_current = self.memory.outlook.as_ref().is_some_and(|(at, outlook)| {
            let is_clear = outlook.in_doubt.is_empty() && self.verdict_of(outlook).is_none();
            // What nodes were new before the canary came may differ from it.
            let has_seen_canary = self.trial().is_none() || *at >= self.memory.last_arrival;
            has_seen_canary
                && self.now
                    < after(*at, if is_clear { OUTLOOK_SECONDS.0 } else { OUTLOOK_SECONDS.1 })
        });
        if !is_current {
            let size = self.run.ledger.home.desired.max(self.run.total);
            let to_come = size.saturating_sub(self.roster.units(|it| !it.unwanted && it.serves()));
            let mut outlook = health.outlook(to_come, self.is_autoscaled());
            outlook.is_too_small &= self.run.window.node == 1;
            self.memory.outlook = Some((self.now, outlook));
        }
        self.verdict_of(&self.memory.outlook.as_ref()?.1).map(Failure::Gate)
    }

    fn verdict_of(&self, outlook: &Outlook) -> Option<Cause> {
        let subject = self.spec.subject();
        let is_waived = self.spec.drain.waivers.covers(Code::CanaryUnproven, &subject);
        if let Some(homeless) = &outlook.stranded {
            Some(self.homeless_cause(homeless))
        } else if outlook.is_too_small {
            let message = format!(
                "The new nodes are smaller, and {} of them cannot hold the pods. Raise the desired \
                 capacity, or if an autoscaler will, waive {}.",
                self.run.ledger.home.desired,
                waiver(Code::NoRoom, &subject)
            );
            Some(Cause::new(Code::NoRoom, message))
        } else {
            let Homeless { workload, objection, .. } =
                outlook.unused.as_ref().filter(|_| !is_waived)?;
            let message = format!(
                "No pod of the old nodes can run on a new one, so nothing would prove it: for \
                 {workload}, it {}. If that is intended, waive {}.",
                objection.as_ref()?,
                waiver(Code::CanaryUnproven, &subject)
            );
            Some(Cause::new(Code::CanaryUnproven, message).about([workload]))
        }
    }

    fn homeless_cause(&self, homeless: &Homeless) -> Cause {
        let Homeless { workload, node, objection, .. } = homeless;
        let (code, fix) = match objection {
            Some(_) => {
                let waiver = waiver(Code::PodPinned, workload);
                (
                    Code::PodPinned,
                    format!("Check {}, or give the pod up: waive {waiver}.", self.run.goal),
                )
            }
            None => {
                let waiver = waiver(Code::NoRoom, &self.spec.subject());
                (
                    Code::NoRoom,
                    format!("Add a node that suits it, or if an autoscaler will, waive {waiver}."),
                )
            }
        };
        Cause::new(code, format!("{homeless}. {fix}"))
            .about([workload.to_string(), format!("Node/{node}")])
    }

    /// When no drain can start or end for want of room: adds a node, or lets an autoscaler try.
    /// Gives the failure that this is if neither helps.
    pub fn make_room(&mut self, choice: &mut Choice<'a>) -> Option<Failure> {
        if !choice.seats.is_empty() || (self.cures.is_empty() && choice.refused.is_empty()) {
            return None;
        }
        let stuck = self.cures.values().filter_map(|cure| match cure {
            Cure::NewNode(reach) => Some(reach),
            Cure::Removal => None,
        });
        let reaches = stuck.chain(choice.refused.iter().filter_map(|(_, it)| it.reach.as_ref()));
        let zones = self.view.group.zones.len() as u32;
        let spread = self.spread(|_| true);
        // How many more nodes are needed, and how many may be extra at once.
        let growth = reaches
            .map(|reach| match reach {
                Reach::EveryZone => (1, 0),
                Reach::Zones(names) => (spread.launches_to_reach(names), 2 * zones),
            })
            .min();

        if (growth.is_none() && choice.refused.is_empty()) || !self.is_at_rest() {
            return None;
        }
        let set_up = after(self.memory.last_arrival, SET_UP_SECONDS);
        if self.now < set_up {
            self.plan.by(set_up, self.now);
            return None;
        }
        let (window, ledger) = (self.run.window, &self.run.ledger);
        let wanted = growth.and_then(|(more, extra)| {
            let most = ledger.home.desired + (window.surge + window.node).max(extra * window.node);
            Some(ledger.held.desired + more * window.node).filter(|wanted| *wanted <= most)
        });
        if let Some(wanted) =
            wanted.filter(|_| window.surge > 0 && self.spec.control_plane.is_none())
        {
            self.run.last_progress = self.now;
            self.raise_to(wanted);
            return None;
        }
        // The node is kept until the pod is seen ready, so trying costs only that pod's wait.
        let is_idle = self.roster.retiring().next().is_none() && self.shortfalls.is_empty();
        let may_try = |(seat, it): &&(&Seat, Homeless)| match it.objection {
            None => self.is_autoscaled(),
            Some(_) => self.is_in_doubt(seat),
        };
        if let Some((seat, _)) = choice.refused.iter().find(may_try) {
            choice.seats.extend(is_idle.then_some(*seat));
            return None;
        }
        let (_, homeless) = choice.refused.first()?;
        let cause = self.homeless_cause(homeless);
        let blames_image = homeless.objection.is_some() && self.run.is_forward();
        Some(if blames_image { Failure::Gate } else { Failure::Halt }(cause))
    }

    /// Labels come late, taints are lifted and Jobs end, so a lack of room gets its time to pass.
    pub fn bear_with(&mut self, failure: Option<Failure>) -> Result<(), Failure> {
        let Some(mut failure) = failure else {
            self.run.homeless_since = None;
            return Ok(());
        };
        let limit = self.spec.settings.pod_ready_seconds;
        let due = after(*self.run.homeless_since.get_or_insert(self.now), limit);
        let cause = failure.cause_mut();
        if self.now >= due {
            *cause = cause.clone().between(&format!("After {}:", span(limit.into())), "");
            return Err(failure);
        }
        self.plan.blocked(|| cause.message.clone());
        self.plan.by(due.min(after(self.now, OUTLOOK_SECONDS.1)), self.now);
        Ok(())
    }
}
