//! Instances and launch templates, as the model holds them.

use super::calls::{Answer, Refusal};
use jiff::Timestamp;
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{LaunchTemplateVersion, TemplateRef},
};
use noderoll_ports::Fault;
use std::{collections::BTreeMap, time::Duration};

pub(crate) const SSM_PREFIX: &str = "resolve:ssm:";

/// One version of a launch template, or a launch configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TemplateSpec {
    /// An AMI id, or `resolve:ssm:` and a parameter's name.
    pub image: Option<String>,
    pub instance_type: Option<String>,
    /// A fault in the user data, whatever the image.
    pub flaw: Option<Flaw>,
    /// In place of the world's boot time.
    pub boot: Option<Duration>,
    /// That of its image. Without it, a node has the version of the cluster that it joins.
    pub kubelet: Option<Minor>,
}

impl TemplateSpec {
    pub fn kubelet(self, version: Minor) -> Self {
        Self { kubelet: Some(version), ..self }
    }

    /// An empty name leaves the image to EKS.
    pub fn image(image: &str) -> Self {
        Self { image: (!image.is_empty()).then(|| image.to_owned()), ..Self::default() }
    }

    pub fn flawed(self, flaw: Flaw) -> Self {
        Self { flaw: Some(flaw), ..self }
    }

    pub fn booting_in(self, boot: Duration) -> Self {
        Self { boot: Some(boot), ..self }
    }
}

pub(crate) struct Template {
    pub id: String,
    pub name: String,
    pub default: u64,
    pub versions: BTreeMap<u64, TemplateSpec>,
}

impl Template {
    pub fn latest(&self) -> u64 {
        self.versions.keys().next_back().copied().unwrap_or(0)
    }

    pub fn push(&mut self, spec: TemplateSpec) -> u64 {
        let number = self.latest().saturating_add(1);
        self.versions.insert(number, spec);
        number
    }

    pub fn at(&self, version: TemplateVersion) -> TemplateRef {
        TemplateRef { id: self.id.clone(), name: self.name.clone(), version }
    }
}

#[derive(Default)]
pub(crate) struct Catalogue {
    pub templates: Vec<Template>,
    pub configurations: BTreeMap<String, TemplateSpec>,
    pub parameters: BTreeMap<String, String>,
    /// By AMI id.
    pub flaws: BTreeMap<String, Flaw>,
}

impl Catalogue {
    /// Finds a template by name or id, and makes an empty one if there is none.
    pub fn entry(&mut self, name: &str) -> &mut Template {
        let id = self.find(name).map(|template| template.id.clone());
        self.entry_with_id(
            &id.unwrap_or_else(|_| format!("lt-{:017x}", self.templates.len() + 1)),
            name,
        )
    }

    pub fn entry_with_id(&mut self, id: &str, name: &str) -> &mut Template {
        let index =
            self.templates.iter().position(|template| template.id == id).unwrap_or_else(|| {
                let (id, name) = (id.to_owned(), name.to_owned());
                self.templates.push(Template { id, name, default: 1, versions: BTreeMap::new() });
                self.templates.len() - 1
            });
        &mut self.templates[index]
    }

    pub fn find(&self, name: &str) -> Answer<&Template> {
        self.templates.iter().find(|t| t.name == name || t.id == name).ok_or_else(|| {
            let code = match name.starts_with("lt-") {
                true => "InvalidLaunchTemplateId.NotFound",
                false => "InvalidLaunchTemplateName.NotFoundException",
            };
            Refusal::new(Fault::NotFound, code, format!("Launch template {name} does not exist."))
        })
    }

    pub fn version(
        &self,
        name: &str,
        version: TemplateVersion,
    ) -> Answer<(&Template, u64, &TemplateSpec)> {
        let template = self.find(name)?;
        let number = match version {
            TemplateVersion::Number(number) => number,
            TemplateVersion::Latest => template.latest(),
            TemplateVersion::Default => template.default,
        };
        let spec = template.versions.get(&number).ok_or_else(|| {
            let text = format!("Launch template {name} has no version {number}.");
            Refusal::new(Fault::NotFound, "InvalidLaunchTemplateId.VersionNotFound", text)
        })?;
        Ok((template, number, spec))
    }

