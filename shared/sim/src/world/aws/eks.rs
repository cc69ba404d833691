//! The EKS API: the cluster, its managed node groups, and the requests that it refuses.

use crate::world::state::{
    Answer, Edition, ManagedGroup, Refusal, State, TemplateSpec, UpdateRecord, Wanted, WorldEvent,
};
use noderoll_core::{
    Amount, Minor, TemplateVersion,
    fleet::{
        EksProblem, NodeGroup, SizeChange, TemplateRef, Update, UpdateConfig, UpdateStatus,
        VersionChange,
    },
};
use noderoll_ports::Fault;

pub(super) fn invalid(text: impl std::fmt::Display) -> Refusal {
    Refusal::new(Fault::Rejected, "InvalidParameterException", text)
}

/// The AMI of an EKS release.
pub(super) fn image_of(release: &str) -> String {
    let digits: String = release.chars().filter(char::is_ascii_hexdigit).take(17).collect();
    format!("ami-{digits:0>17}")
}

fn numbers_in(release: &str) -> Vec<u64> {
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

impl State {
    pub(super) fn edition(&self, copy: Option<&TemplateRef>) -> Option<&Edition> {
        self.aws.eks.editions.get(&copy.map(|copy| (copy.id.clone(), copy.version))?)
    }

    pub(super) fn managed_mut(&mut self, name: &str) -> &mut ManagedGroup {
        self.aws.eks.groups.get_mut(name).unwrap_or_else(|| panic!("there is no node group {name}"))
    }

    pub(super) fn is_updating(&self, name: &str) -> bool {
        self.aws.eks.groups.get(name).is_some_and(|group| group.rollover.is_some())
    }

    /// Adds a version to EKS's own template, `copy`, which the Auto Scaling group runs.
    pub(super) fn copy_template(&mut self, copy: &str, name: &str, wanted: &Wanted) -> TemplateRef {
        let catalogue = &mut self.aws.catalogue;
        let source =
            wanted.template.as_ref().and_then(|t| catalogue.version(&t.id, t.version).ok());
        let spec = source.map(|(_, _, spec)| spec.clone()).unwrap_or_default();
        let image = spec.image.clone().unwrap_or_else(|| image_of(&wanted.release));
        let version = (spec.image.is_none() || self.kube.establishing).then_some(wanted.version);
        let template = catalogue.entry(copy);
        let number = template.push(TemplateSpec { image: Some(image.clone()), ..spec });
        let copy = template.at(TemplateVersion::Number(number));

        let mut labels = vec![("nodegroup", name.to_owned()), ("nodegroup-image", image)];
        if let Some(template) = &wanted.template {
            labels.push(("sourceLaunchTemplateId", template.id.clone()));
            labels.push(("sourceLaunchTemplateVersion", template.version.to_string()));
        }
        let labels =
            labels.into_iter().map(|(k, v)| (format!("eks.amazonaws.com/{k}"), v)).collect();
        let edition = Edition { version, labels };
        self.aws.eks.editions.insert((copy.id.clone(), copy.version), edition);
        copy
    }

    pub(super) fn update_version(
        &mut self,
        cluster: &str,
        name: &str,
        change: &VersionChange,
        token: &str,
    ) -> Answer<Update> {
        let request = format!("{name} {change:?}");
        if let Some(earlier) = self.admit_update(cluster, name, token, &request)? {
            return Ok(earlier);
        }
        let group = &self.aws.eks.groups[name].view;
        let wanted = self.interpret(group, change)?;
        let update = Update {
            replaces_nodes: true,
            template_version: change.template.as_ref().map(|(_, number)| *number),
            version: Some(wanted.version).filter(|_| !group.has_custom_ami()),
            release: Some(wanted.release.clone()).filter(|_| !group.has_custom_ami()),
            ..self.blank_update()
        };
        let index = self.open_update(name, token, request, update.clone(), Some(change.clone()));
        self.begin_rollover(name, index, wanted, change.force);
        Ok(update)
    }

    pub(super) fn update_config(
        &mut self,
        cluster: &str,
        name: &str,
        config: &UpdateConfig,
        token: &str,
    ) -> Answer<Update> {
        let request = format!("{name} {config:?}");
        if let Some(earlier) = self.admit_update(cluster, name, token, &request)? {
            return Ok(earlier);
        }
        let (Amount::Count(amount) | Amount::Percent(amount)) = config.max_unavailable;
        if !(1..=100).contains(&amount) {
            return Err(invalid("maxUnavailable must be between 1 and 100"));
        }
        if !matches!(config.strategy.as_deref(), None | Some("DEFAULT" | "MINIMAL")) {
            return Err(invalid("updateStrategy must be DEFAULT or MINIMAL"));
        }
        let update = self.blank_update();
        let index = self.open_update(name, token, request, update.clone(), None);
        let (name, config) = (name.to_owned(), config.clone());
        self.after(self.timings.eks_step, move |state| {
            state.managed_mut(&name).view.update_config = config;
            state.close_update(index, UpdateStatus::Successful, None);
        });
        Ok(update)
    }

    pub(super) fn resize_node_group(
        &mut self,
        cluster: &str,
        name: &str,
        change: SizeChange,
        token: &str,
    ) -> Answer<Update> {
        let request = format!("{name} {change:?}");
        if let Some(earlier) = self.admit_update(cluster, name, token, &request)? {
            return Ok(earlier);
        }
        let SizeChange { min, max, desired } = change;
        let was = self.describe_node_group(name).sizes;
        let (least, most, size) =
            (min.unwrap_or(was.min), max.unwrap_or(was.max), desired.unwrap_or(was.desired));
        // Unlike Auto Scaling, EKS lets no bound take the desired size along.
        if most == 0 || !(least..=most).contains(&size) {
            return Err(invalid(format!(
                "Desired size {size} must lie from {least} to {most}, and the maximum be 1 or more"
            )));
        }
        let update = self.blank_update();
        let index = self.open_update(name, token, request, update.clone(), None);
        let group = self.managed_mut(name).view.scaling_groups[0].clone();
        let error = self.managed_mut(name).resize_error.clone();
        self.after(self.timings.eks_step, move |state| {
            let is_applied = error.is_none() && state.resize(&group, min, max, desired).is_ok();
            let status = if is_applied { UpdateStatus::Successful } else { UpdateStatus::Failed };
            state.close_update(index, status, error);
        });
        Ok(update)
    }

    /// The earlier update, if the request is a repeat.
    fn admit_update(
        &self,
        cluster: &str,
        name: &str,
        token: &str,
        request: &str,
    ) -> Answer<Option<Update>> {
        let eks = &self.aws.eks;
        let status = &eks.find_group(cluster, name)?.view.status;
        check_token(token)?;
        match eks.tokens.get(token) {
            Some((first, index)) if first == request => {
                Ok(Some(eks.updates[*index].update.clone()))
            }
            Some(_) => Err(invalid("The client request token was used with other parameters.")),
            None if status == "ACTIVE" || status == "DEGRADED" => Ok(None),
            None => {
                let text = format!("Nodegroup cannot be updated as it is in {status} state");
                Err(Refusal::new(Fault::Conflict, "ResourceInUseException", text))
            }
        }
    }

    fn interpret(&self, group: &NodeGroup, change: &VersionChange) -> Answer<Wanted> {
        let (template, image) = match &change.template {
            Some((id, number)) => self.requested_template(group, id, *number)?,
            None => (group.template.clone(), None),
        };
        if !group.has_custom_ami() {
            if image.is_some() {
                return Err(invalid(
                    "The launch template cannot add an image id to this nodegroup",
                ));
            }
            // Of the two documented meanings of an omitted version, this one does more harm.
            let version = change.version.unwrap_or(self.aws.eks.cluster.version);
            let release = self.requested_release(group, version, change.release.as_deref())?;
            return Ok(Wanted { template, version, release });
        }
        if change.version.is_some() || change.release.is_some() {
            return Err(invalid(
                "You cannot specify the field kubernetesVersion or releaseVersion when using \
                 custom AMIs.",
            ));
        }
        if change.template.is_none() {
            return Err(invalid(
                "Launch template details can't be null for Custom ami type node group",
            ));
        }
        let release = image.ok_or_else(|| invalid("The launch template must name an image id"))?;
        Ok(Wanted { template, version: group.version, release })
    }

    /// The template and the image that it names.
    fn requested_template(
        &self,
        group: &NodeGroup,
        id: &str,
        number: u64,
    ) -> Answer<(Option<TemplateRef>, Option<String>)> {
        let Some(own) = &group.template else {
            return Err(invalid("The nodegroup was not created with a launch template"));
        };
        if id != own.id && id != own.name {
            return Err(invalid(
                "The launch template is not the one the nodegroup was created with",
            ));
        }
        let version = TemplateVersion::Number(number);
        let found = self.aws.catalogue.describe(&own.id, version).map_err(|no| invalid(no.1))?;
        Ok((Some(TemplateRef { version, ..own.clone() }), found.image))
    }

    fn requested_release(
        &self,
        group: &NodeGroup,
        version: Minor,
        release: Option<&str>,
    ) -> Answer<String> {
        let eks = &self.aws.eks;
        if version > eks.cluster.version {
            return Err(invalid(format!(
                "Nodegroup Kubernetes version {version} is above the cluster's, {}",
                eks.cluster.version
            )));
        }
        let latest = (eks.latest_release(&group.ami_type, version)).ok_or_else(|| {
            invalid(format!("AMI Type {} is not supported for {version}", group.ami_type))
        })?;
        // The newest release that the model knows can be older than a snapshot's.
        let outruns = version == group.version && numbers_in(&group.release) > numbers_in(&latest);
        let release = release.unwrap_or(if outruns { &group.release } else { &latest }).to_owned();
        let is_current = version == group.version && release == group.release;
        // Bottlerocket numbers its releases by its own versions.
        let matches_version =
            group.ami_type.starts_with("BOTTLEROCKET") || Minor::leading(&release) == Some(version);
        let exists = eks.accepts_any_release || eks.releases(version).contains(&release);
        if !(is_current || matches_version && exists) {
            return Err(invalid(format!(
                "Requested Nodegroup release version {release} is invalid for Kubernetes {version}"
            )));
        }
        let earlier = (version, numbers_in(&release)) < (group.version, numbers_in(&group.release));
        let is_rollback = version.next() == eks.cluster.version
            && version < group.version
            && self.now < eks.versions.rollback_until;
        if earlier && !is_rollback {
            return Err(invalid("A nodegroup cannot move to an earlier Kubernetes or AMI version"));
        }
        Ok(release)
    }

    pub(super) fn blank_update(&self) -> Update {
        let number = self.aws.eks.updates.len() + self.aws.eks.versions.updates.len() + 1;
        Update {
            id: format!("{number:08x}-0000-4000-8000-{:012x}", self.now.as_second()),
            replaces_nodes: false,
            status: UpdateStatus::InProgress,
            created: self.now,
            template_version: None,
            version: None,
            release: None,
            errors: Vec::new(),
        }
    }

    fn open_update(
        &mut self,
        name: &str,
        token: &str,
        request: String,
        update: Update,
        change: Option<VersionChange>,
    ) -> usize {
        self.managed_mut(name).view.status = "UPDATING".to_owned();
        self.record(WorldEvent::UpdateStarted { group: name.to_owned(), id: update.id.clone() });
        let eks = &mut self.aws.eks;
        eks.tokens.insert(token.to_owned(), (request, eks.updates.len()));
        eks.updates.push(UpdateRecord { group: name.to_owned(), update, change, finished: None });
        eks.updates.len() - 1
    }

    /// The group is ACTIVE again however the update ended.
    pub(super) fn close_update(
        &mut self,
        index: usize,
        status: UpdateStatus,
        error: Option<EksProblem>,
    ) {
        let record = &mut self.aws.eks.updates[index];
        record.update.status = status;
        record.update.errors.extend(error);
        record.finished = Some(self.now);
        let (group, id) = (record.group.clone(), record.update.id.clone());
        let view = &mut self.managed_mut(&group).view;
        view.status = if view.health_issues.is_empty() { "ACTIVE" } else { "DEGRADED" }.to_owned();
        self.record(WorldEvent::UpdateFinished { group, id, status });
    }
}

pub(super) fn check_token(token: &str) -> Answer<()> {
    match (33..=126).contains(&token.len()) {
        true => Ok(()),
        false => Err(invalid("The client request token must be between 33 and 126 characters.")),
    }
}
