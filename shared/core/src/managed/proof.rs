//! Whether a managed group's nodes really run a target.
//!
//! A failed update leaves mixed nodes under the old configuration, so the configuration alone
//! proves nothing.

use super::change::change_for;
use crate::{
    Release, Target, TemplateVersion,
    fleet::{LaunchSource, Member, NodeGroup, ScalingGroup, Update, UpdateStatus, VersionChange},
    kube::Labels,
};
use jiff::Timestamp;
use std::collections::BTreeMap;

const IMAGE_LABEL: &str = "eks.amazonaws.com/nodegroup-image";
const TEMPLATE_VERSION_LABEL: &str = "eks.amazonaws.com/sourceLaunchTemplateVersion";

/// One reading of a group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GroupReading {
    pub group: NodeGroup,
    pub scaling: Vec<ScalingGroup>,
    /// Read only where they can matter: see `needs_updates`.
    pub updates: Vec<Update>,
    /// By instance id. Read only where they can matter: see `needs_launch_times`.
    pub launched: BTreeMap<String, Timestamp>,
    /// The nodes' labels by instance id. Read only where AWS alone leaves a doubt.
    pub labels: BTreeMap<String, Labels>,
    /// The AMI that the Auto Scaling groups launch now. Read with the labels.
    pub image: Option<String>,
}

impl GroupReading {
    pub fn new(group: NodeGroup, scaling: Vec<ScalingGroup>) -> Self {
        let (updates, launched, labels, image) = Default::default();
        Self { group, scaling, updates, launched, labels, image }
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.scaling.iter().flat_map(|group| &group.members).filter(|member| !member.is_leaving())
    }

    /// Instances that run something other than what their Auto Scaling group now launches.
    pub fn stragglers(&self) -> impl Iterator<Item = &Member> {
        let image = self.configured_image();
        let differing = self.scaling.iter().flat_map(on_other_templates);
        differing.filter(move |member| !self.was_kept(member) && !self.is_labelled(member, image))
    }

    /// Whether its node says that it runs the group's configuration. EKS's copy of the template
    /// also gets new versions for changes that need no new node, such as a label.
    fn is_labelled(&self, member: &Member, image: Option<&str>) -> bool {
        self.labels.get(&member.id).is_some_and(|labels| {
            let version = self.group.template.as_ref().map(|it| it.version.to_string());
            image.is_some()
                && labels.get(IMAGE_LABEL) == image
                && labels.get(TEMPLATE_VERSION_LABEL) == version.as_deref()
        })
    }

    /// The AMI of the group's release, if that is known.
    fn configured_image(&self) -> Option<&str> {
        if self.group.has_custom_ami() {
            return Some(&self.group.release);
        }
        let Some(failure) = self.last_failure() else { return self.image.as_deref() };
        let mut failed = self.replacements().filter(|update| update.created >= failure);
        if failed.all(|update| update.release.as_ref() == Some(&self.group.release)) {
            return self.image.as_deref();
        }
        // The Auto Scaling group may still launch the AMI of an update that failed.
        let earlier = self.members().find(|member| self.is_from_before(member, failure))?;
        self.labels.get(&earlier.id)?.get(IMAGE_LABEL)
    }

    fn is_from_before(&self, member: &Member, moment: Timestamp) -> bool {
        self.launched.get(&member.id).is_some_and(|at| *at < moment)
    }

    /// EKS may keep the nodes that a failed attempt at the same target had already made.
    fn was_kept(&self, member: &Member) -> bool {
        let Some(launched) = self.launched.get(&member.id) else { return false };
        let earlier = self.replacements().filter(|update| update.created <= *launched);
        let maker = earlier.max_by_key(|update| update.created);
        self.last_failure().is_none()
            && maker.is_some_and(|update| {
                has_failed(update) && after(update, &self.group) == self.group
            })
    }

    pub(super) fn replacements(&self) -> impl Iterator<Item = &Update> {
        self.updates.iter().filter(|update| update.replaces_nodes)
    }

    pub fn needs_launch_times(&self) -> bool {
        self.last_failure().is_some()
            || (self.replacements().any(has_failed) && self.stragglers().next().is_some())
    }

