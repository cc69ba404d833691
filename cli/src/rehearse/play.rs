//! Runs one rollout through the engine, and watches the model meanwhile.

use super::{
    caveats::Played,
    copy::{self, copy, scaling_group},
    floor::floor,
    rehearsal::{Ending, GroupAfter, Rehearsal, availability, harms, stranded},
    scenario::Scenario,
};
use crate::{
    output::Problem,
    report::{course::Course, describe_spec},
};
use noderoll_core::{
    Cause, Code, Finding, NodeEvent, NodeStep, Outcome, Severity, Status,
    rollout::{HistoryEvent, Plan, Record, RolloutSpec, Waiter},
    stack::LONGEST_WAIT_SECONDS,
};
use noderoll_engine::rollout::{Unwatched, attend, store::OPEN};
use noderoll_files::Snapshot;
use noderoll_ports::Clock;
use noderoll_sim::{
    stack::Stack,
    world::{self, Flaw, WhatIf, World},
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::sleep;

const ID: &str = "rehearsal";
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// The engine's own deadline comes well before this.
const OVERDUE: Duration = Duration::from_secs(8 * 86_400);
/// For instances that are on their way out when the rollout ends.
const AFTERMATH: Duration = Duration::from_secs(3600);

pub async fn play(
    snapshot: Arc<Snapshot>,
    spec: RolloutSpec,
    mut plan: Plan,
    mut scenario: Scenario,
) -> Result<Rehearsal, Problem> {
    let groups = copy::groups(&snapshot, &spec, &plan);
    let world = copy(Arc::unwrap_or_clone(snapshot), &spec, &plan, &scenario);
    scenario.note_times(&plan, &world);
    let group_steps = || plan.steps.iter().filter(|step| step.task.is_none());
    let rolled: BTreeMap<String, String> = group_steps()
        .flat_map(|step| {
            step.groups()
                .into_iter()
                .map(|it| (scaling_group(&world, it).name, step.group.to_string()))
        })
        .collect();
    let names: Vec<&str> = rolled.keys().map(String::as_str).collect();
    let ignored = world.ignored(&names);
    let before = world.account();
    let floor_seconds = floor(&world, &spec, &plan, &scenario).as_secs();
    let (mut ending, mut outcome, replaced, course) = match plan.refusal() {
        Some(refusal) => (Ending::Refused, refusal.ends(Status::Failed), 0, Course::default()),
        None if plan.steps.is_empty() => {
            let cause = Cause::new(
                Code::NothingToDo,
                "Already at the target: there is nothing to replace.",
            );
            (Ending::Succeeded, cause.ends(Status::Succeeded), 0, Course::default())
        }
        None => {
            let launching =
                group_steps().map(|step| scaling_group(&world, copy::launching(step)).name);
            let launching = Vec::from_iter(launching);
            for what_if in scenario.what_ifs() {
                let is_about_launches = !matches!(what_if, WhatIf::SpotLoss(_));
                let names = if is_about_launches {
                    launching.iter().map(String::as_str).collect()
                } else {
                    names.clone()
                };
                world.what_if(what_if, &names);
            }
            let (record, outcome, mut history) = roll(&world, &spec, &plan).await?;
            settle(&world, &scenario).await;
            // The model knows more of each node than the record does, above all in a managed group.
            history.retain(|entry| matches!(entry, HistoryEvent::Progress { .. }));
            history.extend(node_events(&world, &rolled));
            let course =
                Course::of(record.created, record.finished.unwrap_or(world.now()), &history);
            (Ending::of(outcome.status), outcome, record.nodes().0, course)
        }
    };

    let after = world.account();
    let workloads = availability(&before, &after);
    let seconds = course.seconds.round() as u64;
    if let Some(cause) = stranded(&before, &after).filter(|_| ending == Ending::Succeeded) {
        (ending, outcome.status, outcome.cause) = (Ending::Failed, Status::Failed, cause);
    }
    let played = Played {
        world: &world,
        account: &after,
        spec: &spec,
        plan: &plan,
        scenario: &scenario,
        outcome: &outcome,
        seconds: course.seconds,
    };
    let unapplied = played.unapplied_what_ifs();
    let mut caveats: Vec<String> = unapplied.iter().map(|it| it.message.clone()).collect();
    caveats.extend(if course.seconds > 0.0 { played.caveats() } else { Vec::new() });
    caveats.append(&mut plan.caveats);
    let mut findings = std::mem::take(&mut plan.findings);
    findings.extend(overrun(&plan, seconds));
    findings.extend(harms(&after, &workloads));
    findings.extend(unapplied);
    findings.sort_by_key(|finding| finding.severity);
    Ok(Rehearsal {
        outcome: ending,
        reason: outcome.to_string(),
        code: outcome.cause.code,
        objects: outcome.cause.objects,
        left_behind: outcome.left_behind,
        replaced,
        total: plan.steps.iter().map(|step| step.nodes).sum(),
        seconds,
        floor_seconds,
        estimate_seconds: plan.estimate_seconds,
        pods: after.pods,
        pod_moves: after.pod_moves,
        ready_nodes_before: before.lowest_ready_nodes,
        lowest_ready_nodes: after.lowest_ready_nodes,
        groups_after: groups.iter().map(|group| GroupAfter::of(&world, group)).collect(),
        stall: course.stall().filter(|_| ending != Ending::Succeeded).cloned(),
        waits: course.longest_waits().into_iter().cloned().collect(),
        order: course.replacements(),
        workloads,
        findings,
        scenario,
        caveats,
        ignored,
        subject: describe_spec(&spec, &plan.steps),
        started: world.started(),
        stages: plan.steps,
        capacity: after.capacity,
        course,
    })
}

/// No stack waits for it, so a rollout of any length runs to its end.
async fn roll(
    world: &World,
    spec: &RolloutSpec,
    plan: &Plan,
) -> Result<(Record, Outcome, Vec<HistoryEvent>), Problem> {
    // The model's stack lends only its table.
    let engine = Stack::new(world).host(ID).engine;
    let record =
        Record::new(ID.into(), ID.into(), world.now(), spec.clone(), plan, (Waiter::Nobody, None));
    engine.store.write((OPEN, ID), &record, None).await?;
    attend(&engine, &Unwatched, ID, world.now() + OVERDUE, |_| false).await?;
    let closed = engine.store.closed(ID).await?.and_then(|it| Some((it.outcome.clone()?, it)));
    let Some((outcome, record)) = closed else {
        return Err(Problem::Failed(
            "The rehearsal ran past the rollout's own deadline.".to_owned(),
        ));
    };
    Ok((record, outcome, engine.store.history(ID).await?))
}

/// Instances can power off, and the last pods start, after the verdict.
async fn settle(world: &World, scenario: &Scenario) {
    let leaving = world.machines().into_iter().filter(|machine| machine.cause.is_some());
    let limit = world.elapsed() + AFTERMATH;
    for machine in leaving {
        while world.elapsed() < limit && world.machine(&machine.id).is_some_and(|m| m.is_running())
        {
            sleep(LOOK_EVERY).await;
        }
    }
    let timings = scenario.timings();
    let last_move = timings.pod_stop + timings.volume_detach + scenario.used.longest_pod_start;
    sleep(last_move.mul_f64(1.0 + timings.jitter)).await;
}

/// `groups` gives the record's name for each Auto Scaling group.
fn node_events(world: &World, groups: &BTreeMap<String, String>) -> Vec<HistoryEvent> {
    let event = |entry: world::Entry| {
        let (instance, step) = match entry.what {
            world::WorldEvent::Launched { instance } => (instance, NodeStep::Launched),
            world::WorldEvent::Joined { instance } => (instance, NodeStep::Ready),
            world::WorldEvent::Cordoned { instance } => (instance, NodeStep::Draining),
            world::WorldEvent::Emptied { instance } => (instance, NodeStep::Drained),
            world::WorldEvent::Uncordoned { instance } => (instance, NodeStep::Released),
            world::WorldEvent::Stopped { instance } => (instance, NodeStep::Terminated),
            _ => return None,
        };
        let machine = world.machine(&instance)?;
        if step == NodeStep::Ready && machine.flaw == Some(Flaw::NeverReady) {
            return None;
        }
        let node = machine.joined.map(|_| machine.node_name);
        let group = groups.get(&machine.group)?.clone();
        Some(HistoryEvent::Node { group, event: NodeEvent { at: entry.at, instance, node, step } })
    };
    world.timeline().into_iter().filter_map(event).collect()
}

/// A stack goes by the estimate when it starts, and by the clock after that.
fn overrun(plan: &Plan, seconds: u64) -> Option<Finding> {
    let longest = Plan { estimate_seconds: plan.estimate_seconds.max(seconds), ..plan.clone() };
    let finding = longest.overrun(LONGEST_WAIT_SECONDS)?;
    Some(Finding { severity: Severity::Warning, ..finding })
}
