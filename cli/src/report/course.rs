//! Turns a rollout's events into stretches of time. Times are seconds since its start.

use jiff::Timestamp;
use noderoll_core::{NodeStep, Phase, Progress, rollout::HistoryEvent};
use serde::Serialize;
use std::collections::BTreeMap;

/// Shorter waits are the ordinary business of a rollout.
const NOTABLE_SECONDS: f64 = 30.0;
/// A worker that takes over needs up to this long to find the same blocker again.
const HAND_OVER_SECONDS: f64 = 300.0;
const WAITS_KEPT: usize = 8;

#[derive(Debug, Default)]
pub struct Course {
    pub seconds: f64,
    /// The nodes that were there at the start, in the order that they left.
    pub old: Vec<Lane>,
    /// In the order of their launch.
    pub new: Vec<Lane>,
    pub phases: Vec<Stretch<Phase>>,
    /// Each step that began, by its place in the rollout.
    pub steps: Vec<Stretch<usize>>,
    waits: Vec<Wait>,
    stall: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stretch<T> {
    pub what: T,
    pub from: f64,
    pub to: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Old,
    Draining,
    Drained,
    Booting,
    New,
}

#[derive(Debug)]
pub struct Lane {
    pub instance: String,
    pub node: Option<String>,
    pub group: String,
    pub stretches: Vec<Stretch<State>>,
    pub terminated: Option<f64>,
}

/// A time in which the rollout named one thing as being in its way.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Wait {
    pub at_seconds: f64,
    pub seconds: f64,
    pub group: String,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Replacement {
    pub instance: String,
    pub node: Option<String>,
    pub group: String,
    pub cordoned_at_seconds: Option<f64>,
    pub terminated_at_seconds: f64,
}

/// To a tenth of a second.
pub fn offset(started: Timestamp, at: Timestamp) -> f64 {
    tenths(at.duration_since(started).as_secs_f64().max(0.0))
}

fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}

