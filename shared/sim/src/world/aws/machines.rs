//! Instances, from launch to a running kubelet.

use crate::world::state::{
    ACCOUNT, Cause, Flaw, IN_SERVICE, Machine, PENDING, Recipe, State, TemplateSpec, WARM,
    WorldEvent,
};
use noderoll_core::{
    TemplateVersion,
    fleet::{Instance, LaunchSource, Member, Override, TemplateRef},
    kube::{Effect, Resources, Taint},
};
use std::sync::Arc;

/// For a template that a snapshot describes only in part.
const UNKNOWN_IMAGE: &str = "ami-unknown";
pub(super) const USUAL_TYPE: &str = "m6i.2xlarge";
const USUAL_ROOM: Resources =
    Resources { cpu_millis: 8000, memory_bytes: 32 << 30, gpus: 0, pods: 110 };

impl State {
    /// What the group would launch now, or Auto Scaling's reason why it cannot.
    pub(super) fn recipe(&self, source: &LaunchSource, turn: usize) -> Result<Recipe, String> {
        let catalogue = &self.aws.catalogue;
        let from_template = |template: &TemplateRef, choice: &Override| {
            let template = choice.template.as_ref().unwrap_or(template);
            let (found, number, spec) =
                catalogue.version(&template.id, template.version).map_err(|no| no.1)?;
            let spec = TemplateSpec {
                image: choice.image.clone().or(spec.image.clone()),
                instance_type: choice.instance_type.clone().or(spec.instance_type.clone()),
                ..spec.clone()
            };
            let template = Some(found.at(TemplateVersion::Number(number)));
            Ok::<_, String>(Recipe { template, spec, weight: choice.weight, ..Recipe::default() })
        };
        let recipe = match source {
            LaunchSource::Configuration(name) => Recipe {
                spec: (catalogue.configurations.get(name).cloned())
                    .ok_or_else(|| format!("Launch configuration {name} does not exist."))?,
                configuration: Some(name.clone()),
                ..Recipe::default()
            },
            LaunchSource::Template(template) => from_template(template, &Override::default())?,
            LaunchSource::Mixed { template, overrides } => {
                let choice = overrides.get(turn % overrides.len().max(1));
                from_template(template, &choice.cloned().unwrap_or_default())?
            }
        };
        let image = catalogue.resolve(recipe.spec.image.as_deref().unwrap_or(UNKNOWN_IMAGE));
        Ok(Recipe { image: image.ok_or("The launch template names no valid AMI.")?, ..recipe })
    }

    /// Makes a stopped instance, and its entry for the group's list.
    pub(super) fn manufacture(&mut self, group: &str, zone: &str, recipe: Recipe) -> Member {
        let id = format!("i-{:09x}{:08x}", self.rng.u64(..1 << 36), self.aws.machines.len() + 1);
        let machine = self.design(id.clone(), group, zone, &recipe);
        if let Some(subnet) = machine.subnet.as_ref().and_then(|id| self.aws.subnets.get_mut(id)) {
            subnet.free_addresses = subnet.free_addresses.saturating_sub(1);
        }
        let member = Member {
            id: id.clone(),
            zone: zone.into(),
            instance_type: machine.instance_type.clone().into(),
            state: WARM.into(),
            healthy: true,
            protected: false,
            weight: recipe.weight,
            template: recipe.template.map(Arc::new),
            configuration: recipe.configuration,
        };
        self.aws.machines.insert(id, machine);
        member
    }

