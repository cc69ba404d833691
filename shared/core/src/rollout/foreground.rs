//! What a rollout cannot do safely from one process, with its record in the cluster.

use super::Plan;
use crate::{Code, Finding, SKEW_SECONDS, after, kube::Node, span};
use jiff::Timestamp;
use std::ops::RangeInclusive;

impl Plan {
    /// No setting makes up for a record that is out of reach just when the work needs it.
    pub fn refuse_downtime(&mut self) {
        for finding in self.findings.iter_mut().filter(|it| it.code == Code::ControlPlaneDowntime) {
            finding.fix = "noderoll run keeps its record in the cluster, so it needs the API \
                           throughout. Run three, or roll this group from a stack."
                .to_owned();
        }
    }

    /// `host` is the node of the pod that the command itself runs in.
    pub fn refuse_own_node(&mut self, host: &Node) {
        if host.instance_id().is_some_and(|id| self.replace.iter().any(|it| it == id)) {
            let message = format!(
                "This command runs in a pod on {}, which it would drain.",
                host.reference()
            );
            let fix = "Run it outside the cluster, or on a node of another group.";
            self.lead_with(
                Finding::blocker(Code::RunsOnOldNode, message, fix).about([host.reference()]),
            );
        }
    }
}

/// Leases hold times of day, so a wrong clock could take one that is live. The API server said
/// `theirs`, in whole seconds, during `asked`.
pub fn clock_skew(theirs: Timestamp, asked: RangeInclusive<Timestamp>) -> Option<Finding> {
    let ahead = asked.start().duration_since(after(theirs, 1)).as_secs();
    let behind = theirs.duration_since(*asked.end()).as_secs();
    let (seconds, way) = if ahead > behind { (ahead, "ahead of") } else { (behind, "behind") };
    (seconds > SKEW_SECONDS.into()).then(|| {
        let message = format!(
            "This machine's clock is {} {way} the cluster's.",
            span(seconds.unsigned_abs())
        );
        Finding::blocker(
            Code::ClockSkew,
            message,
            "Set it, so that two processes cannot both take a rollout.",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        let at = |second| after(Timestamp::UNIX_EPOCH, second);
        let skew = |theirs| clock_skew(at(theirs), at(100)..=at(120)).map(|it| it.message);
        assert_eq!([94, 110, 125].map(skew), [None, None, None]);
        assert_eq!(skew(39).unwrap(), "This machine's clock is 1m ahead of the cluster's.");
        assert_eq!(skew(126).unwrap(), "This machine's clock is 6s behind the cluster's.");
    }
}
