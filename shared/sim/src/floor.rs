//! The least time in which anything could replace a group's nodes within the limits it was given.
//!
//! It is arithmetic on a scenario's inputs, and shares no code with the engine.

use std::time::Duration;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Floor {
    /// To be replaced.
    pub nodes: u32,
    pub surge: u32,
    pub unavailable: u32,
    /// From asking for an instance until it can serve.
    pub boot: Duration,
    /// Of one node, with no budget in the way.
    pub drain: Duration,
    /// The deregistration delay, which runs beside the drain.
    pub balancer: Duration,
    /// From the canary's drain until the other nodes may follow.
    pub bake: Duration,
    /// From the first eviction to the last that the tightest budget allows. See [`pace`].
    pub budget: Duration,
}

impl Floor {
    /// One canary, then waves as wide as the surge and the unavailable nodes together.
    pub fn self_managed(&self) -> Duration {
        let Some(rest) = self.nodes.checked_sub(1) else { return Duration::ZERO };
        let canary = self.boot + self.drain + self.bake;
        let first_eviction = if self.surge == 0 { Duration::ZERO } else { self.boot };
        (canary + self.waves(rest))
            .max(self.waves(self.nodes))
            .max(first_eviction + self.budget + self.drain)
    }

    /// EKS boots once, then drains `unavailable` nodes at a time and waits `settle` after each.
    pub fn managed(&self, settle: Duration) -> Duration {
        if self.nodes == 0 {
            return Duration::ZERO;
        }
        let batches = self.nodes.div_ceil(self.unavailable.max(1));
        let drains = ((self.drain + settle) * batches).max(self.budget + self.drain + settle);
        self.boot + drains
    }

    /// All the new nodes boot at once. Then come a canary and its bake, windows of `unavailable`
    /// nodes, and the last bake, during which the last nodes leave their load balancers.
    pub fn moved(&self) -> Duration {
        let Some(rest) = self.nodes.checked_sub(1) else { return Duration::ZERO };
        let first_bake = if rest > 0 { self.bake } else { Duration::ZERO };
        let drains = self.drain * (1 + rest.div_ceil(self.unavailable.max(1))) + first_bake;
        self.boot
            + drains.max(self.budget + self.drain)
            + self.bake.max(self.balancer.saturating_sub(self.drain))
    }

    /// A replacement holds one place while its new node boots and while its old node leaves.
    fn waves(&self, nodes: u32) -> Duration {
        let width = self.surge.saturating_add(self.unavailable).max(1);
        let leave = self.drain.max(self.balancer);
        if self.surge == 0 || self.unavailable == 0 {
            return (self.boot + leave) * nodes.div_ceil(width);
        }
        // With both kinds of place, one node's boot can run beside another's drain.
        ((self.boot + leave) * nodes / width).max(self.boot.max(leave) * nodes.div_ceil(width))
    }
}

/// How long a budget that spares `allowed` pods at a time holds back the last of `pods`.
pub fn pace(pods: u32, allowed: u32, pod_start: Duration) -> Duration {
    pod_start * pods.div_ceil(allowed.max(1)).saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn group(nodes: u32, surge: u32, unavailable: u32) -> Floor {
        Floor {
            nodes,
            surge,
            unavailable,
            boot: seconds(90),
            drain: seconds(10),
            ..Floor::default()
        }
    }

    #[test]
    fn a_canary_comes_before_the_waves() {
        assert_eq!(group(0, 1, 0).self_managed(), seconds(0));
        assert_eq!(group(1, 10, 0).self_managed(), seconds(100));
        assert_eq!(group(11, 10, 0).self_managed(), seconds(200));
        assert_eq!(group(12, 0, 10).self_managed(), seconds(300));
        assert_eq!(Floor { bake: seconds(60), ..group(11, 10, 0) }.self_managed(), seconds(260));
    }

    #[test]
    fn a_load_balancer_s_delay_runs_beside_the_drain() {
        assert_eq!(
            Floor { balancer: seconds(300), ..group(3, 1, 0) }.self_managed(),
            seconds(1170)
        );
    }

    #[test]
    fn a_tight_budget_outweighs_a_wide_surge() {
        let budget = pace(100, 2, seconds(10));
        assert_eq!(Floor { budget, ..group(11, 10, 0) }.self_managed(), seconds(90 + 490 + 10));
    }

    #[test]
    fn a_move_boots_once_and_bakes_twice() {
        let moved = |nodes| Floor { bake: seconds(60), ..group(nodes, 0, 5) }.moved();
        assert_eq!([0, 1, 12].map(moved), [0, 90 + 10 + 60, 90 + 40 + 120].map(seconds));
    }

    #[test]
    fn eks_waits_after_each_batch() {
        assert_eq!(group(5, 0, 2).managed(seconds(60)), seconds(90 + 3 * 70));
    }
}
