//! What an upgrade needs to know from Kubernetes beyond nodes and pods, and where to find it.

use super::{ApiUse, Evidence, NodeClass, NodePool, REMOVED_APIS, helm};
use crate::{Minor, WAIVE_ANNOTATION, fleet::version_numbers, kube::Meta};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// They write objects of their own, and go on to the new API by themselves.
const BUILT_IN_MANAGERS: [&str; 3] =
    ["api-priority-and-fairness-config-", "eks-internal", "kube-controller-manager"];

/// What is read in one go, and needs one set of rights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    NodePools,
    Components,
    /// The objects of the kinds that lose an API in this version.
    RemovedIn(Minor),
    /// The API server's count of requests to deprecated APIs.
    Metric,
    HelmReleases,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterFacts {
    pub pools: Vec<NodePool>,
    pub classes: Vec<NodeClass>,
    pub components: Vec<Component>,
    pub api_uses: Vec<ApiUse>,
    /// The Secrets of Helm releases that could not be read.
    pub unreadable: BTreeSet<String>,
    /// What the annotations of these objects waive.
    pub waivers: BTreeSet<String>,
}

/// A workload whose version has to suit the cluster's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    pub software: Software,
    pub workload: String,
    /// Its image's tag, or else its label. Absent if neither is a version.
    pub version: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Software {
    Karpenter,
    ClusterAutoscaler,
    KubeProxy,
    VpcCni,
    Coredns,
}

impl Software {
    /// By the end of an image's name, which a mirror keeps.
    fn of(repository: &str) -> Option<Self> {
        let known = [
            ("/karpenter/controller", Self::Karpenter),
            ("/cluster-autoscaler", Self::ClusterAutoscaler),
            ("/kube-proxy", Self::KubeProxy),
            ("/amazon-k8s-cni", Self::VpcCni),
            ("/coredns", Self::Coredns),
        ];
        known.into_iter().find(|(end, _)| repository.ends_with(end)).map(|(_, it)| it)
    }

    /// The EKS add-on that would take its place.
    pub fn addon(self) -> Option<&'static str> {
        match self {
            Self::KubeProxy => Some(super::addons::KUBE_PROXY),
            Self::VpcCni => Some(super::addons::VPC_CNI),
            Self::Coredns => Some("coredns"),
            Self::Karpenter | Self::ClusterAutoscaler => None,
        }
    }
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Metadata,
    spec: Option<Spec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub resource_version: Option<String>,
    labels: Option<BTreeMap<String, serde_json::Value>>,
    annotations: Option<BTreeMap<String, serde_json::Value>>,
    managed_fields: Option<Vec<Writer>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Writer {
    manager: String,
    operation: String,
    api_version: String,
}

#[derive(Deserialize)]
struct WorkloadSpec {
    template: Option<Template>,
}

#[derive(Deserialize)]
struct Template {
    spec: Option<Containers>,
}

#[derive(Deserialize)]
struct Containers {
    containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Container {
    image: Option<String>,
}

impl Metadata {
    pub fn reference(&self, kind: &str) -> String {
        Meta::named(self.namespace.as_deref().unwrap_or_default(), &self.name).reference(kind)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key)?.as_str()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key)?.as_str()
    }
}

impl ClusterFacts {
    /// Takes what matters from an object of any kind, and passes over most kinds unread.
    pub fn take_in(
        &mut self,
        api_version: &str,
        kind: &str,
        json: &[u8],
    ) -> serde_json::Result<()> {
        let metadata = match (api_version, kind) {
            ("karpenter.sh/v1", "NodePool") => {
                let (pool, metadata) = NodePool::read(json)?;
                self.pools.push(pool);
                metadata
            }
            ("karpenter.k8s.aws/v1", "EC2NodeClass") => {
                let (class, metadata) = NodeClass::read(json)?;
                self.classes.push(class);
                metadata
            }
            ("apps/v1", "Deployment" | "DaemonSet") => {
                self.workload(kind, serde_json::from_slice(json)?)
            }
            ("v1", "Secret") => return helm::read(json, self),
            _ if REMOVED_APIS.iter().any(|api| api.kind == kind) => {
                let Object::<serde::de::IgnoredAny> { metadata, .. } =
                    serde_json::from_slice(json)?;
                self.writers(api_version, kind, &metadata);
                metadata
            }
            _ => return Ok(()),
        };
        let codes = metadata.annotation(WAIVE_ANNOTATION).into_iter().flat_map(|it| it.split(','));
        self.waivers
            .extend(codes.map(|code| format!("{}:{}", code.trim(), metadata.reference(kind))));
        Ok(())
    }

