//! What was asked for one group, and how many of its nodes that lets go at once.

use super::{readiness::NodeRules, settings::Settings};
use crate::{Amount, drain, fleet::ScalingGroup};
use serde::{Deserialize, Serialize};

const JOIN_SECONDS: u32 = 900;
const WINDOWS_JOIN_SECONDS: u32 = 1800;
/// Added to the sum of one node's limits, for retries and a forced drain's overtime.
const SLACK_SECONDS: u32 = 300;
/// More than any group holds, and few enough that sums of weighted counts cannot overflow.
const MOST_AT_ONCE: u32 = 100_000;
pub(crate) const WORKER_SURGE: Amount = Amount::Percent(10);

/// What was asked, and what kind of group it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSpec {
    pub group: String,
    /// The template version to give the group. Absent: follow what the group says.
    pub version: Option<u64>,
    pub settings: Settings,
    pub max_unavailable: Option<Amount>,
    pub drain: drain::Options,
    /// For a control plane, the number of its nodes in all groups.
    pub control_plane: Option<u32>,
    pub windows: bool,
}

impl GroupSpec {
    pub fn subject(&self) -> String {
        format!("AutoScalingGroup/{}", self.group)
    }

    pub(crate) fn join_seconds(&self) -> u32 {
        let default = if self.windows { WINDOWS_JOIN_SECONDS } else { JOIN_SECONDS };
        self.settings.join_seconds.unwrap_or(default)
    }

    /// Longer than one node can take to come and another to go, within all their own limits.
    pub(crate) fn node_seconds(&self, rules: &NodeRules) -> u32 {
        let node = self.join_seconds() + self.drain.timeout_seconds + rules.balancer_seconds;
        node + self.settings.pod_ready_seconds + SLACK_SECONDS
    }

    /// Replacing a node takes the API down, and the user has accepted that.
    pub(crate) fn expects_downtime(&self) -> bool {
        self.control_plane.is_some_and(|size| size <= 2)
            && self.settings.allow_control_plane_downtime
    }

    pub(crate) fn window(&self, group: &ScalingGroup) -> Window {
        let node = group.members.iter().filter_map(|m| m.weight).max().unwrap_or(1).max(1);
        let units = |amount: Amount| match amount {
            Amount::Count(count) => count.min(MOST_AT_ONCE).saturating_mul(node),
            Amount::Percent(0) => 0,
            Amount::Percent(_) => amount.of(group.sizes.desired).max(node),
        };
        let surge = match self.settings.max_surge {
            Some(amount) => units(amount),
            None if self.control_plane.is_some() => 0,
            // Pods that are bound to a zone need a spare node in that zone.
            None => units(WORKER_SURGE).max(units(Amount::Count(group.zones.len() as u32))),
        };
        let unavailable = self.max_unavailable.map_or(if surge == 0 { node } else { 0 }, units);
        let window = Window { surge, unavailable, node };
        if self.control_plane.is_some() { window.narrowed() } else { window }
    }
}

/// In capacity units, which are nodes unless the group weighs its instance types.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub surge: u32,
    pub unavailable: u32,
    /// The weight of the heaviest instance.
    pub node: u32,
}

impl Window {
    pub fn width(self) -> u32 {
        self.surge.saturating_add(self.unavailable)
    }

    /// At most one node: by surge if any is allowed.
    pub fn narrowed(self) -> Self {
        let surge = self.surge.min(self.node);
        let unavailable = if surge == 0 { self.unavailable.min(self.node) } else { 0 };
        Self { surge, unavailable, node: self.node }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_surge_can_still_be_added_to() {
        let settings = Settings { max_surge: Some(Amount::Count(u32::MAX)), ..Settings::default() };
        let spec = GroupSpec { settings, ..GroupSpec::default() };
        let window = spec.window(&ScalingGroup::default());
        assert_eq!(window.surge.checked_add(window.node), Some(MOST_AT_ONCE + 1));
    }
}