    pub(super) fn design(
        &mut self,
        id: String,
        group: &str,
        zone: &str,
        recipe: &Recipe,
    ) -> Machine {
        let node_name = self.unused_node_name();
        let owner = &self.aws.groups[group];
        let instance_type = recipe.spec.instance_type.as_ref().or(owner.usual_type.as_ref());
        let instance_type = instance_type.map_or(USUAL_TYPE, String::as_str);
        let edition = self.edition(recipe.template.as_ref());
        let mut labels = owner.labels.clone();
        let varying = owner.varying_labels.get(zone).or(owner.varying_labels.values().next());
        labels.extend(varying.cloned().unwrap_or_default());
        labels.extend(edition.iter().flat_map(|edition| edition.labels.clone()));
        labels.extend(owner.zone_labels.iter().map(|key| (key.clone(), zone.to_owned())));
        let standard = [
            ("kubernetes.io/hostname", node_name.as_str()),
            ("kubernetes.io/os", if owner.windows { "windows" } else { "linux" }),
            ("topology.kubernetes.io/zone", zone),
            ("node.kubernetes.io/instance-type", instance_type),
        ];
        labels.extend(standard.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let flaw = (recipe.spec.flaw.or(self.aws.catalogue.flaws.get(&recipe.image).copied()))
            .or_else(|| owner.novelty.as_ref()?.flaw_of(recipe));
        if let Some(Flaw::LosesLabel(key)) = flaw {
            labels.remove(key);
        }
        Machine {
            id,
            group: group.to_owned(),
            zone: zone.to_owned(),
            subnet: self.subnet_in(group, zone),
            instance_type: instance_type.to_owned(),
            flaw,
            image: recipe.image.clone(),
            template: recipe.template.clone(),
            configuration: recipe.configuration.clone(),
            launched: self.now,
            state: "stopped",
            windows: owner.windows,
            boot: recipe.spec.boot.or(owner.boot),
            node_name,
            kubelet: (recipe.spec.kubelet.or(edition.and_then(|edition| edition.version)))
                .or(self.aws.eks.versions.image_version)
                .unwrap_or(self.aws.eks.cluster.version),
            labels,
            joined: None,
            cause: None,
            stopped: None,
        }
    }

    fn unused_node_name(&mut self) -> String {
        let mut number = self.aws.node_names.len() as u32;
        loop {
            number += 1;
            let [_, high, middle, low] = number.to_be_bytes();
            let name = format!("ip-10-{high}-{middle}-{low}.ec2.internal");
            if self.aws.node_names.insert(name.clone()) {
                return name;
            }
        }
    }

    /// The group's roomiest subnet in a zone.
    pub(super) fn subnet_in(&self, group: &str, zone: &str) -> Option<String> {
        (self.aws.groups[group].view.subnets.iter())
            .filter_map(|id| self.aws.subnets.get(id).filter(|subnet| subnet.zone == zone))
            .max_by_key(|subnet| subnet.free_addresses)
            .map(|subnet| subnet.id.clone())
    }

    /// Powers an instance on as a member of its group.
    pub(super) fn start(&mut self, member: Member) {
        let id = member.id.clone();
        let boot = self.aws.machines[&id].boot.unwrap_or(self.timings.boot);
        let boot = self.jittered(boot);
        let protected = member.protected || self.group_of(&id).view.protects_new;
        self.enlist(Member { state: PENDING.into(), protected, ..member });
        self.record(WorldEvent::Launched { instance: id.clone() });
        if let Some(wait) = self.group_of(&id).abandons_after.take() {
            return self.later(wait, &id, Self::abandon);
        }
        self.later(self.timings.launch.min(boot), &id, Self::enter_service);
        self.later(boot, &id, Self::finish_booting);
        self.update_sees_launch(&id);
    }

    /// A launch hook gives up on it. Its successor is launched only when it has ended.
    fn abandon(&mut self, id: &str) {
        let (now, group) = (self.now, self.group_of(id));
        if let Some(launch) = group.activities.iter_mut().rfind(|it| it.description.ends_with(id)) {
            launch.ended = Some(now);
            launch.failure = Some("Instance failed to complete user's Lifecycle Action".to_owned());
        }
        let name = group.view.name.clone();
        group.review_planned = true;
        self.begin_leaving(id, Cause::Unhealthy);
        self.later(self.timings.launch_retry, &name, Self::review);
    }

    /// Adds an instance that was running before the scene began.
    pub(super) fn start_established(&mut self, member: Member) {
        let id = member.id.clone();
        self.enlist(member);
        self.finish_booting(&id);
        for target_group in self.group_of(&id).view.target_groups.clone() {
            self.register_established(&target_group, &id, None);
        }
    }

    fn enlist(&mut self, member: Member) {
        let now = self.now;
        let machine = self.machine_mut(&member.id);
        (machine.state, machine.launched) = ("running", now);
        self.group_of(&member.id).register(member);
    }

    fn enter_service(&mut self, id: &str) {
        let group = self.group_of(id);
        let Some(member) = group.members.get(id).filter(|m| m.state == PENDING) else { return };
        group.register(Member { state: IN_SERVICE.into(), ..member.clone() });
        let name = group.view.name.clone();
        if group.allows("AddToLoadBalancer") {
            for target_group in group.view.target_groups.clone() {
                self.register_target(&target_group, id, None).ok();
            }
        }
        self.review_soon(&name);
    }

    pub(super) fn finish_booting(&mut self, id: &str) {
        let now = self.now;
        let machine = self.machine_mut(id);
        if machine.is_running()
            && machine.joined.is_none()
            && machine.flaw != Some(Flaw::NeverJoins)
        {
            machine.joined = Some(now);
            let ready = machine.flaw != Some(Flaw::NeverReady);
            self.record(WorldEvent::Joined { instance: id.to_owned() });
            self.node_joins(id);
            if ready {
                self.update_sees_settled(id);
            }
        }
        self.later(self.timings.health_check, id, Self::check_targets);
    }

    /// The taints and the room that an instance's node registers with.
    pub(in crate::world) fn node_shape(&self, machine: &Machine) -> (Vec<Taint>, Resources) {
        let group = &self.aws.groups[&machine.group];
        let room = group.allocatable.get(&machine.instance_type).or(group.allocatable.get(""));
        let (mut taints, mut room) = (group.taints.clone(), room.copied().unwrap_or(USUAL_ROOM));
        taints.extend(group.startup_taints.iter().cloned());
        match machine.flaw {
            Some(Flaw::StuckTaint(key)) => taints.push(Taint::new(key, "", Effect::NoSchedule)),
            Some(Flaw::LessRoom(percent)) => room.cpu_millis = room.cpu_millis * percent / 100,
            _ => {}
        }
        (taints, room)
    }

    pub(super) fn machine_mut(&mut self, id: &str) -> &mut Machine {
        self.aws.machines.get_mut(id).unwrap_or_else(|| panic!("there is no instance {id}"))
    }

    pub(super) fn describe_instance(&self, id: &str) -> Option<Instance> {
        let machine = self.aws.machines.get(id)?;
        let group = &self.aws.groups[&machine.group];
        let mut tags = group.view.tags.clone();
        tags.insert("aws:autoscaling:groupName".to_owned(), machine.group.clone());
        if let Some(template) = &machine.template {
            tags.insert("aws:ec2launchtemplate:id".to_owned(), template.id.clone());
            tags.insert("aws:ec2launchtemplate:version".to_owned(), template.version.to_string());
        }
        let profile = format!("arn:aws:iam::{ACCOUNT}:instance-profile/{}", machine.group);
        Some(Instance {
            id: machine.id.clone(),
            image: machine.image.clone(),
            state: machine.state.to_owned(),
            launched: machine.launched,
            windows: machine.windows,
            private_dns_name: (machine.state != "terminated").then(|| machine.node_name.clone()),
            instance_profile: group.profile.clone().or(Some(profile)),
            tags,
        })
    }
}