    /// From the text of `/metrics`.
    pub fn take_in_metrics(&mut self, text: &str) {
        let samples =
            text.lines().filter_map(|it| it.strip_prefix("apiserver_requested_deprecated_apis{"));
        for sample in samples {
            let label = |name: &str| {
                let mut pairs = sample.split([',', '}']).filter_map(|it| it.split_once('='));
                pairs.find(|(key, _)| *key == name).map_or("", |(_, value)| value.trim_matches('"'))
            };
            let (group, version) = (label("group"), label("version"));
            self.api_uses.extend(Minor::leading(label("removed_release")).map(|removed_in| {
                ApiUse {
                    object: format!("Resource/{}", label("resource")),
                    api_version: if group.is_empty() {
                        version.to_owned()
                    } else {
                        format!("{group}/{version}")
                    },
                    removed_in,
                    evidence: Evidence::Requests,
                }
            }));
        }
    }

    pub fn extend(&mut self, mut other: Self) {
        self.pools.append(&mut other.pools);
        self.classes.append(&mut other.classes);
        self.components.append(&mut other.components);
        self.api_uses.append(&mut other.api_uses);
        self.unreadable.append(&mut other.unreadable);
        self.waivers.append(&mut other.waivers);
    }

    /// Two files of a snapshot may hold the same object.
    #[must_use]
    pub fn without_repeats(mut self) -> Self {
        self.pools.sort_by(|one, other| one.name.cmp(&other.name));
        self.pools.dedup_by(|one, other| one.name == other.name);
        self.components.sort_by(|one, other| one.workload.cmp(&other.workload));
        self.components.dedup();
        self
    }

    /// What a cluster that has all of these would answer.
    #[must_use]
    pub fn about(&self, topic: Topic) -> Self {
        let uses = self.api_uses.iter().filter(|it| it.topic() == topic).cloned();
        let some =
            Self { api_uses: uses.collect(), waivers: self.waivers.clone(), ..Self::default() };
        match topic {
            Topic::NodePools => {
                Self { pools: self.pools.clone(), classes: self.classes.clone(), ..some }
            }
            Topic::Components => Self { components: self.components.clone(), ..some },
            Topic::HelmReleases => Self { unreadable: self.unreadable.clone(), ..some },
            Topic::RemovedIn(_) | Topic::Metric => some,
        }
    }

    fn workload(
        &mut self,
        kind: &str,
        Object { metadata, spec }: Object<WorkloadSpec>,
    ) -> Metadata {
        let containers = spec.and_then(|it| it.template?.spec?.containers).unwrap_or_default();
        let known = containers.iter().find_map(|container| {
            let named = container.image.as_deref()?.split('@').next()?;
            let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            let (repository, tag) = tagged.unwrap_or((named, ""));
            Some((Software::of(repository)?, tag))
        });
        self.components.extend(known.map(|(software, tag)| {
            let mut stated =
                [Some(tag), metadata.label("app.kubernetes.io/version")].into_iter().flatten();
            let version = stated.find(|it| it.contains('.') && version_numbers(it).len() >= 2);
            Component {
                software,
                workload: metadata.reference(kind),
                version: version.map(str::to_owned),
            }
        }));
        metadata
    }

    fn writers(&mut self, api_version: &str, kind: &str, metadata: &Metadata) {
        let (built_in, writers): (Vec<_>, Vec<_>) = (metadata.managed_fields.iter().flatten())
            .partition(|it| BUILT_IN_MANAGERS.iter().any(|own| it.manager.starts_with(own)));
        // EKS applies some objects of its own, which the user could not change.
        let is_built_in = writers.is_empty() && !built_in.is_empty();
        let applied = metadata.annotation(LAST_APPLIED).filter(|_| !is_built_in);
        let applied = applied.and_then(|it| serde_json::from_str::<Writer>(it).ok());
        // A manager has one entry for what it applies, but keeps one for each version that it updated with.
        let written = writers.into_iter().map(|it| match &*it.operation {
            "Apply" => (&*it.api_version, Evidence::Applied),
            _ => (&*it.api_version, Evidence::Written),
        });
        let stated = applied.iter().map(|it| &*it.api_version).chain([api_version]);
        let uses = stated.map(|it| (it, Evidence::Applied)).chain(written);
        let uses = uses.filter_map(|(used, evidence)| {
            ApiUse::of(metadata.reference(kind), used, kind, evidence)
        });
        self.api_uses.extend(uses);
    }
}