    pub fn needs_labels(&self, target: &Target) -> bool {
        is_configured_for(&self.group, target) && !self.is_busy() && !self.is_at(target)
    }

    pub fn running_update(&self) -> Option<&Update> {
        let running = self.updates.iter().filter(|u| u.status == UpdateStatus::InProgress);
        running.max_by_key(|update| update.replaces_nodes)
    }

    pub fn is_busy(&self) -> bool {
        is_changing(&self.group) || self.running_update().is_some()
    }

    /// When the updates that failed since the last good one began.
    fn last_failure(&self) -> Option<Timestamp> {
        let good = self.replacements().filter(|update| update.status == UpdateStatus::Successful);
        let last_good = good.map(|update| update.created).max();
        let failed =
            self.replacements().filter(|update| has_failed(update)).map(|update| update.created);
        failed.filter(|created| Some(*created) >= last_good).min()
    }

    pub fn is_at(&self, target: &Target) -> bool {
        // Instances from a failed update can all match their group, yet not its configuration.
        let none_from_a_failure = self.last_failure().is_none_or(|failure| {
            let image = self.configured_image();
            self.members().all(|it| self.is_from_before(it, failure) || self.is_labelled(it, image))
        });
        is_configured_for(&self.group, target)
            && !self.is_busy()
            && self.stragglers().next().is_none()
            && none_from_a_failure
    }
}

fn has_failed(update: &Update) -> bool {
    matches!(update.status, UpdateStatus::Failed | UpdateStatus::Cancelled)
}

fn on_other_templates(group: &ScalingGroup) -> impl Iterator<Item = &Member> {
    let current = match &group.source {
        LaunchSource::Template(template) | LaunchSource::Mixed { template, .. } => Some(template),
        LaunchSource::Configuration(_) => None,
    };
    let current = current.map(|template| (&template.id, template.version));
    group.members.iter().filter(move |member| {
        !member.is_leaving() && member.template.as_ref().map(|t| (&t.id, t.version)) != current
    })
}

fn is_changing(group: &NodeGroup) -> bool {
    matches!(group.status.as_str(), "UPDATING" | "CREATING")
}

/// A group's history takes a call per update, so it is read only when it can change the answer.
pub fn needs_updates(group: &NodeGroup, target: &Target) -> bool {
    is_changing(group) || is_configured_for(group, target)
}

fn is_configured_for(group: &NodeGroup, target: &Target) -> bool {
    // An unresolved `latest` cannot be compared.
    target.release != Some(Release::Latest) && has_applied(group, &change_for(group, target, false))
}

/// The group as it will be at `target`, as far as that is known.
pub fn at_target(group: &NodeGroup, target: &Target) -> NodeGroup {
    let (mut after, change) = (group.clone(), change_for(group, target, false));
    if let (Some(template), Some((_, number))) = (&mut after.template, change.template) {
        template.version = TemplateVersion::Number(number);
    }
    after.version = change.version.unwrap_or(group.version);
    after.release = change.release.unwrap_or_else(|| "latest".to_owned());
    after
}

pub fn has_applied(group: &NodeGroup, change: &VersionChange) -> bool {
    let template = group.template.as_ref().map(|template| template.version);
    change
        .template
        .as_ref()
        .is_none_or(|(_, number)| template == Some(TemplateVersion::Number(*number)))
        && change.version.is_none_or(|version| version == group.version)
        && change.release.as_ref().is_none_or(|release| *release == group.release)
}

/// Whether `update`, once it succeeds, leaves the group at `target`.
pub fn leads_to(update: &Update, group: &NodeGroup, target: &Target) -> bool {
    update.replaces_nodes && is_configured_for(&after(update, group), target)
}

fn after(update: &Update, group: &NodeGroup) -> NodeGroup {
    let mut after = group.clone();
    if let (Some(template), Some(number)) = (&mut after.template, update.template_version) {
        template.version = TemplateVersion::Number(number);
    }
    after.version = update.version.unwrap_or(group.version);
    after.release = update.release.clone().unwrap_or(after.release);
    after
}
