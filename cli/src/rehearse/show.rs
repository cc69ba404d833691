//! A rehearsal as lines for a terminal, and as a page.

use super::rehearsal::{Ending, GroupAfter, Rehearsal};
use crate::{
    output::finding_lines,
    report::{Figure, Page, Sample, Tone, course::offset, moment, step_facts},
};
use noderoll_core::{counted, sentences, some_of, span};
use std::path::Path;

const FINDINGS_SHOWN: usize = 20;
const NODES_SHOWN: usize = 6;
const WORKLOADS_SHOWN: usize = 8;
const WAITS_SHOWN: usize = 3;

pub fn lines(rehearsal: &Rehearsal, report: Option<&Path>) -> Vec<String> {
    let Rehearsal { findings, .. } = rehearsal;
    let mut lines = finding_lines(&findings[..findings.len().min(FINDINGS_SHOWN)]);
    if findings.len() > FINDINGS_SHOWN {
        let more = counted(findings.len() - FINDINGS_SHOWN, "more finding");
        lines.push(format!("--output json lists {more}."));
    }
    if !lines.is_empty() {
        lines.push(String::new());
    }
    if rehearsal.has_run() {
        lines.extend(details(rehearsal));
        lines.push(String::new());
    }
    let headline = format!("{}.", headline(rehearsal));
    lines.push(sentences([&headline, &rehearsal.caveats.join(" "), &rehearsal.reason]));
    if rehearsal.outcome == Ending::Refused {
        lines.push("To see what preflight's blockers would do, add --preflight warn.".to_owned());
    }
    lines.extend(report.map(|path| format!("The report is in {}.", path.display())));
    lines
}

fn details(rehearsal: &Rehearsal) -> Vec<String> {
    let mut lines = vec![format!("This ran on a model. {}", rehearsal.scenario.describe())];
    lines.extend((!rehearsal.ignored.is_empty()).then(|| "It assumes:".to_owned()));
    lines.extend(rehearsal.ignored.iter().map(|point| format!("  - {point}")));
    lines.push(String::new());
    let mut section = |title: &str, rows: Vec<String>| {
        let titles = std::iter::once(title).chain(std::iter::repeat(""));
        lines.extend(titles.zip(rows).map(|(title, row)| format!("{title:<19}{row}")));
    };
    section("Steps", step_facts(&rehearsal.stages).map(|(_, step)| step).collect());
    for Figure { name, value, remark } in figures(rehearsal) {
        section(name, vec![format!("{value} ({remark})")]);
    }
    let order = rehearsal.order.iter().map(|it| it.node.as_ref().unwrap_or(&it.instance));
    let order = Some(some_of(order, NODES_SHOWN)).filter(|order| !order.is_empty());
    section("Order", Vec::from_iter(order));
    let hit: Vec<_> = rehearsal.workloads.iter().filter(|it| it.share_kept() < 1.0).collect();
    let rows = (hit.iter().take(WORKLOADS_SHOWN))
        .map(|it| format!("{} of {}  {}", it.lowest_ready, it.desired, it.workload));
    let more = hit.len().checked_sub(WORKLOADS_SHOWN).filter(|more| *more > 0);
    section("Fewest ready pods", rows.chain(more.map(|more| format!("and {more} more"))).collect());
    section("Groups after", rehearsal.groups_after.iter().map(group_after).collect());
    let (title, waits) = match &rehearsal.stall {
        Some(stall) => ("Stalls", vec![stall]),
        None => ("Longest waits", rehearsal.waits.iter().take(WAITS_SHOWN).collect()),
    };
    let rows = waits.iter().map(|wait| {
        format!("at {} for {}: {}", moment(wait.at_seconds), moment(wait.seconds), wait.reason)
    });
    section(title, rows.collect());
    lines
}

pub fn page(rehearsal: &Rehearsal) -> Page<'_> {
    let sample = |sample: &noderoll_sim::world::Capacity| Sample {
        at: offset(rehearsal.started, sample.at),
        ready: sample.ready_nodes,
        schedulable: sample.schedulable_nodes,
    };
    let mut facts = vec![("Times", rehearsal.scenario.describe())];
    facts.extend(step_facts(&rehearsal.stages));
    facts.extend(rehearsal.groups_after.iter().map(|group| ("Afterwards", group_after(group))));
    facts.push(("Snapshot", rehearsal.started.strftime("%F %R UTC").to_string()));
    let mishaps = rehearsal.scenario.what_if.iter();
    Page {
        kind: "Rehearsal",
        subject: &rehearsal.subject,
        tags: mishaps.map(|mishap| format!("what if: {}", mishap.name())).collect(),
        tone: match rehearsal.outcome {
            Ending::Succeeded => Tone::Good,
            Ending::RolledBack => Tone::Wary,
            Ending::Refused | Ending::Failed => Tone::Bad,
        },
        headline: headline(rehearsal),
        reason: sentences([&rehearsal.caveats.join(" "), &rehearsal.reason]),
        figures: if rehearsal.has_run() { figures(rehearsal) } else { Vec::new() },
        steps: &rehearsal.stages,
        course: &rehearsal.course,
        stall: rehearsal.stall.as_ref(),
        capacity: rehearsal.capacity.iter().map(sample).collect(),
        capacity_scope: "in the whole cluster",
        workloads: &rehearsal.workloads,
        findings: &rehearsal.findings,
        facts,
        limits: ("What the model ignores", rehearsal.ignored.clone()),
    }
}

impl Rehearsal {
    fn has_run(&self) -> bool {
        self.course.seconds > 0.0
    }
}

fn headline(rehearsal: &Rehearsal) -> String {
    let time = span(rehearsal.seconds);
    match rehearsal.outcome {
        Ending::Succeeded if !rehearsal.has_run() => "Nothing to do".to_owned(),
        Ending::Succeeded => format!("Would succeed in {time}"),
        Ending::Refused => "Would be refused".to_owned(),
        Ending::Failed => format!("Would fail after {time}"),
        Ending::RolledBack => format!("Would be rolled back after {time}"),
    }
}

fn figures(rehearsal: &Rehearsal) -> Vec<Figure> {
    let figure = |name, value: String, remark: String| Figure { name, value, remark };
    vec![
        figure("Nodes replaced", rehearsal.replaced.to_string(), format!("of {}", rehearsal.total)),
        figure(
            "Duration",
            span(rehearsal.seconds),
            format!("at best {} to finish", span(rehearsal.floor_seconds)),
        ),
        figure(
            "Fewest Ready nodes",
            rehearsal.lowest_ready_nodes.to_string(),
            format!("{} at the start", rehearsal.ready_nodes_before),
        ),
        figure(
            "Pod moves",
            rehearsal.pod_moves.to_string(),
            format!("among {} that can move", counted(rehearsal.pods as usize, "pod")),
        ),
    ]
}

fn group_after(group: &GroupAfter) -> String {
    let GroupAfter { name, min, max, desired, suspended } = group;
    let suspended = match suspended.is_empty() {
        true => "nothing".to_owned(),
        false => some_of(suspended, suspended.len()),
    };
    format!("{name}: minimum {min}, maximum {max}, desired {desired}, {suspended} suspended")
}
