//! The page for a real rollout, from its record.

use super::{
    Figure, Page, Sample, Tone,
    course::{Course, State},
    describe_spec, moment, step_facts, write,
};
use crate::output::Problem;
use jiff::Timestamp;
use noderoll_core::{
    GroupName, NodeStep, Status,
    rollout::{HistoryEvent, Record},
    span,
};
use std::path::Path;

const COUNTED: &str = "Capacity counts the nodes that the rollout set out to replace, and those \
    that it saw launched. The record knows nothing of other nodes, or of each workload.";
const ABRIDGED: &str = "The record keeps only the gravest findings. noderoll plan lists them all.";
const MANAGED: &str = "EKS replaces a managed group's nodes itself, so the record has only their \
    launches and terminations, as seen between two looks. Some can be missed, and then the counts \
    and the capacity shown are wrong. A new node is shown in service from its launch.";

/// `now` ends the page of a rollout that is still open.
pub fn write_history(
    path: &Path,
    record: &Record,
    history: &[HistoryEvent],
    now: Timestamp,
) -> Result<(), Problem> {
    let managed: Vec<String> = (record.steps.iter())
        .filter(|step| matches!(step.group, GroupName::Managed(_)))
        .map(|step| step.group.to_string())
        .collect();
    let mut history = history.to_vec();
    for entry in &mut history {
        if let HistoryEvent::Node { group, event } = entry
            && event.step == NodeStep::Launched
            && managed.contains(group)
        {
            event.step = NodeStep::Ready;
        }
    }
    let course = Course::of(record.created, record.finished.unwrap_or(now), &history);
    let time = moment(course.seconds);
    let status = record.outcome.as_ref().map(|outcome| outcome.status);
    let (tone, headline) = match status {
        Some(Status::Succeeded) => (Tone::Good, format!("Succeeded in {time}")),
        Some(Status::Failed) => (Tone::Bad, format!("Failed after {time}")),
        Some(Status::RolledBack) => (Tone::Wary, format!("Rolled back after {time}")),
        Some(Status::Stopped) => (Tone::Wary, format!("Stopped after {time}")),
        None => (Tone::Open, format!("Still open after {time}: {}", record.progress.phase)),
    };
    let (replaced, total) = record.nodes();
    let estimate = record.steps.iter().map(|step| step.estimate_seconds).sum();
    let figure = |name, value: String, remark: String| Figure { name, value, remark };
    let mut limits = vec![COUNTED, ABRIDGED];
    limits.extend((!managed.is_empty()).then_some(MANAGED));
    let page = Page {
        kind: "Rollout",
        subject: &describe_spec(&record.spec, &record.steps),
        tags: Vec::new(),
        tone,
        headline,
        reason: record.reason().or(record.progress.blocker.clone()).unwrap_or_default(),
        figures: vec![
            figure("Nodes replaced", replaced.to_string(), format!("of {total}")),
            figure("Duration", time, format!("the estimate was {}", span(estimate))),
            figure("Instances launched", course.new.len().to_string(), "surge included".into()),
        ],
        steps: &record.steps,
        course: &course,
        stall: course
            .stall()
            .filter(|_| matches!(status, Some(Status::Failed | Status::RolledBack))),
        capacity: capacity(&course, total),
        capacity_scope: "in this rollout",
        workloads: &[],
        findings: &record.findings,
        facts: vec![
            ("Rollout", record.id.clone()),
            ("Started", record.created.strftime("%F %T UTC").to_string()),
            ("Started by", record.starter()),
        ]
        .into_iter()
        .chain(record.steering.iter().map(|it| ("Steered", it.to_string())))
        .chain(step_facts(&record.steps))
        .collect(),
        limits: ("What the record leaves out", limits),
    };
    write(path, &page)
}

/// Old nodes that were never touched have no lane, so `total` makes up for them.
fn capacity(course: &Course, total: u32) -> Vec<Sample> {
    let mut changes = Vec::new();
    for stretch in course.old.iter().chain(&course.new).flat_map(|lane| &lane.stretches) {
        let (ready, open) = match stretch.what {
            State::Booting => continue,
            State::Old | State::New => (1, 1),
            State::Draining | State::Drained => (1, 0),
        };
        changes.push((stretch.from, ready, open));
        changes.extend((stretch.to < course.seconds).then_some((stretch.to, -ready, -open)));
    }
    changes.sort_by(|one, other| one.0.total_cmp(&other.0));
    let untouched = total.saturating_sub(course.old.len() as u32);
    let mut samples = vec![Sample { at: 0.0, ready: untouched, schedulable: untouched }];
    for together in changes.chunk_by(|one, other| one.0 == other.0) {
        let last = samples[samples.len() - 1];
        samples.pop_if(|last| last.at == together[0].0);
        samples.push(Sample {
            at: together[0].0,
            ready: last.ready.saturating_add_signed(together.iter().map(|it| it.1).sum()),
            schedulable: last
                .schedulable
                .saturating_add_signed(together.iter().map(|it| it.2).sum()),
        });
    }
    samples
}