impl Course {
    /// `history` may be in any order, and may repeat.
    pub fn of(started: Timestamp, ended: Timestamp, history: &[HistoryEvent]) -> Self {
        let mut course = Self { seconds: offset(started, ended), ..Self::default() };
        let (mut reports, mut events, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        for entry in history {
            match entry {
                HistoryEvent::Progress { at, group, step, progress, .. } => {
                    starts.extend(step.map(|step| (step, offset(started, *at))));
                    reports.push((offset(started, *at), group.as_str(), progress));
                }
                HistoryEvent::Node { group, event } => events.push((group, event)),
            }
        }
        reports.sort_by(|one, other| one.0.total_cmp(&other.0));
        events.sort_by_key(|(_, event)| event.at);
        course.follow_progress(&reports);

        let end = course.seconds;
        starts.sort_by(|one, other| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
        starts.dedup_by_key(|(step, _)| *step);
        let ends = starts.iter().skip(1).map(|(_, at)| *at).chain([end]);
        course.steps =
            starts.iter().zip(ends).map(|(&(what, from), to)| Stretch { what, from, to }).collect();
        let mut lanes = BTreeMap::<&str, Lane>::new();
        for (group, event) in events {
            let lane = lanes.entry(&event.instance).or_insert_with(|| Lane {
                instance: event.instance.clone(),
                node: None,
                group: group.clone(),
                stretches: Vec::new(),
                terminated: None,
            });
            lane.node = lane.node.take().or_else(|| event.node.clone());
            lane.take(event.step, offset(started, event.at), end);
        }
        (course.old, course.new) = lanes.into_values().partition(Lane::is_old);
        course.old.sort_by(|one, other| one.turn().partial_cmp(&other.turn()).expect("no NaN"));
        let launch = |lane: &Lane| lane.stretches.first().map_or(0.0, |first| first.from);
        course.new.sort_by(|one, other| launch(one).total_cmp(&launch(other)));
        course
    }

    fn follow_progress(&mut self, reports: &[(f64, &str, &Progress)]) {
        let ends = reports.iter().skip(1).map(|report| report.0).chain([self.seconds]);
        let (mut previous, mut first_since_progress, mut gave_up) = (None, 0, false);
        for (&(from, group, progress), to) in reports.iter().zip(ends) {
            let (to, what) = (to.max(from), progress.phase);
            match self.phases.last_mut() {
                Some(last) if last.what == what => last.to = to,
                _ => self.phases.push(Stretch { what, from, to }),
            }
            let before: Option<(&str, &Progress)> = previous.replace((group, progress));
            let before = before.filter(|(name, _)| *name == group).map(|(_, before)| before);
            let goes_on = |last: &Wait, reason: &String| {
                (last.group.as_str(), &last.reason) == (group, reason)
                    && from - (last.at_seconds + last.seconds) < HAND_OVER_SECONDS
            };
            match (&progress.blocker, self.waits.last_mut()) {
                (None, _) => {}
                (Some(reason), Some(last)) if goes_on(last, reason) => {
                    last.seconds = tenths(to - last.at_seconds);
                }
                (Some(reason), _) => self.waits.push(Wait {
                    at_seconds: from,
                    seconds: tenths(to - from),
                    group: group.to_owned(),
                    reason: reason.clone(),
                }),
            }
            // A group that is done also restores its settings, and the next one starts afresh.
            gave_up &= before.is_some();
            gave_up |= matches!(what, Phase::RollingBack | Phase::Restoring | Phase::Finished);
            if gave_up {
                continue;
            }
            if before.is_none_or(|before| before.replaced < progress.replaced) {
                first_since_progress = self.waits.len() - usize::from(progress.blocker.is_some());
                self.stall = None;
            }
            let latest = self.waits.len().checked_sub(1).filter(|it| *it >= first_since_progress);
            self.stall = (self.stall.into_iter().chain(latest)).max_by(|one, other| {
                self.waits[*one].seconds.total_cmp(&self.waits[*other].seconds)
            });
        }
    }

    /// The longest wait between the last node that was replaced and the start of cleaning up.
    pub fn stall(&self) -> Option<&Wait> {
        self.stall.map(|index| &self.waits[index])
    }

    pub fn longest_waits(&self) -> Vec<&Wait> {
        let mut waits: Vec<_> =
            self.waits.iter().filter(|w| w.seconds >= NOTABLE_SECONDS).collect();
        waits.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        waits.truncate(WAITS_KEPT);
        waits
    }

    /// The old nodes that were terminated, in order.
    pub fn replacements(&self) -> Vec<Replacement> {
        let replacement = |lane: &Lane| {
            Some(Replacement {
                instance: lane.instance.clone(),
                node: lane.node.clone(),
                group: lane.group.clone(),
                cordoned_at_seconds: lane.entered(State::Draining),
                terminated_at_seconds: lane.terminated?,
            })
        };
        self.old.iter().filter_map(replacement).collect()
    }
}

impl Lane {
    pub fn name(&self) -> &str {
        self.node.as_deref().unwrap_or(&self.instance)
    }

    fn is_old(&self) -> bool {
        self.stretches.first().is_some_and(|first| first.what == State::Old)
    }

    fn entered(&self, state: State) -> Option<f64> {
        self.stretches.iter().find(|stretch| stretch.what == state).map(|stretch| stretch.from)
    }

    /// Nodes that stay come last, and the untouched last of all.
    fn turn(&self) -> [f64; 2] {
        [self.terminated, self.entered(State::Draining)].map(|at| at.unwrap_or(f64::MAX))
    }

    fn take(&mut self, step: NodeStep, at: f64, end: f64) {
        if self.terminated.is_some() {
            return;
        }
        let was_there = match step {
            NodeStep::Launched => false,
            NodeStep::Ready => at == 0.0,
            _ => true,
        };
        if self.stretches.is_empty() && was_there {
            self.stretches.push(Stretch { what: State::Old, from: 0.0, to: end });
        }
        let serving = if self.is_old() { State::Old } else { State::New };
        let what = match step {
            NodeStep::Launched if !self.stretches.is_empty() => return,
            NodeStep::Launched => Some(State::Booting),
            NodeStep::Ready | NodeStep::Released => Some(serving),
            NodeStep::Draining => Some(State::Draining),
            NodeStep::Drained => Some(State::Drained),
            NodeStep::Terminated => None,
        };
        match self.stretches.last_mut() {
            Some(last) if Some(last.what) == what => return,
            Some(last) => last.to = at.min(end),
            None => {}
        }
        match what {
            Some(what) => self.stretches.push(Stretch { what, from: at.min(end), to: end }),
            None => self.terminated = Some(at),
        }
    }
}
