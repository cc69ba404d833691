//! Until when EKS supports a Kubernetes version, and what staying on it costs.

use crate::Minor;
use jiff::Timestamp;
use serde::Serialize;

/// At AWS's list prices: $0.60 for a cluster's hour, where standard support takes $0.10.
const EXTRA_DOLLARS_A_YEAR: u32 = (60 - 10) * 24 * 365 / 100;

/// From DescribeClusterVersions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SupportDates {
    pub version: Minor,
    pub released: Option<Timestamp>,
    pub standard_ends: Timestamp,
    pub extended_ends: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SupportPhase {
    Standard,
    Extended,
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Support {
    pub phase: SupportPhase,
    pub standard_ends: Timestamp,
    pub extended_ends: Timestamp,
    /// After this EKS upgrades the control plane by itself, and nothing else.
    pub forced_upgrade: Timestamp,
    /// What extended support adds, now or once it begins. Zero if the cluster has opted out.
    pub extended_dollars_a_year: u32,
}

impl Support {
    /// `takes_extended` is the cluster's upgrade policy.
    pub fn of(dates: SupportDates, takes_extended: bool, now: Timestamp) -> Self {
        let SupportDates { standard_ends, extended_ends, .. } = dates;
        let forced_upgrade = if takes_extended { extended_ends } else { standard_ends };
        let phase = match now {
            _ if now < standard_ends => SupportPhase::Standard,
            _ if now < forced_upgrade => SupportPhase::Extended,
            _ => SupportPhase::Ended,
        };
        let extended_dollars_a_year = if takes_extended { EXTRA_DOLLARS_A_YEAR } else { 0 };
        Self { phase, standard_ends, extended_ends, forced_upgrade, extended_dollars_a_year }
    }
}

#[cfg(test)]
mod tests {
    use super::{SupportPhase::*, *};

    #[test]
    fn the_policy_decides_when_eks_upgrades_and_what_it_costs() {
        let day = |date: &str| format!("{date}T00:00:00Z").parse::<Timestamp>().unwrap();
        let (standard_ends, extended_ends) = (day("2026-03-23"), day("2027-03-23"));
        let dates =
            SupportDates { released: None, version: Minor(32), standard_ends, extended_ends };
        for (takes_extended, today, wanted) in [
            (true, "2026-03-22", (Standard, extended_ends, 4380)),
            (true, "2026-03-23", (Extended, extended_ends, 4380)),
            (true, "2027-03-23", (Ended, extended_ends, 4380)),
            (false, "2026-03-22", (Standard, standard_ends, 0)),
            (false, "2026-03-23", (Ended, standard_ends, 0)),
        ] {
            let it = Support::of(dates, takes_extended, day(today));
            assert_eq!(
                (it.phase, it.forced_upgrade, it.extended_dollars_a_year),
                wanted,
                "{today}"
            );
        }
    }
}
