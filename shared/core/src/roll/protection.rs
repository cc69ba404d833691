//! Scale-in protection, so that nobody else's smaller size costs an undrained node.
//!
//! Others write sizes that know nothing of our surge, and noticing that afterwards is too late.

use super::{
    action::{Action, Output},
    group::Group,
    memory::Memory,
    state::Run,
};
use crate::{Leftover, READ_LAG_SECONDS, after, fleet::Member};
use jiff::Timestamp;

/// The most that SetInstanceProtection takes.
pub(crate) const BATCH: usize = 50;
/// For an instance to come into service, since only then can its protection be taken off.
const PENDING_SECONDS: u32 = 180;

/// True once every instance in service is protected, and every new one will be.
pub(super) fn protect(group: &Group, run: &mut Run, memory: &Memory, out: &mut Output) -> bool {
    let asg = &group.seen.group;
    let is_unread = |write: Option<&(bool, Timestamp)>| {
        write.is_some_and(|(on, at)| *on && group.seen.read_at < after(*at, READ_LAG_SECONDS))
    };
    let ours = run.protection.get_or_insert_default();
    if !ours.of_launches && !asg.protects_new {
        let theirs =
            asg.members.iter().filter(|it| it.protected && !ours.exceptions.contains(&it.id));
        ours.exceptions = theirs.map(|member| member.id.clone()).collect();
        ours.of_launches = true;
    }
    let covers_launches = asg.protects_new || is_unread(memory.protected_launches.as_ref());
    out.actions.extend((!covers_launches).then_some(Action::ProtectLaunches(true)));

    let open = group.instances.iter().map(|it| it.member).filter(|it| {
        !it.protected && it.state == "InService" && !is_unread(memory.protected.get(&it.id))
    });
    let open: Vec<String> = open.map(|member| member.id.clone()).collect();
    open.iter().for_each(|id| ours.claim(id));
    set_protection(&open, true, out);
    covers_launches && open.is_empty()
}

fn set_protection(ids: &[String], on: bool, out: &mut Output) {
    out.actions
        .extend(ids.chunks(BATCH).map(|ids| Action::Protect { instances: ids.to_vec(), on }));
}

/// Raises the desired capacity to `wanted`, and past any scale-in that protection stopped, so that
/// those instances can go by name, drained.
pub(super) fn hold_capacity(group: &Group, run: &mut Run, wanted: u32, out: &mut Output) {
    let is_undercut = run.protection.is_some() && run.capacity.is_above_desired(group);
    let wanted = if is_undercut { wanted.max(group.capacity()) } else { wanted };
    run.capacity.raise_to(wanted, group.now(), out);
}

/// Takes our protection off once `is_time` and nothing would be terminated. True until then.
pub(super) fn unprotect(
    group: &Group,
    run: &mut Run,
    memory: &Memory,
    is_time: bool,
    out: &mut Output,
) -> bool {
    let (Some(ours), asg) = (&run.protection, &group.seen.group) else { return false };
    // A read can lag our own write, unless we were never allowed to make it.
    let is_believed = run.was_denied(group);
    let launches_off = memory.protected_launches.filter(|(on, _)| !on).map(|(_, at)| at);
    let launches = ours.of_launches && launches_off.is_none() && (asg.protects_new || !is_believed);
    let is_within =
        |seconds| launches_off.is_some_and(|at| group.seen.read_at < after(at, seconds));
    let is_left = |it: &&Member| {
        let is_pending = it.state.starts_with("Pending");
        ours.is_ours(&it.id)
            && (it.protected || if is_pending { is_within(PENDING_SECONDS) } else { !is_believed })
            && !(it.is_leaving() || it.is_warm() || memory.terminated.contains(&it.id))
            && memory.protected.get(&it.id).is_none_or(|(on, _)| *on)
    };
    let members: Vec<&Member> = asg.members.iter().filter(is_left).collect();
    // Someone else's launch may have been protected, and not show yet.
    let may_launch = run.capacity.is_shared || asg.is_autoscaled() || run.capacity.is_short(group);
    if launches || !members.is_empty() {
        out.left.push(Leftover::ScaleInProtection { instances: members.len(), launches });
    } else if !(may_launch && is_within(READ_LAG_SECONDS)) {
        run.protection = None;
        return false;
    }
    out.soon();
    if is_time && out.settled && !run.capacity.is_above_desired(group) {
        out.actions.extend(launches.then_some(Action::ProtectLaunches(false)));
        let settable = members.iter().filter(|it| it.state == "InService" || it.is_on_standby());
        set_protection(&settable.map(|it| it.id.clone()).collect::<Vec<_>>(), false, out);
    }
    true
}