    pub fn describe(&self, name: &str, version: TemplateVersion) -> Answer<LaunchTemplateVersion> {
        let (template, number, spec) = self.version(name, version)?;
        Ok(LaunchTemplateVersion {
            id: template.id.clone(),
            name: template.name.clone(),
            number,
            is_default: number == template.default,
            image: spec.image.as_deref().and_then(|image| self.resolve(image)),
            image_from_ssm: spec.image.as_ref().is_some_and(|image| image.starts_with(SSM_PREFIX)),
            instance_type: spec.instance_type.clone(),
        })
    }

    /// `None` for a parameter that does not exist.
    pub fn resolve(&self, image: &str) -> Option<String> {
        match image.strip_prefix(SSM_PREFIX) {
            Some(parameter) => self.parameters.get(parameter).cloned(),
            None => Some(image.to_owned()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A caller named the instance.
    Requested,
    /// Auto Scaling chose it, because the desired capacity fell.
    ScaleIn,
    /// Cluster Autoscaler named it.
    ClusterAutoscaler,
    Rebalance,
    Unhealthy,
    Refresh,
    Spot,
    /// The scene killed it.
    Failure,
    ManagedUpdate,
}

/// How a bad image or bad user data shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    /// The instance runs, and no node appears.
    NeverJoins,
    /// The node appears and stays NotReady.
    NeverReady,
    /// The node and its DaemonSet pods are Ready, but no other pod on it ever is.
    BreaksPods,
    /// Its pods, but for DaemonSets', crash each time that they have been Ready for this long.
    CrashesPods(Duration),
    /// The node is Ready, but its DaemonSet pods never are.
    BreaksDaemons,
    /// Kubernetes is content, but target groups call it unhealthy.
    FailsHealthChecks,
    /// The node lacks this label of its group.
    LosesLabel(&'static str),
    /// The node has a `NoSchedule` taint with this key, which nothing removes.
    StuckTaint(&'static str),
    /// The node offers this percentage of the usual CPU.
    LessRoom(u64),
}

/// An EC2 instance, and the node that it is or would be.
#[derive(Debug, Clone, PartialEq)]
pub struct Machine {
    pub id: String,
    /// Its Auto Scaling group.
    pub group: String,
    pub zone: String,
    pub subnet: Option<String>,
    pub instance_type: String,
    pub image: String,
    /// What its group launched it from. For a managed group, that is EKS's copy.
    pub template: Option<TemplateRef>,
    pub configuration: Option<String>,
    pub launched: Timestamp,
    /// EC2's word, such as `running`.
    pub state: &'static str,
    pub windows: bool,
    pub flaw: Option<Flaw>,
    pub boot: Option<Duration>,
    pub node_name: String,
    pub kubelet: Minor,
    /// The labels that its node registers with.
    pub labels: BTreeMap<String, String>,
    pub joined: Option<Timestamp>,
    /// Why it left, once it has begun to.
    pub cause: Option<Cause>,
    pub stopped: Option<Timestamp>,
}

impl Machine {
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn is_running(&self) -> bool {
        self.state == "running"
    }

    /// The version of the user's launch template that it runs.
    pub fn template_version(&self) -> Option<u64> {
        if self.labels.contains_key("eks.amazonaws.com/nodegroup") {
            return self.labels.get("eks.amazonaws.com/sourceLaunchTemplateVersion")?.parse().ok();
        }
        match self.template.as_ref()?.version {
            TemplateVersion::Number(number) => Some(number),
            _ => None,
        }
    }
}

/// What one launch uses, with every alias resolved.
#[derive(Debug, Clone, Default)]
pub(crate) struct Recipe {
    pub template: Option<TemplateRef>,
    pub configuration: Option<String>,
    pub spec: TemplateSpec,
    pub image: String,
    pub weight: Option<u32>,
}

pub(crate) const NO_CAPACITY: &str =
    "We currently do not have sufficient capacity in the Availability Zone.";

/// A flaw in every launch but those that are known to work.
pub(crate) struct Novelty {
    pub flaw: Flaw,
    /// A template version or a launch configuration, and its image.
    pub proven: Vec<(Option<TemplateRef>, Option<String>, String)>,
}

impl Novelty {
    pub fn flaw_of(&self, recipe: &Recipe) -> Option<Flaw> {
        let image_moves = recipe.spec.image.as_ref().is_some_and(|it| it.starts_with(SSM_PREFIX));
        let proven = self.proven.iter().any(|(template, configuration, image)| {
            (template, configuration) == (&recipe.template, &recipe.configuration)
                && (!image_moves || *image == recipe.image)
        });
        (!proven).then_some(self.flaw)
    }
}
