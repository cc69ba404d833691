//! One self-contained page about a rollout, rehearsed or real.
//!
//! It holds no script, and its policy forbids every request.

mod charts;
pub mod course;
mod history;
mod page;

pub use history::write_history;

use crate::output::Problem;
use course::{Course, Wait};
use noderoll_core::{
    Finding, Release, Target,
    rollout::{RolloutSpec, Step},
    some_of, span,
    upgrade::ClusterVersion,
};
use serde::Serialize;
use std::path::Path;

const GROUPS_NAMED: usize = 4;

pub struct Page<'a> {
    /// `Rehearsal` or `Rollout`.
    pub kind: &'static str,
    pub subject: &'a str,
    pub tags: Vec<String>,
    pub tone: Tone,
    pub headline: String,
    pub reason: String,
    pub figures: Vec<Figure>,
    pub steps: &'a [Step],
    pub course: &'a Course,
    pub stall: Option<&'a Wait>,
    pub capacity: Vec<Sample>,
    /// Which nodes `capacity` counts.
    pub capacity_scope: &'static str,
    pub workloads: &'a [Workload],
    pub findings: &'a [Finding],
    pub facts: Vec<(&'static str, String)>,
    /// A heading, and what the page cannot show.
    pub limits: (&'static str, Vec<&'static str>),
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Wary,
    Bad,
    Open,
}

pub struct Figure {
    pub name: &'static str,
    pub value: String,
    pub remark: String,
}

/// It holds until the next one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    pub at: f64,
    pub ready: u32,
    /// Ready and not cordoned.
    pub schedulable: u32,
}

#[derive(Serialize)]
pub struct Workload {
    pub workload: String,
    pub desired: u32,
    pub ready_before: u32,
    pub lowest_ready: u32,
    pub ready_after: u32,
    pub moves: u64,
}

impl Workload {
    /// Of the pods that were ready at the start, at the worst moment.
    pub fn share_kept(&self) -> f64 {
        match self.ready_before {
            0 => 1.0,
            before => f64::from(self.lowest_ready) / f64::from(before),
        }
    }
}

pub fn write(path: &Path, page: &Page) -> Result<(), Problem> {
    std::fs::write(path, page::render(page).into_string()).map_err(|error| {
        Problem::BadInput(format!("The report cannot be written to {}: {error}.", path.display()))
    })
}

/// Such as "workers in shop, to launch template version 7".
pub fn describe_spec(spec: &RolloutSpec, steps: &[Step]) -> String {
    let (cluster, upgrade) = (spec.cluster.as_deref().unwrap_or_default(), &spec.upgrade);
    match (upgrade.downgrade_to, upgrade.version) {
        (Some(version), _) => return format!("cluster {cluster}, back to {version}"),
        (_, Some(ClusterVersion::Minor(version))) => {
            return format!("cluster {cluster}, to {version}");
        }
        (_, Some(ClusterVersion::Current)) => {
            return format!("cluster {cluster}, up to its control plane");
        }
        (None, None) => {}
    }
    let mut groups: Vec<&str> = spec.groups.iter().map(|group| group.name()).collect();
    let found = steps.iter().flat_map(|step| {
        step.route.as_ref().map_or(std::slice::from_ref(&step.group), |it| &it.sources)
    });
    groups.extend(found.filter(|it| !spec.groups.contains(it)).map(|it| it.name()));
    let mut text = match &spec.tag {
        Some(tag) if groups.is_empty() => format!("groups tagged {tag}"),
        _ => some_of(groups, GROUPS_NAMED),
    };
    text.extend(spec.cluster.as_ref().map(|cluster| format!(" in {cluster}")));
    let Target { template_version, kubernetes_version, release, .. } = &spec.target;
    let goals = [
        spec.move_to.as_ref().map(|it| it.name().to_owned()),
        match spec.versions.is_empty() {
            true => template_version.map(|version| format!("launch template version {version}")),
            false => Some("each group's launch template version".to_owned()),
        },
        kubernetes_version.map(|version| format!("Kubernetes {version}")),
        release.as_ref().map(|release| match release {
            Release::Latest => "the latest release".to_owned(),
            Release::Exact(release) => format!("release {release}"),
        }),
    ];
    let goals: Vec<String> = goals.into_iter().flatten().collect();
    if goals.is_empty() { text } else { format!("{text}, to {}", goals.join(" and ")) }
}

pub fn step_facts(steps: &[Step]) -> impl Iterator<Item = (&'static str, String)> {
    steps.iter().map(|step| ("Step", format!("{} {}", step.group, step.change())))
}

/// Seconds since the start, or a length of time, in words.
pub fn moment(seconds: f64) -> String {
    span(seconds.round() as u64)
}
