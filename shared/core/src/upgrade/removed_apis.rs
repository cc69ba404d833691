//! The APIs that Kubernetes stops serving, and who still uses them.

use super::Topic;
use crate::{Code, Finding, Minor, Severity, some_of};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const MOST_OBJECTS: usize = 100;

pub struct RemovedApi {
    pub removed_in: Minor,
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
}

/// Those of stored objects, from 1.29 on: EKS runs nothing that could still meet an earlier one.
/// Rows after 1.34 are what Kubernetes' source has scheduled.
#[rustfmt::skip]
pub const REMOVED_APIS: [RemovedApi; 13] = [
    removed(29, "flowcontrol.apiserver.k8s.io/v1beta2", "FlowSchema", "flowschemas"),
    removed(29, "flowcontrol.apiserver.k8s.io/v1beta2", "PriorityLevelConfiguration", "prioritylevelconfigurations"),
    removed(32, "flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", "flowschemas"),
    removed(32, "flowcontrol.apiserver.k8s.io/v1beta3", "PriorityLevelConfiguration", "prioritylevelconfigurations"),
    removed(34, "admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    removed(34, "admissionregistration.k8s.io/v1beta1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
    removed(37, "networking.k8s.io/v1beta1", "IPAddress", "ipaddresses"),
    removed(37, "networking.k8s.io/v1beta1", "ServiceCIDR", "servicecidrs"),
    removed(37, "storage.k8s.io/v1beta1", "VolumeAttributesClass", "volumeattributesclasses"),
    removed(38, "resource.k8s.io/v1beta1", "DeviceClass", "deviceclasses"),
    removed(38, "resource.k8s.io/v1beta1", "ResourceClaim", "resourceclaims"),
    removed(38, "resource.k8s.io/v1beta1", "ResourceClaimTemplate", "resourceclaimtemplates"),
    removed(38, "resource.k8s.io/v1beta1", "ResourceSlice", "resourceslices"),
];

const fn removed(
    minor: u32,
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
) -> RemovedApi {
    RemovedApi { removed_in: Minor(minor), api_version, kind, plural }
}

impl RemovedApi {
    /// Objects are listed through it, since a request to the old API would itself count as a use.
    pub fn successor(&self) -> String {
        successor(self.api_version)
    }
}

fn successor(api_version: &str) -> String {
    api_version.rsplit_once('/').map_or("v1".to_owned(), |(group, _)| format!("{group}/v1"))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiUse {
    pub object: String,
    pub api_version: String,
    pub removed_in: Minor,
    pub evidence: Evidence,
}

/// The surest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The manifest that was last applied.
    Applied,
    Helm,
    /// A managed field, which outlives its writer's change to a newer API.
    Written,
    /// The API server's metric, which names no caller.
    Requests,
}

impl ApiUse {
    /// Absent if that API stays.
    pub fn of(object: String, api_version: &str, kind: &str, evidence: Evidence) -> Option<Self> {
        let api =
            REMOVED_APIS.iter().find(|it| (it.api_version, it.kind) == (api_version, kind))?;
        Some(Self {
            object,
            api_version: api_version.to_owned(),
            removed_in: api.removed_in,
            evidence,
        })
    }

    pub(super) fn topic(&self) -> Topic {
        match self.evidence {
            Evidence::Applied | Evidence::Written => Topic::RemovedIn(self.removed_in),
            Evidence::Helm => Topic::HelmReleases,
            Evidence::Requests => Topic::Metric,
        }
    }
}

impl Topic {
    /// Where uses of the APIs that these versions remove can be found.
    pub fn of_removals(versions: &[Minor]) -> Vec<Self> {
        let removing =
            versions.iter().filter(|it| REMOVED_APIS.iter().any(|api| api.removed_in == **it));
        let mut topics = Vec::from_iter(removing.map(|it| Self::RemovedIn(*it)));
        topics.extend((!topics.is_empty()).then_some(Self::HelmReleases));
        topics.extend((!versions.is_empty()).then_some(Self::Metric));
        topics
    }
}

/// One finding for each API that one of `versions` removes, and each kind of evidence.
pub fn check_removed_apis(uses: &[ApiUse], versions: &[Minor]) -> Vec<Finding> {
    let mut uses = Vec::from_iter(uses.iter().filter(|it| versions.contains(&it.removed_in)));
    uses.sort_by_key(|it| it.evidence);
    let (mut seen, mut users) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for it in uses.into_iter().filter(|it| seen.insert((&it.object, &it.api_version))) {
        users
            .entry((it.removed_in, &it.api_version, it.evidence))
            .or_default()
            .insert(it.object.clone());
    }
    let finding = |(key, objects): ((Minor, &String, Evidence), BTreeSet<String>)| {
        let (version, api, evidence) = key;
        let (names, new) = (some_of(&objects, 3), successor(api));
        let (severity, usage, fix) = match evidence {
            Evidence::Applied => (
                Severity::Blocker,
                format!("was last used to apply {names}"),
                format!("Change the manifest to {new}, and apply it again."),
            ),
            Evidence::Helm => (
                Severity::Blocker,
                format!("is in the manifests of {names}"),
                format!("Upgrade the release to a chart that uses {new}."),
            ),
            Evidence::Written => (
                Severity::Warning,
                format!("has been used to write {names}"),
                "See who wrote it with kubectl get --show-managed-fields, and check that they \
                 have moved on."
                    .to_owned(),
            ),
            Evidence::Requests => (
                Severity::Warning,
                format!("has been called since the API server started, for {names}"),
                "Find the caller in the audit log, by the annotation k8s.io/deprecated.".to_owned(),
            ),
        };
        let message = format!("Kubernetes {version} no longer serves {api}, which {usage}.");
        Finding::new(severity, Code::RemovedApi, message, fix)
            .about(objects.into_iter().take(MOST_OBJECTS))
            .at(version)
    };
    users.into_iter().map(finding).collect()
}
