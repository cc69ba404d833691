//! What a rollout would do, worked out before anything is touched.

use super::{Step, cleanup_seconds};
use crate::{
    Cause, Code, Finding, counted, drain,
    preflight::{Group, Outlook},
    span,
    upgrade::Standing,
    waiver,
};
use serde::Serialize;

/// Waivers of each code that a record carries, to keep it small. A drain that lacks one names it.
const MOST_CARRIED: usize = 200;
/// The most that a custom resource can wait by itself.
const HOUR: u32 = 3600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Ready,
    Refused,
    NothingToDo,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plan {
    pub verdict: Verdict,
    /// Instance ids.
    pub replace: Vec<String>,
    pub findings: Vec<Finding>,
    pub estimate_seconds: u64,
    /// The groups that need work, in the order that they get it.
    #[serde(rename = "stages")]
    pub steps: Vec<Step>,
    /// What the verdict rests on, or could not see, as sentences.
    pub caveats: Vec<String>,
    /// One for each step.
    #[serde(skip)]
    pub groups: Vec<Group>,
    #[serde(skip)]
    pub outlook: Outlook,
    /// Present for an upgrade of the cluster.
    #[serde(skip)]
    pub standing: Option<Standing>,
}

impl Plan {
    pub fn new(steps: Vec<Step>, replace: Vec<String>, mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| finding.severity);
        let verdict = match steps.is_empty() {
            _ if findings.iter().any(Finding::blocks) => Verdict::Refused,
            true => Verdict::NothingToDo,
            false => Verdict::Ready,
        };
        let estimate_seconds = steps.iter().map(|step| step.estimate_seconds).sum();
        let (caveats, groups, outlook, standing) = Default::default();
        Self {
            verdict,
            replace,
            findings,
            estimate_seconds,
            steps,
            caveats,
            groups,
            outlook,
            standing,
        }
    }

    /// Adds a finding, ahead of the others that are as grave.
    pub fn lead_with(&mut self, finding: Finding) {
        if finding.blocks() {
            self.verdict = Verdict::Refused;
        }
        self.findings.insert(0, finding);
        self.findings.sort_by_key(|finding| finding.severity);
    }

    /// Tells the drains what they cannot see for themselves.
    pub fn brief(&self, drain: &mut drain::Options) {
        // A pod's own annotations are read while it is moved, but not those of these objects.
        let codes = [Code::PodPinned, Code::PodReturns, Code::LocalVolume].into_iter();
        for code in codes.chain(drain.keep_empty_dir_pods.then_some(Code::LocalData)) {
            let prefix = waiver(code, "");
            let unread = self.outlook.annotated.iter().filter(|it| {
                it.strip_prefix(&prefix).is_some_and(|object| {
                    !object.starts_with("Pod/") && !object.starts_with("ReplicaSet/")
                })
            });
            drain.waivers.extend(&unread.take(MOST_CARRIED).cloned().collect());
        }
        drain.move_single_replicas &= self.findings.iter().all(|it| it.code != Code::RolledBlind);
    }

    pub fn empty() -> Self {
        Self::new(Vec::new(), Vec::new(), Vec::new())
    }

    /// The first blocker in full, since the console shows only so much.
    pub fn refusal(&self) -> Option<Cause> {
        let mut blockers = self.findings.iter().filter(|finding| finding.blocks());
        let first = Cause::from(blockers.next()?);
        let rest = match blockers.count() {
            0 => String::new(),
            more => format!("(noderoll plan lists {}.)", counted(more, "more blocker")),
        };
        Some(first.between("", &rest))
    }

    /// A blocker if the estimate does not fit a wait of `seconds`.
    pub fn overrun(&self, seconds: u32) -> Option<Finding> {
        let usable = u64::from(seconds.saturating_sub(cleanup_seconds(&self.steps, seconds)));
        if self.estimate_seconds <= usable {
            return None;
        }
        let work = match self.standing {
            Some(_) => "The upgrade".to_owned(),
            None => format!("Replacing {}", counted(self.replace.len(), "node")),
        };
        let (takes, usable) = (span(self.estimate_seconds), span(usable));
        let message = format!("{work} takes about {takes}, but this wait leaves {usable}.");
        let fix = if seconds < HOUR {
            "Raise MaxUnavailable or MaxSurge, set Wait=false, or give the resource a WaitHandle \
             or a WaitChain."
        } else {
            "Raise MaxUnavailable or MaxSurge, roll fewer groups at once, or set Wait=false."
        };
        Some(Finding::blocker(Code::WaitTooShort, message, fix))
    }
}
