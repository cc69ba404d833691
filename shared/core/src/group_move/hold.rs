//! Keeping others from taking the groups' nodes: scale-in protection, bounds and marks.
//!
//! Unlike a roll, a move leaves a group's setting for new launches alone, and protects each
//! instance once it is in service.

use super::{
    action::{Action, Output},
    memory::Memory,
    sides::Sides,
    state::{Hold, Run},
};
use crate::{
    GroupName, READ_LAG_SECONDS, after, digest,
    fleet::{Member, Sizes},
    kube::Effect,
    roll::{
        group::{Group, InstanceStatus},
        protection::BATCH,
        retire::{MOST_EDITS, rewrite},
    },
};

/// What our own latest write says, while a reading may still lag it.
pub(super) fn is_protected(group: &Group, memory: &Memory, member: &Member) -> bool {
    let write = memory.nodes.protected.get(&member.id);
    let recent = write.filter(|(_, at)| group.seen.read_at < after(*at, READ_LAG_SECONDS));
    recent.map_or(member.protected, |(on, _)| *on)
}

pub(super) fn set_protection(side: usize, instances: &[String], on: bool, out: &mut Output) {
    let batches = instances.chunks(BATCH);
    out.on_groups.extend(batches.map(|ids| Action::Protect { side, instances: ids.to_vec(), on }));
}

/// True once every instance in service is protected, but for those that were given up.
pub(super) fn protect(
    sides: &Sides,
    side: usize,
    run: &mut Run,
    memory: &Memory,
    out: &mut Output,
) -> bool {
    let (group, hold) = (&sides.all[side], &mut run.holds[side]);
    let open = group.instances.iter().map(|it| it.member).filter(|it| {
        it.state == "InService"
            && !is_protected(group, memory, it)
            && !memory.given_up.contains(&it.id)
    });
    let open: Vec<String> = open.map(|member| member.id.clone()).collect();
    for id in &open {
        hold.protection.claim(id);
        hold.protected = group.now();
    }
    set_protection(side, &open, true, out);
    open.is_empty()
}

/// Gives the side those sizes. True once a reading has shown them.
pub(super) fn resize(
    sides: &Sides,
    side: usize,
    run: &mut Run,
    sizes: Sizes,
    out: &mut Output,
) -> bool {
    let (group, bounds) = (&sides.all[side], &mut run.holds[side].bounds);
    if group.seen.group.deleting || (sides.settled[side] && bounds.held == sizes) {
        return true;
    }
    out.nodes.soon();
    if let Some(change) = sides.settled[side].then(|| bounds.ask(sizes, group.now())).flatten() {
        let token = digest(&[group.rollout, &group.spec.group, &bounds.writes.to_string()]);
        out.on_groups.push(Action::Resize { side, change, token });
    }
    if let Some(name @ GroupName::Managed(_)) =
        sides.route.groups().nth(side).filter(|_| bounds.is_repeated)
    {
        out.nodes.blocked(format!(
            "EKS has not applied the new sizes of {name}. Its update history says why."
        ));
    }
    false
}

/// The desired capacity, or more if protection has stopped someone's scale-in. Below this, Auto
/// Scaling would take any instance that is not protected.
pub(super) fn safe_size(group: &Group, desired: u32) -> u32 {
    let lightest = group.instances.iter().map(InstanceStatus::units).min().unwrap_or(1);
    if group.capacity() >= desired + lightest { group.capacity() } else { desired }
}

/// The side's safe size. A source grows past its first size only once, at the close: the excess may
/// be a launch of AZRebalance, which would then launch another.
pub(super) fn kept_size(sides: &Sides, side: usize, run: &Run) -> u32 {
    let Hold { bounds, excess, .. } = &run.holds[side];
    let safe = safe_size(&sides.all[side], bounds.held.desired);
    let most = bounds.original.desired.max(bounds.held.desired).max(excess.map_or(0, |it| it.0));
    if side == sides.last() { safe } else { safe.min(most) }
}

/// Keeps Cluster Autoscaler off the group's nodes, and steers pods away from those that `steers`
/// picks. A retiring node returns to service unless it `stays_closed`. True if no node is about to
/// be reopened or steered.
pub(super) fn mark_nodes(
    group: &Group,
    memory: &mut Memory,
    steers: impl Fn(&InstanceStatus) -> bool,
    stays_closed: impl Fn(&InstanceStatus) -> bool,
    out: &mut Output,
) -> bool {
    let (mut edits, mut is_due) = (0, false);
    for it in group.instances.iter().filter(|it| it.retiring.is_none() || !stays_closed(it)) {
        let (Some(known), steering) = (it.node, steers(it).then_some(Effect::PreferNoSchedule))
        else {
            continue;
        };
        if known.mark.is_err()
            || known.mark().is_some_and(|mark| mark.holds(&known.node, group.rollout, steering))
        {
            continue;
        }
        edits += 1;
        is_due |= steering.is_some() || known.is_retiring();
        if edits <= MOST_EDITS {
            let edit = group.marker(known).release().steer(steering).keep();
            out.nodes.push(rewrite(group, &mut memory.nodes, known, true, edit));
        }
    }
    !is_due && !memory.nodes.nodes_in_doubt
}
