//! How long nodes take to boot and pods to start, and what that makes of a rollout's length.

use crate::{
    fleet::Instance,
    kube::{Node, Pod},
};
use jiff::Timestamp;
use std::time::Duration;

/// For when the cluster's own timestamps say nothing.
pub const USUAL_BOOT: Duration = Duration::from_secs(90);
pub const WINDOWS_BOOT: Duration = Duration::from_secs(480);
pub const CONTROL_PLANE_BOOT: Duration = Duration::from_secs(240);
pub const USUAL_POD_START: Duration = Duration::from_secs(10);
/// Readiness that came later than this is taken to have been lost and regained.
const LONGEST_PLAUSIBLE: Duration = Duration::from_secs(1800);

/// Times that the user gave. They go before those of the cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GivenTimes {
    pub boot: Option<Duration>,
    pub pod_start: Option<Duration>,
}

/// From launch to Ready.
pub fn boot_time<'a>(nodes: impl Iterator<Item = (&'a Instance, &'a Node)>) -> Option<Duration> {
    let ready = nodes.filter(|(_, node)| node.ready);
    typical(ready.filter_map(|(instance, node)| Some((instance.launched, node.ready_since?))))
}

/// From the kubelet's start of a pod to Ready.
pub fn pod_start_time<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<Duration> {
    let ready = pods.filter(|pod| pod.ready && pod.restarts.is_none());
    typical(ready.filter_map(|pod| Some((pod.started.or(pod.meta.created)?, pod.ready_since?))))
}

/// The lower median, since a failed probe can only make a time look longer than it was.
fn typical(spans: impl Iterator<Item = (Timestamp, Timestamp)>) -> Option<Duration> {
    let times = spans.filter_map(|(from, to)| Duration::try_from(to.duration_since(from)).ok());
    let mut times: Vec<_> = times.filter(|it| !it.is_zero() && *it <= LONGEST_PLAUSIBLE).collect();
    times.sort_unstable();
    times.get(times.len().checked_sub(1)? / 2).copied()
}

/// What one group's rollout waits for, one thing after another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Schedule {
    pub boots: u32,
    /// Of each.
    pub boot: Duration,
    pub drains: u32,
    /// Of each, if no budget holds it up.
    pub least_drain: Duration,
    /// Of all together, at the pace of the pods and their budgets.
    pub draining: Duration,
    /// Everything else, such as the bake.
    pub fixed: Duration,
}

impl Schedule {
    pub fn seconds(&self) -> u64 {
        let draining = if self.drains == 0 { Duration::ZERO } else { self.draining };
        let drains = draining.max(self.least_drain * self.drains);
        (self.boot * self.boots + drains + self.fixed).as_secs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{after, kube::Restarts};

    #[test]
    fn a_restart_or_a_late_probe_teaches_nothing() {
        let began = Timestamp::UNIX_EPOCH;
        let pod = |seconds| Pod {
            ready: true,
            started: Some(began),
            ready_since: Some(after(began, seconds)),
            ..Pod::default()
        };
        let restarted = Pod { restarts: Some(Restarts { count: 1, last: began }), ..pod(700) };
        let mut pods = vec![pod(0), pod(86_400), restarted];
        assert_eq!(pod_start_time(pods.iter()), None);
        pods.extend([pod(900), pod(40)]);
        assert_eq!(pod_start_time(pods.iter()), Some(Duration::from_secs(40)));
    }
}
