//! Keeping the window full, forwards or in a rollback.
//!
//! Desired capacity is raised once. Each drained node is then terminated without a decrement, so
//! Auto Scaling starts its successor at once, until the last nodes give the surge back.

use super::{
    action::{Action, Output},
    begin::refresh_in_progress,
    canary::{is_kept_for_canary, judge_canary, was_pod_source},
    choose::{Choice, choose},
    ending::{Blame, Checked, Failure, end, stop},
    group::{Group, InstanceStatus, NotReadyReason},
    joins::check_launches,
    memory::Memory,
    protection::{hold_capacity, protect},
    quorum::can_spare,
    readiness::judge,
    retire::{MOST_EDITS, Retirements, may_terminate, retire, rewrite, tend, terminate},
    room::{look_ahead, make_room, wait_out},
    state::{Ending, RollStage, Run},
    workloads::{self, Need, needs, seems_occupied},
    zones::{REBALANCE, Spread},
};
use crate::{
    Cause, Code, Directive, READ_LAG_SECONDS, Status, TemplateVersion, after, alarms::alarmed,
    counted, fleet::Member, health::Why, kube::Effect, some_of,
};

const MOST_WARM_DISCARDS: usize = 50;

pub(super) fn replace(
    group: &Group,
    run: &mut Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Checked {
    let seen = group.seen;
    if seen.group.deleting {
        return Err(Failure(
            Blame::Launches,
            Cause::new(Code::NoSuchGroup, "The group was deleted."),
        ));
    }
    if is_wound_down(group, run) {
        stop(run, group.spec, memory.replaced, group.now());
        out.at_once();
        return Ok(());
    }
    if !set_up(group, run, out) {
        return Ok(());
    }
    let is_steady = check_launch_settings(group, run, memory, out)?;
    if run.capacity.is_short(group) {
        check_launches(group, run.began, out).map_err(|cause| Failure(Blame::Launches, cause))?;
    }
    check_for_endless_work(group, run)?;
    if !run.is_rolling_back() {
        alarmed(&seen.firing).map_or(Ok(()), |cause| Err(Failure(Blame::NewNodes, cause)))?;
        let joined = run.joins.check(group, (run.total, &run.goal), run.canary().is_some(), out);
        joined.map_err(|cause| Failure(Blame::NewNodes, cause))?;
    }
    let hesitates = workloads::check(group, run, &memory.workloads, out)?;
    judge_canary(group, run, memory, out)?;
    let foreseen = look_ahead(group, run, memory);
    out.blocked(seen.refresh.as_deref().map(refresh_in_progress));
    out.settled &= is_steady && seen.refresh.is_none();
    if run.protection.is_some() || group.has_unwanted() {
        out.settled &= protect(group, run, memory, out);
    }
    if group.cluster.is_err() {
        terminate_dead_master(group, run, out);
        return Ok(());
    }
    let is_marked = mark_nodes(group, run, memory, out)?;
    let is_pool_clean = discard_warm(group, run, memory, out);
    let proceeding = group.context.directive == Directive::Proceed;
    if is_pool_clean {
        let surged = desired_with(group, run, group.units(|it| it.unwanted))
            .max(room_for_canary(group, run));
        hold_capacity(
            group,
            run,
            if proceeding { surged } else { run.capacity.original.desired },
            out,
        );
    }

    let retiring = group.retiring().filter(|it| it.unwanted && !was_pod_source(run, it));
    let Retirements { mut finished, blocked } = tend(group, &run.rules, memory, retiring, out);
    if let Some((_, cause)) = blocked {
        return Err(workloads::blame_for_blocked_drain(cause, group, &memory.workloads));
    }
    if !proceeding || foreseen.is_some() {
        wait_out(foreseen.filter(|_| proceeding), group, &mut run.unplaceable_since, out)?;
    } else if out.settled && is_marked && group.knows_volumes() {
        let mut choice = if hesitates { Choice::default() } else { choose(group, run, memory) };
        let lacking = make_room(group, run, memory, &mut choice, out);
        wait_out(lacking, group, &mut run.unplaceable_since, out)?;
        let may_start = choice.chosen.first().is_some_and(|it| can_spare(group, it, out));
        for it in choice.chosen.into_iter().filter(|_| may_start) {
            if let RollStage::Canary(canary) = &mut run.stage
                && !(it.is_interrupted() || it.member.is_warm())
            {
                canary.pod_source = Some(it.id().to_owned());
            }
            out.actions.extend(retire(group, &run.rules, memory, it, false));
            // Without a node it has nothing to drain.
            finished.extend(it.node.is_none().then_some(it));
        }
    }
    terminate_finished(group, run, memory, finished, out);
    explain_wait(group, run, out);
    if is_pool_clean && run.canary().is_none() && !group.has_unwanted() && out.settled {
        verify(group, run, memory, out);
    }
    Ok(())
}

/// The desired capacity while `left` units are still to be replaced.
fn desired_with(group: &Group, run: &Run, left: u32) -> u32 {
    let winding_down = group.context.directive == Directive::WindDown;
    run.capacity.original.desired + if winding_down { 0 } else { run.window_now().surge.min(left) }
}

/// A group that is above its desired capacity would launch nothing for the usual raise.
fn room_for_canary(group: &Group, run: &Run) -> u32 {
    let surge = run.window.narrowed().surge;
    let is_lacking = run.canary().is_some() && !group.instances.iter().any(|it| it.new);
    let most = run.capacity.original.desired + 3 * surge;
    if is_lacking { (group.capacity() + surge).min(most) } else { 0 }
}

/// When a maintenance window closes, a canary that has cost no old node is simply given back. A
/// successor that the group needs has to become ready first.
fn is_wound_down(group: &Group, run: &Run) -> bool {
    let is_costless = run.canary().is_some() && run.terminations == 0;
    let is_whole = run.has_available(group, run.capacity.original.desired);
    group.context.directive == Directive::WindDown
        && group.has_unwanted()
        && (is_costless || (is_whole && !group.has_retiring()))
}

/// Makes the group launch what it should. True once it does.
fn set_up(group: &Group, run: &mut Run, out: &mut Output) -> bool {
    match (&run.switch, run.goal.version()) {
        (Some(switch), _) if run.is_rolling_back() && !switch.reverted => {
            revert_version(group, run, out);
            out.soon();
        }
        (Some(switch), Some(version)) if !run.is_rolling_back() && !switch.applied => {
            out.push(Action::SetVersion(TemplateVersion::Number(version)));
        }
        _ => {
            return !group.has_unwanted()
                || run.suspended.suspend(REBALANCE, &group.seen.group, out);
        }
    }
    false
}

/// Writing the old version over itself is harmless, and safe against a read that lags.
pub(super) fn revert_version(group: &Group, run: &mut Run, out: &mut Output) {
    let Some(switch) = run.switch.as_mut().filter(|switch| !switch.reverted) else { return };
    let held = group.seen.group.source.own_template().map(|template| template.version);
    match held == run.goal.version().map(TemplateVersion::Number) || held == Some(switch.from) {
        true => out.push(Action::RevertVersion(switch.from)),
        false => switch.reverted = true,
    }
}

/// Fails if someone else changed what the group launches, since replacing would then never end.
/// False while that may be a read that lags.
fn check_launch_settings(
    group: &Group,
    run: &Run,
    memory: &mut Memory,
    out: &mut Output,
) -> Checked<bool> {
    let rolling_back = run.switch.as_ref().filter(|_| run.is_rolling_back());
    let expected = rolling_back.map_or(&run.goal, |switch| &switch.fallback);
    let other = group.seen.launches.as_ref().filter(|launches| *launches != expected);
    memory.drifting_since = other.map(|_| memory.drifting_since.unwrap_or(group.now()));
    let Some((launches, since)) = other.zip(memory.drifting_since) else { return Ok(true) };
    if group.seen.read_at < after(since, READ_LAG_SECONDS) {
        out.soon();
        return Ok(false);
    }
    let message = format!(
        "Its launch settings were changed meanwhile, from {expected} to {launches}. \
         Start a new rollout for those."
    );
    Err(Failure(Blame::Other, Cause::new(Code::LaunchSettingsChanged, message)))
}

fn check_for_endless_work(group: &Group, run: &Run) -> Checked {
    let size = run.total.max(run.capacity.original.desired) + group.seen.warm_pool.len() as u32;
    if run.terminations <= 3 * size + 20 {
        return Ok(());
    }
    let message = format!(
        "Outdated instances keep appearing after {} terminations. Check the warm pool's reuse \
         policy, and whatever attaches instances to the group.",
        run.terminations
    );
    Err(Failure(Blame::Other, Cause::new(Code::OutdatedKeepAppearing, message)))
}

/// Steers pods off unwanted nodes, and releases those that are wanted after all.
/// True if nothing more is due before the next drain.
fn mark_nodes(group: &Group, run: &Run, memory: &mut Memory, out: &mut Output) -> Checked<bool> {
    let (mut edits, mut is_due) = (0, false);
    // A pod has to find every old node closed before an autoscaler starts one for it.
    let has_doubts = memory.forecast.as_ref().is_some_and(|(_, it)| !it.in_doubt.is_empty());
    let effect = if has_doubts { Effect::NoSchedule } else { Effect::PreferNoSchedule };
    for it in &group.instances {
        let Some(known) = it.node else { continue };
        it.check_mark().map_err(|cause| Failure(Blame::Other, cause))?;
        let steering = it.unwanted.then_some(effect);
        if (it.unwanted && it.retiring.is_some() && !was_pod_source(run, it))
            || known.mark().is_some_and(|mark| mark.holds(&known.node, group.rollout, steering))
        {
            continue;
        }
        edits += 1;
        is_due |= steering == Some(Effect::NoSchedule) || known.is_retiring();
        if edits <= MOST_EDITS {
            let edit = group.marker(known).release().steer(steering).keep();
            out.push(rewrite(group, memory, known, true, edit));
        }
    }
    Ok(edits <= MOST_EDITS && !is_due && !memory.nodes_in_doubt)
}

/// True if the warm pool holds nothing outdated for the surge to draw on.
fn discard_warm(group: &Group, run: &Run, memory: &Memory, out: &mut Output) -> bool {
    let is_outdated = |member: &&Member| {
        member.is_warm()
            && group.get(&member.id).is_none()
            && !member.is_leaving()
            && !memory.terminated.contains(&member.id)
            && judge(member, run, group.seen).1
    };
    let outdated: Vec<&Member> = group.seen.warm_pool.iter().filter(is_outdated).collect();
    // One that runs may have joined a moment ago.
    let is_sure = group.seen.listed || outdated.iter().all(|it| it.state == "Warmed:Stopped");
    if out.settled && is_sure {
        let ids = outdated.iter().take(MOST_WARM_DISCARDS).map(|it| it.id.clone());
        out.actions.extend(ids.map(|instance| Action::DiscardWarm { instance }));
    } else if out.settled {
        out.ask_for_listing();
    }
    outdated.is_empty()
}

fn terminate_finished(
    group: &Group,
    run: &mut Run,
    memory: &mut Memory,
    mut finished: Vec<&InstanceStatus>,
    out: &mut Output,
) {
    if finished.is_empty() {
        return;
    }
    let (mut kept, mut left) =
        (Spread::of(group, |it| !it.unwanted), group.units(|it| it.unwanted));
    let (mut desired, mut launching) =
        (run.capacity.expected.desired, run.capacity.is_short(group));
    // The first to go are replaced, so they are taken from where new nodes are fewest.
    while let Some(next) = (0..finished.len()).min_by_key(|at| kept.count(finished[*at])) {
        let it = finished.remove(next);
        let gravest = needs(it, run, memory).max_by_key(|(need, _)| *need);
        if is_kept_for_canary(group, run, it) {
            continue;
        } else if seems_occupied(group, memory, it) {
            out.soon();
            continue;
        } else if let Some((Need::Itself, pod)) = gravest {
            out.follow_pods = true;
            out.blocked((pod.why != Why::Starting).then(|| format!("{pod}, so {it} is kept.")));
            continue;
        }
        // With weights a decrement can overshoot. The next decision raises it again.
        let decrement = gravest.is_none_or(|(need, _)| need == Need::Nothing)
            && desired > desired_with(group, run, left - it.units())
            && desired >= group.seen.group.sizes.min + it.units();
        // Launches that are due pick their zones first, or they would fill the gap instead.
        if decrement && launching {
            out.soon();
        } else if may_terminate(group, &run.rules, memory, it, out) {
            out.push(terminate(group, run, it, decrement));
            left -= it.units();
            if decrement {
                desired -= it.units();
            } else {
                kept.add(it.member);
                launching = true;
            }
        }
    }
}

/// When the only new master never came up there is no API to drain it through.
fn terminate_dead_master(group: &Group, run: &mut Run, out: &mut Output) {
    let dead = group.unwanted().find(|it| run.joins.join_timed_out.contains(it.id()));
    if let Some(it) =
        dead.filter(|_| out.settled && run.is_rolling_back() && group.spec.expects_downtime())
    {
        let decrement = run.capacity.expected.desired >= run.capacity.original.desired + it.units();
        out.push(terminate(group, run, it, decrement));
    }
}

fn explain_wait(group: &Group, run: &Run, out: &mut Output) {
    if group.awaited().any(|it| it.not_ready.is_some_and(NotReadyReason::needs_polling)) {
        out.soon();
    }
    if !group.has_retiring() && out.actions.is_empty() {
        let unready = group.instances.iter().filter(|it| it.not_ready.is_some());
        out.blocked(unready.min_by_key(|it| it.unwanted).map(|it| format!("{}.", it.complaint())));
        let unlaunched = || "Auto Scaling has not launched the next instance.".to_owned();
        out.blocked(run.capacity.is_short(group).then(unlaunched));
    }
}

/// Ends the work once a fresh listing shows the group whole.
fn verify(group: &Group, run: &mut Run, Memory { workloads, .. }: &Memory, out: &mut Output) {
    let (original, subject) = (run.capacity.original.desired, group.spec.subject());
    out.follow_pods = true;
    let is_whole = match run.is_rolling_back() {
        true => run.has_available(group, original),
        false => {
            group.available() >= original
                && group.instances.iter().all(|it| it.new)
                && workloads.shortfalls.is_empty()
        }
    };
    if !is_whole {
        return out.blocked(workloads.gravest().map(|it| format!("{it}.")));
    } else if !group.seen.listed {
        return out.ask_for_listing();
    }
    let (cause, status) = if let (RollStage::RollingBack { cause }, Some(switch)) =
        (&run.stage, &run.switch)
    {
        let returned = format!("Rolled back to {}.", switch.fallback);
        (cause.clone().between(&format!("{subject}:"), &returned), Status::RolledBack)
    } else {
        let nodes = counted(run.total as usize, "node");
        let mut message = format!("{subject} runs {}: {nodes} replaced.", run.goal);
        let members = group.seen.group.members.iter();
        let parked = members.filter(|it| it.is_on_standby() && judge(it, run, group.seen).1);
        let parked = some_of(parked.map(|member| &member.id), 3);
        if !parked.is_empty() {
            message += &format!(" Left outdated on standby: {parked}.");
        }
        let is_unused =
            group.scope().is_some_and(|it| !it.health(&workloads.baseline).new_nodes_run_pods());
        if is_unused && run.total > 0 && group.spec.control_plane.is_none() {
            message += " No workload has run on the new nodes.";
        }
        (Cause::new(Code::Replaced, message), Status::Succeeded)
    };
    end(run, Ending::new(cause.about([subject]).ends(status)), group.now());
    out.at_once();
}
