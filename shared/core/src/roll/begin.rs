//! Waiting until the group is free, and noting how it stands before the first change.

use super::{
    action::Output,
    assess::obstacles,
    capacity::CapacityTracker,
    goal::Goal,
    group::Group,
    readiness::{NodeRules, admission_check, ongoing_check},
    state::{Canary, RollStage, Run},
    undo::{Suspensions, Switch},
    zones::Spread,
};
use crate::{
    Cause, Code, Directive, Phase, Status, after,
    alarms::alarmed,
    cache::ClusterCache,
    fleet::Member,
    lock::LockStatus,
    span,
    step::{CallFailure, Context, DENIAL_SECONDS},
};
use jiff::Timestamp;

/// For someone else's rollout or instance refresh, or for an alarm to clear.
const WAIT_SECONDS: u32 = 3600;

pub(crate) enum NotBegun {
    /// It may pass by itself.
    Waiting(Cause),
    Refused(Cause),
}

pub(super) fn begin(group: &Group) -> Result<Run, NotBegun> {
    let (seen, cache) = (group.seen, when_free(group).map_err(NotBegun::Waiting)?);
    let Some(launches) = &seen.launches else {
        return Err(NotBegun::Refused(Cause::new(Code::NoSuchGroup, "It no longer exists.")));
    };
    // Hours may have passed since the plan was made.
    match obstacles(group.spec, &seen.group).first() {
        Some(finding) => Err(NotBegun::Refused(finding.into())),
        None => Ok(first_run(group, cache, launches)),
    }
}

/// The cluster, once the group is ours and work may begin.
pub(crate) fn when_free<'a>(group: &Group<'a>) -> Result<&'a ClusterCache, Cause> {
    let (seen, lasting) = (group.seen, group.context.failure.is_some_and(|it| it.lasting));
    let unseen = |why: &str| CallFailure { text: why.to_owned(), lasting }.cause();
    let cache = match &seen.lock {
        LockStatus::Taken(why) => return Err(Cause::new(Code::GroupBusy, why)),
        LockStatus::Unknown(why) => return Err(unseen(why)),
        LockStatus::Held => group.cluster.map_err(unseen)?,
    };
    let held =
        (group.context.directive != Directive::Proceed).then(|| Cause::new(Code::Stopped, ""));
    let refresh = seen.refresh.as_deref().map(refresh_in_progress);
    let refresh = refresh.map(|message| Cause::new(Code::InstanceRefresh, message));
    held.or(refresh).or(alarmed(&seen.firing)).map_or(Ok(cache), Err)
}

pub(super) fn refresh_in_progress(id: &str) -> String {
    format!("Instance refresh {id} is in progress. Let it finish or cancel it.")
}

/// Keeps the clock of the wait in `since`, and sets the outcome when that is over.
pub(crate) fn wait_or_refuse(
    subject: String,
    since: &mut Option<Timestamp>,
    why: NotBegun,
    context: Context,
    out: &mut Output,
) {
    let lasting = context.failure.is_some_and(|it| it.lasting);
    let limit = if lasting { DENIAL_SECONDS } else { WAIT_SECONDS };
    let (cause, status) = match (why, context.directive) {
        (NotBegun::Refused(cause), _) => (cause, Status::Failed),
        (_, Directive::WindDown | Directive::Stop { .. }) => {
            (Cause::new(Code::Stopped, ""), Status::Stopped)
        }
        (_, Directive::Pause) => {
            (*since, out.progress.phase) = (None, Phase::Paused);
            return;
        }
        (NotBegun::Waiting(cause), Directive::Proceed) => {
            if context.now < after(*since.get_or_insert(context.now), limit) {
                out.progress.phase = Phase::Waiting;
                return out.blocked(cause.message);
            }
            (cause.between(&format!("After {}:", span(limit.into())), ""), Status::Failed)
        }
    };
    let cause = cause.between(&format!("{subject} was not changed."), "").about([subject]);
    out.outcome = Some(cause.ends(status));
}

fn first_run(group: &Group, cache: &ClusterCache, launches: &Goal) -> Run {
    let (seen, asg, now) = (group.seen, &group.seen.group, group.now());
    let goal = seen.asked.as_ref().unwrap_or(launches).clone();
    let switch = asg.source.own_template().filter(|_| goal != *launches).map(|template| Switch {
        from: template.version,
        fallback: launches.clone(),
        applied: false,
        reverted: false,
    });
    let unfinished = seen.inherited.unfinished.as_ref();
    // A version that a lost rollout set is unproven, so the way back leads to the one before it.
    let way_back = unfinished.and_then(|it| it.switch.as_ref());
    let way_back = way_back.filter(|(set, back)| set == launches && back.fallback != goal);
    let switch = way_back.map(|(_, back)| back.clone()).or(switch);
    let mut capacity = CapacityTracker::open(asg.sizes, now);
    unfinished.inspect(|it| capacity.inherit(it.original, it.raised, asg));
    let members = || asg.members.iter().filter(|member| member.holds_capacity());
    let outdated =
        |m: &&Member| goal.is_met_in(&asg.source, m, seen.instances.get(&m.id)) != Some(true);
    let old: Vec<&Member> = members().filter(outdated).collect();
    let inherited = seen.inherited.suspended.intersection(&asg.suspended);
    let misplaced = Spread::of_members(asg, members()).misplaced();
    let mut rules = NodeRules { resumed: now, ..NodeRules::default() };
    rules.learn(&old, cache, seen);
    let run = Run {
        began: unfinished.map_or(now, |it| it.began),
        stage: if old.is_empty() {
            RollStage::Replacing
        } else {
            RollStage::Canary(Canary::default())
        },
        switch,
        capacity,
        window: group.spec.window(asg),
        total: old.len() as u32,
        rules,
        protection: seen.inherited.protection.clone(),
        goal,
        suspended: Suspensions(inherited.map(|process| (process.clone(), Some(now))).collect()),
        keep_zones_even: members().all(|member| member.units() <= 1),
        misplaced: unfinished.map_or(misplaced, |it| it.misplaced),
        counted: unfinished.map(|it| it.owed.clone()).unwrap_or_default(),
        last_progress: now,
        ..Run::default()
    };
    let counts = |member: &&Member| {
        cache.node_of(&member.id).is_some_and(|node| {
            ongoing_check(group, member, Some(node)).is_none()
                && admission_check(group, &run.rules, member, node).is_none()
        })
    };
    let available = members().filter(counts).map(Member::units).sum();
    Run { missing_at_start: run.capacity.original.desired.saturating_sub(available), ..run }
}
