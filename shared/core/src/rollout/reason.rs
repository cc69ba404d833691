//! Puts a record's result into sentences, for a stack's events, a notification or a terminal.

use super::{Record, START_OWNER, Step};
use crate::{Code, sentences, some_of};

impl Record {
    /// Absent until the rollout has ended.
    pub fn reason(&self) -> Option<String> {
        let outcome = self.outcome.as_ref()?;
        if let Some(standing) = self.standing.as_ref().filter(|_| !outcome.is_success()) {
            // What we last knew of the cluster is then no longer true.
            let is_known = outcome.cause.code != Code::VersionChanged;
            let state = if is_known { standing.halfway(&self.steps) } else { String::new() };
            return Some(sentences([&outcome.to_string(), &state]));
        }
        let done = self.steps.iter().filter(|step| step.done).map(|step| step.group.name());
        let more = match (outcome.is_success(), some_of(done, 3)) {
            (true, _) => self.warnings().map(|warnings| format!("Warnings: {warnings}")),
            (false, done) => (!done.is_empty()).then(|| format!("Already at the target: {done}.")),
        };
        Some(sentences([&outcome.to_string(), &more.unwrap_or_default()]))
    }

    /// For each thing that it changed, what the tool that created that must hold from now on.
    pub fn values_to_hold(&self) -> Vec<String> {
        let changed = Vec::from_iter(self.steps.iter().filter(|it| !it.owner_values.is_empty()));
        let is_last = |(at, step): &(usize, &&Step)| {
            changed[at + 1..].iter().all(|later| later.group != step.group)
        };
        let line = |(_, Step { group, owner_values, .. }): (usize, &Step)| {
            format!("Whatever created {group} must now hold or ignore: {owner_values}.")
        };
        changed.iter().enumerate().filter(is_last).map(|(at, step)| line((at, step))).collect()
    }

    /// Who or what started it.
    pub fn starter(&self) -> String {
        self.started_by.clone().unwrap_or_else(|| match &*self.owner {
            START_OWNER => "noderoll start".to_owned(),
            _ if self.spec.patching => "the patch schedule".to_owned(),
            resource => format!("a deploy of {resource}"),
        })
    }

    /// What preflight found, gravest first.
    pub fn warnings(&self) -> Option<String> {
        let each = self.findings.iter().map(|it| format!("{} [{}]", it.message, it.code));
        (!self.findings.is_empty()).then(|| each.collect::<Vec<_>>().join(" "))
    }
}
