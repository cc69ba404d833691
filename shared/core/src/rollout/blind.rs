//! What a plan is worth when the cluster could not be read.

use super::Plan;
use crate::{Code, Finding};

impl Plan {
    /// `refusal` says why the cluster cannot be read. Only EKS can replace nodes without it.
    pub fn note_unseen_cluster(&mut self, refusal: Finding, may_roll_blind: bool) {
        if self.steps.is_empty() {
            return;
        }
        self.findings.retain(|finding| *finding != kubernetes_not_checked());
        if may_roll_blind && !self.needs_cluster() {
            let message =
                "ClusterAccess is none, so no pod, budget, volume or webhook was checked.";
            let fix = "Run kubectl apply -f rbac.yaml, and deploy with ClusterAccess=rbac.";

            return self.lead_with(Finding::warning(Code::RolledBlind, message, fix));
        }
        self.findings.retain(|finding| finding.code != Code::NoClusterAccess);
        self.lead_with(refusal);
    }

    /// Some group has to be drained by us.
    pub fn needs_cluster(&self) -> bool {
        self.findings.iter().any(|finding| finding.code == Code::NoClusterAccess)
    }
}

/// For a plan that was given no cluster, until its maker says what that means.
pub fn kubernetes_not_checked() -> Finding {
    let message = "The Kubernetes checks did not run: there is no access to the cluster.";
    let fix = "Give noderoll access to the cluster, or add its nodes and pods to the snapshot.";
    Finding::note(Code::NotRun, message, fix)
}
