//! What is fixed about a world, and how long things take in it.

use jiff::Timestamp;
use noderoll_core::Minor;
use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Settings {
    pub seed: u64,
    /// The time of day at which the world starts.
    pub epoch: Timestamp,
    pub cluster: String,
    pub version: Minor,
    /// Off, instances still boot, and a subscriber can join them to a real cluster.
    pub kubernetes: bool,
    /// Off, calls are only counted. A long rehearsal makes millions.
    pub logs_calls: bool,
    pub timings: Timings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 0,
            // 2026-12-01 09:00 UTC
            epoch: Timestamp::constant(1_796_115_600, 0),
            cluster: "demo".to_owned(),
            version: Minor(34),
            kubernetes: true,
            logs_calls: true,
            timings: Timings::default(),
        }
    }
}

impl Settings {
    pub fn seeded(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// For a world that real processes call: the true time of day, and short waits.
    pub fn real_time() -> Self {
        Self { epoch: Timestamp::now(), timings: Timings::brisk(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timings {
    /// One call's round trip.
    pub call: Duration,
    /// Until Auto Scaling acts on a change.
    pub scaling: Duration,
    /// From launch to `InService`.
    pub launch: Duration,
    /// From launch to a Ready node.
    pub boot: Duration,
    /// From power-off until the instance and its node are gone.
    pub shutdown: Duration,
    /// Until a health check notices a change.
    pub health_check: Duration,
    /// Between attempts at a launch that fails.
    pub launch_retry: Duration,
    pub spot_notice: Duration,
    /// A managed update's setup, its scale-down, and a whole configuration update.
    pub eks_step: Duration,
    /// EKS's wait between draining a node and terminating it.
    pub eks_settle: Duration,
    /// What users report beyond EKS's documented times: before and after all the nodes, and for each.
    pub eks_overhead: Duration,
    pub eks_node_overhead: Duration,
    /// Between EKS's rounds of evictions on a node.
    pub eks_retry: Duration,
    /// What EKS allows a node for joining, and for draining.
    pub eks_limit: Duration,
    /// An update of the control plane, and of an add-on.
    pub eks_hop: Duration,
    pub eks_addon: Duration,
    /// After a hop, EKS turns the next away for this long, and shows no update.
    pub eks_cooldown: Duration,
    /// Until Karpenter has read the cluster's new version.
    pub drift_delay: Duration,
    /// From scheduling to Ready.
    pub pod_start: Duration,
    /// From eviction until the pod is gone, if its grace period allows.
    pub pod_stop: Duration,
    pub volume_detach: Duration,
    /// Until a volume is taken from a node that died holding it.
    pub forced_detach: Duration,
    /// Boot, pod start and pod stop times vary by up to this fraction either way.
    pub jitter: f64,
}

impl Default for Timings {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            call: Duration::from_millis(20),
            scaling: seconds(2),
            launch: seconds(20),
            boot: seconds(90),
            shutdown: seconds(30),
            health_check: seconds(20),
            launch_retry: seconds(60),
            spot_notice: seconds(120),
            eks_step: seconds(10),
            eks_settle: seconds(60),
            eks_overhead: Duration::ZERO,
            eks_node_overhead: Duration::ZERO,
            eks_retry: seconds(5),
            eks_limit: seconds(900),
            eks_hop: seconds(600),
            eks_addon: seconds(60),
            eks_cooldown: Duration::ZERO,
            drift_delay: seconds(300),
            pod_start: seconds(10),
            pod_stop: seconds(5),
            volume_detach: seconds(10),
            forced_detach: seconds(360),
            jitter: 0.0,
        }
    }
}

impl Timings {
    /// Short enough to sit through.
    pub fn brisk() -> Self {
        let millis = Duration::from_millis;
        Self {
            call: Duration::ZERO,
            scaling: millis(50),
            launch: millis(200),
            boot: millis(500),
            shutdown: millis(200),
            health_check: millis(200),
            launch_retry: millis(1000),
            spot_notice: millis(10_000),
            eks_step: millis(200),
            eks_settle: millis(200),
            eks_retry: millis(100),
            eks_limit: millis(10_000),
            eks_hop: millis(500),
            eks_addon: millis(200),
            drift_delay: millis(200),
            pod_start: millis(200),
            pod_stop: millis(100),
            volume_detach: millis(200),
            forced_detach: millis(5000),
            ..Self::default()
        }
    }
}
