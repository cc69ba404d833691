//! The flags that say how long things take in the model, and what goes wrong.

use clap::ValueEnum;
use jiff::SignedDuration;
use noderoll_core::{
    managed::{REPORTED_BATCH_PAUSE, REPORTED_PHASES},
    pace::{GivenTimes, USUAL_BOOT, USUAL_POD_START},
    rollout::Plan,
    span,
};
use noderoll_sim::world::{Flaw, Timings, WhatIf, World};
use serde::{Serialize, Serializer};
use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(12 * 3600);

#[derive(Clone, clap::Args, Serialize)]
#[command(next_help_heading = "Scenario")]
pub struct Scenario {
    /// From an instance's launch until its node is Ready [default: as the group's nodes took, or 90s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    #[serde(skip)]
    pub boot_time: Option<Duration>,
    /// From a pod's scheduling until it is Ready [default: as each workload's pods took, or 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    #[serde(skip)]
    pub pod_start_time: Option<Duration>,
    #[arg(skip)]
    #[serde(flatten)]
    pub used: UsedTimes,
    /// From a pod's eviction until it is gone, if its grace period allows
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    #[serde(rename = "pod_stop_seconds", serialize_with = "as_seconds")]
    pub pod_stop_time: Duration,
    /// From an instance's power-off until it is gone
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    #[serde(rename = "shutdown_seconds", serialize_with = "as_seconds")]
    pub shutdown_time: Duration,
    /// Of every target group
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    #[serde(rename = "deregistration_seconds", serialize_with = "as_seconds")]
    pub deregistration_delay: Duration,
    /// Vary boot and pod times by up to this much either way
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    #[serde(rename = "jitter_percent")]
    pub jitter: u8,
    /// The same seed gives the same rehearsal
    #[arg(long, value_name = "NUMBER", default_value = "0")]
    pub seed: u64,
    /// Make something go wrong. Repeat for several
    #[arg(long, value_name = "MISHAP", value_enum, value_delimiter = ',')]
    pub what_if: Vec<Mishap>,
    /// When spot-loss strikes, counted from the start
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    #[serde(rename = "spot_loss_after_seconds", serialize_with = "as_seconds")]
    pub spot_loss_after: Duration,
}

/// What the model went by, from the flags or from the snapshot's timestamps.
#[derive(Clone, Copy, Default, Serialize)]
pub struct UsedTimes {
    /// Of the slowest group.
    #[serde(rename = "boot_seconds", serialize_with = "as_seconds")]
    pub boot: Duration,
    /// Of the median workload.
    #[serde(rename = "pod_start_seconds", serialize_with = "as_seconds")]
    pub pod_start: Duration,
    #[serde(rename = "shortest_pod_start_seconds", serialize_with = "as_seconds")]
    pub shortest_pod_start: Duration,
    #[serde(rename = "longest_pod_start_seconds", serialize_with = "as_seconds")]
    pub longest_pod_start: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mishap {
    /// New instances never join the cluster
    BadImage,
    /// New nodes join and stay NotReady
    NotReady,
    /// New nodes are Ready, but the workloads that move there never are
    BrokenPods,
    /// New nodes are Ready, but their DaemonSet pods never are
    BrokenDaemons,
    /// New instances fail their target groups' health checks
    UnhealthyTargets,
    /// Every launch fails for want of capacity
    NoCapacity,
    /// One instance is reclaimed, after two minutes' notice
    SpotLoss,
}

impl Mishap {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn flaw(self) -> Option<Flaw> {
        match self {
            Self::BadImage => Some(Flaw::NeverJoins),
            Self::NotReady => Some(Flaw::NeverReady),
            Self::BrokenPods => Some(Flaw::BreaksPods),
            Self::BrokenDaemons => Some(Flaw::BreaksDaemons),
            Self::UnhealthyTargets => Some(Flaw::FailsHealthChecks),
            Self::NoCapacity | Self::SpotLoss => None,
        }
    }
}

impl Scenario {
    pub fn check(&self) -> Result<(), String> {
        let mut flaws = self.what_if.iter().filter(|mishap| mishap.flaw().is_some());
        match flaws.next().and_then(|first| Some((first, flaws.find(|other| *other != first)?))) {
            Some((one, other)) => Err(format!(
                "--what-if {} and {} are both ways for an image to be bad: rehearse one at a time.",
                one.name(),
                other.name()
            )),
            None => Ok(()),
        }
    }

    pub fn timings(&self) -> Timings {
        let documented = Timings::default();
        Timings {
            boot: self.boot_time.unwrap_or(USUAL_BOOT),
            pod_start: self.pod_start_time.unwrap_or(USUAL_POD_START),
            eks_overhead: REPORTED_PHASES / 2,
            eks_node_overhead: REPORTED_BATCH_PAUSE - documented.eks_settle,
            pod_stop: self.pod_stop_time,
            shutdown: self.shutdown_time,
            jitter: f64::from(self.jitter) / 100.0,
            ..documented
        }
    }

    pub fn given_times(&self) -> GivenTimes {
        GivenTimes { boot: self.boot_time, pod_start: self.pod_start_time }
    }

    pub fn note_times(&mut self, plan: &Plan, world: &World) {
        let (usual, starts) = (self.timings(), world.pod_start_times());
        let start = |at: usize| starts.get(at).copied().unwrap_or(usual.pod_start);
        self.used = UsedTimes {
            boot: plan.outlook.schedules.iter().map(|it| it.boot).max().unwrap_or(usual.boot),
            pod_start: start(starts.len() / 2),
            shortest_pod_start: start(0),
            longest_pod_start: start(starts.len().saturating_sub(1)),
        };
    }

    pub fn what_ifs(&self) -> impl Iterator<Item = WhatIf> {
        self.what_if.iter().map(|mishap| match (mishap.flaw(), mishap) {
            (Some(flaw), _) => WhatIf::BadImage(flaw),
            (None, Mishap::SpotLoss) => WhatIf::SpotLoss(self.spot_loss_after),
            (None, _) => WhatIf::NoCapacity,
        })
    }

    /// The times, as a sentence.
    pub fn describe(&self) -> String {
        let said = |time: Duration| match time.subsec_millis() {
            0 => span(time.as_secs()),
            _ => format!("{}s", time.as_secs_f64()),
        };
        let jitter = match self.jitter {
            0 => String::new(),
            percent => format!(", give or take {percent}% (seed {})", self.seed),
        };
        let mut starts =
            [self.used.shortest_pod_start, self.used.longest_pod_start].map(said).to_vec();
        starts.dedup();
        format!(
            "Nodes boot in {}; pods start in {} and stop in {}{jitter}.",
            said(self.used.boot),
            starts.join(" to "),
            said(self.pod_stop_time)
        )
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<u64>() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => text.parse::<SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    let wanted = || "give a time such as 45s, 1.5s or 2m30s, of up to 12h".to_owned();
    parsed.filter(|time| *time <= LONGEST).ok_or_else(wanted)
}

fn percent(text: &str) -> Result<u8, String> {
    let parsed = text.strip_suffix('%').unwrap_or(text).parse().ok();
    parsed.filter(|percent| *percent <= 100).ok_or_else(|| "give 0 to 100".to_owned())
}

fn as_seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}
