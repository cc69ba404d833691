//! What is shown of a rollout. The record itself holds a signed URL, and is never printed.

use crate::output::finding_lines;
use jiff::Timestamp;
use noderoll_core::{
    Code, Finding, LeftBehind, Phase,
    rollout::{Control, Record, Step, Waiter},
    some_of, span,
};
use serde::Serialize;

const ID_SHOWN: usize = 12;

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
    started: Timestamp,
    finished: Option<Timestamp>,
    seconds_left: u64,
    /// When it must stop, because a stack is waiting.
    stops_at: Option<Timestamp>,
    code: Option<Code>,
    objects: Vec<String>,
    left_behind: Vec<LeftBehind>,
    reason: Option<String>,
    findings: Vec<Finding>,
}

impl Summary {
    pub fn of(record: &Record, control: &Control, now: Timestamp) -> Self {
        let (replaced, total) = record.nodes();
        let outcome = record.outcome.as_ref();
        let running = outcome.is_none();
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
            started: record.created,
            finished: record.finished,
            seconds_left: record.seconds_left(now),
            stops_at: (running && record.waiter != Waiter::Nobody).then_some(record.stop_at),
            code: outcome.map(|outcome| outcome.cause.code),
            objects: outcome.map(|outcome| outcome.cause.objects.clone()).unwrap_or_default(),
            left_behind: outcome
                .map_or(&record.left_behind, |outcome| &outcome.left_behind)
                .clone(),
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
            "{id}  {:.0}  {:<11} {nodes:>9} nodes  {}",
            self.started,
            self.state,
            some_of(&self.groups, 3)
        )
    }

    /// The headline, and what each step changes.
    pub fn overview(&self) -> impl Iterator<Item = String> {
        let steps = self.stages.iter().map(|step| format!("  {} {}", step.group, step.change()));
        std::iter::once(self.headline()).chain(steps)
    }

    pub fn lines(&self) -> Vec<String> {
        let details = [
            self.current_group.as_ref().map(|group| {
                format!("{group}: {}, about {} left", self.phase, span(self.seconds_left))
            }),
            self.blocker.as_ref().map(|blocker| format!("Waiting: {blocker}")),
            self.stops_at.map(|at| format!("A stack waits for it until {at:.0}.")),
            self.reason.clone(),
        ];
        let details = details.into_iter().flatten().chain(finding_lines(&self.findings));
        self.overview().chain(details.map(|line| format!("  {line}"))).collect()
    }
}
