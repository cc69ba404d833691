//! Waiting until every group is free, and noting how each stands before the first change.

use super::{
    assess::{obstacle, window},
    bounds::Bounds,
    route::Route,
    sides::Reading,
    state::{Growth, Hold, MoveStage, Run},
};
use crate::{
    Cause, Code,
    fleet::{Member, ScalingGroup},
    roll::{
        begin::{NotBegun, when_free},
        group::Group,
        readiness::NodeRules,
        undo::Protection,
    },
};
use jiff::Timestamp;

pub(super) fn begin(
    route: &Route,
    groups: &[Group],
    readings: &[Reading],
) -> Result<Run, NotBegun> {
    let (last, now) = (route.sources.len(), groups[0].now());
    let (mut rules, mut total) = (NodeRules { resumed: now, ..NodeRules::default() }, 0);
    for (side, (name, group)) in route.groups().zip(groups).enumerate() {
        let cache = when_free(group).map_err(NotBegun::Waiting)?;
        if readings[side].is_updating {
            let message = format!("EKS is updating {name}.");
            return Err(NotBegun::Waiting(Cause::new(Code::GroupBusy, message)));
        }
        // Hours may have passed since the plan was made.
        if let Some(finding) = obstacle(name, &group.seen.group, side == last) {
            return Err(NotBegun::Refused((&finding).into()));
        }
        let old = Vec::from_iter(members(&group.seen.group).filter(|_| side < last));
        total += old.len() as u32;
        rules.learn(&old, cache, group.seen);
    }
    let destination = &readings[last];
    let inherited = destination.inherited.as_ref().and_then(|it| it.growth.clone());
    let growth = inherited.unwrap_or_else(|| Growth {
        kept: members(&destination.seen.group).map(|it| it.id.clone()).collect(),
        size: destination.seen.group.sizes.desired,
        planned: None,
    });
    let earlier = readings.iter().filter_map(|it| Some(it.inherited.as_ref()?.began));
    Ok(Run {
        began: earlier.fold(now, Timestamp::min),
        stage: MoveStage::Canary,
        holds: readings.iter().enumerate().map(|(side, it)| hold(it, side == last)).collect(),
        is_protected: false,
        growth,
        window: window(&destination.spec, total, destination.seen.group.zones.len()),
        total,
        rules,
        joins: Default::default(),
        baking_since: None,
        short_since: Default::default(),
        unplaceable_since: None,
        last_termination: Timestamp::UNIX_EPOCH,
        last_progress: now,
        denied_since: Default::default(),
    })
}

fn members(group: &ScalingGroup) -> impl Iterator<Item = &Member> {
    group.members.iter().filter(|member| member.holds_capacity())
}

fn hold(Reading { seen, inherited, .. }: &Reading, is_destination: bool) -> Hold {
    let group = &seen.group;
    if let Some(earlier) = inherited {
        let mut hold = Hold { is_emptied: false, excess: None, ..earlier.hold.clone() };
        if is_destination && earlier.growth.is_none() {
            // It was a source then, so none of its capacity is that move's doing.
            (hold.bounds.original.desired, hold.bounds.raised) = (group.sizes.desired, 0);
        }
        return hold;
    }
    let theirs = group.members.iter().filter(|it| it.protected && !group.protects_new);
    let protection = Protection {
        of_launches: !group.protects_new,
        exceptions: theirs.map(|it| it.id.clone()).collect(),
    };
    Hold {
        bounds: Bounds::new(group.sizes),
        protection,
        protected: Timestamp::UNIX_EPOCH,
        is_emptied: false,
        excess: None,
    }
}
