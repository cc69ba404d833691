//! What is shown of a rollout. The record itself holds a signed URL, and is never printed.

use crate::{meter, output::finding_lines};
use jiff::Timestamp;
use noderoll_core::{
    Code, Finding, LeftBehind, Phase,
    rollout::{Control, LEASE_LENGTH, Record, Steering, Step, Waiter},
    some_of, span,
};
use noderoll_engine::foreground;
use serde::Serialize;
use std::iter::once;

pub const ID_SHOWN: usize = 12;
pub const DESERTED: &str = "No process is working on it. The noderoll run command that began it carries on, and noderoll abort puts its settings back.";

/// Only a rollout of `run` can be deserted: in a stack, the schedule brings another worker.
pub fn is_deserted(record: &Record, now: Timestamp) -> bool {
    let is_open = record.owner == foreground::OWNER && record.outcome.is_none();
    is_open && now > record.attended.unwrap_or(record.created) + LEASE_LENGTH
}

#[derive(Serialize)]
pub struct Summary {
    id: String,
    update_id: String,
    /// `running`, `paused`, `stopping`, or how it ended.
    state: String,
    phase: Phase,
    groups: Vec<String>,
    stages: Vec<Step>,
    current_group: Option<String>,
    replaced: u32,
    total: u32,
    blocker: Option<String>,
    gives_up_at: Option<Timestamp>,
    /// It is open, and no process is working on it.
    deserted: bool,
    started: Timestamp,
    started_by: String,
    steering: Vec<Steering>,
    finished: Option<Timestamp>,
    seconds_left: u64,
    /// When it must stop, because a stack is waiting.
    stops_at: Option<Timestamp>,
    code: Option<Code>,
    objects: Vec<String>,
    left_behind: Vec<LeftBehind>,
    reason: Option<String>,
    findings: Vec<Finding>,
    #[serde(skip)]
    to_hold: Vec<String>,
    #[serde(skip)]
    waiting: Option<String>,
    #[serde(skip)]
    time_left: Option<u64>,
}

impl Summary {
    pub fn of(record: &Record, control: &Control, now: Timestamp) -> Self {
        let (replaced, total) = record.nodes();
        let outcome = record.outcome.as_ref();
        let running = outcome.is_none();
        // The worker copies it to the record only some seconds later.
        let steering =
            if control.steering.is_empty() { &record.steering } else { &control.steering };
        let groups = match record.steps.as_slice() {
            [] => record.spec.groups.iter().map(ToString::to_string).collect(),
            steps => steps.iter().map(|step| step.group.to_string()).collect(),
        };
        Self {
            id: record.id.clone(),
            update_id: record.update_id().to_owned(),
            state: match &record.outcome {
                Some(outcome) => outcome.status.to_string(),
                None if control.stop.is_some() => "stopping".to_owned(),
                None if control.paused => "paused".to_owned(),
                None => "running".to_owned(),
            },
            phase: if running { record.progress.phase } else { Phase::Finished },
            groups,
            stages: record.steps.clone(),
            current_group: record.step().filter(|_| running).map(|step| step.group.to_string()),
            replaced,
            total,
            blocker: record.progress.blocker.clone().filter(|_| running),
            gives_up_at: record.progress.gives_up_at.filter(|_| running),
            deserted: is_deserted(record, now),
            waiting: meter::waiting(record).filter(|_| running),
            time_left: meter::seconds_left(record, now).filter(|_| !is_deserted(record, now)),
            started: record.created,
            started_by: record.starter(),
            steering: steering.clone(),
            finished: record.finished,
            seconds_left: record.seconds_left(now),
            stops_at: (running && record.waiter != Waiter::Nobody).then_some(record.stop_at),
            code: outcome.map(|outcome| outcome.cause.code),
            objects: outcome.map(|outcome| outcome.cause.objects.clone()).unwrap_or_default(),
            left_behind: outcome
                .map_or(&record.left_behind, |outcome| &outcome.left_behind)
                .clone(),
            to_hold: record.values_to_hold(),
            reason: record.reason(),
            findings: record.findings.clone(),
        }
    }

    pub fn headline(&self) -> String {
        let (id, nodes) = (
            self.id.get(..ID_SHOWN).unwrap_or(&self.id),
            format!("{}/{}", self.replaced, self.total),
        );
        format!(
            "{id}  {:.0}  {:<11} {nodes:>5} nodes  {}",
            self.started,
            self.state,
            some_of(&self.groups, 3)
        )
    }

    /// The headline, what each step changes, and who had a hand in it.
    pub fn overview(&self) -> impl Iterator<Item = String> {
        let steps = self.stages.iter().map(|step| format!("{} {}", step.group, step.change()));
        let people = once(format!("Started by {}.", self.started_by));
        let lines = steps.chain(people).chain(self.steering.iter().map(ToString::to_string));
        once(self.headline()).chain(lines.map(|line| format!("  {line}")))
    }

    /// How it stands, or how it ended.
    pub fn details(&self) -> Vec<String> {
        let left =
            self.time_left.map(|left| format!(", about {} left", span(left))).unwrap_or_default();
        let details = [
            self.current_group.as_ref().map(|group| format!("{group}: {}{left}", self.phase)),
            self.waiting.as_ref().map(|blocker| format!("Waiting: {blocker}")),
            self.deserted.then(|| DESERTED.to_owned()),
            self.stops_at.map(|at| format!("A stack waits for it until {at:.0}.")),
            self.reason.clone(),
        ];
        let to_hold = self.to_hold.iter().cloned();
        details.into_iter().flatten().chain(to_hold).chain(finding_lines(&self.findings)).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        self.overview().chain(self.details().iter().map(|line| format!("  {line}"))).collect()
    }
}
