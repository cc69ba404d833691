//! A world that copies a real cluster, with stand-ins for whatever its snapshot leaves out.

use super::{
    leaving::EKS_HOOK,
    node_template::{Details, learn_shape},
};
use crate::world::{
    World,
    settings::Settings,
    state::{
        AutoScalingGroup, Cause, IN_SERVICE, Machine, ManagedGroup, Recipe, SSM_PREFIX, STANDBY,
        State, TemplateSpec, WorldEvent, ZONES,
    },
};
use noderoll_core::{
    Minor, TemplateVersion,
    fleet::{
        Addon, AddonVersion, EksCluster, Insight, Instance, LaunchSource, LaunchTemplateVersion,
        LifecycleHook, Member, NodeGroup, ScalingGroup, Subnet, TargetHealth, TemplateRef,
    },
    kube::{NODEGROUP_LABEL, Node, Object, Pod, Typed},
    upgrade::ClusterFacts,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// The load balancer's own default.
const USUAL_DEREGISTRATION: Duration = Duration::from_secs(300);
/// No size in a snapshot may exhaust memory.
const MOST_MADE_UP: u32 = 10_000;

/// A snapshot's contents. Any part may be empty.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub objects: Vec<Object>,
    pub aws_auth: Option<BTreeMap<String, String>>,
    /// The control plane's, for a cluster that EKS does not describe.
    pub kubernetes_version: Option<String>,
    pub cluster: Option<EksCluster>,
    pub node_groups: Vec<NodeGroup>,
    pub insights: Vec<Insight>,
    pub addons: Vec<Addon>,
    /// By add-on and Kubernetes version.
    pub addon_versions: BTreeMap<(String, Minor), Vec<AddonVersion>>,
    pub facts: ClusterFacts,
    pub scaling_groups: Vec<ScalingGroup>,
    pub templates: Vec<LaunchTemplateVersion>,
    pub instances: Vec<Instance>,
    pub subnets: Vec<Subnet>,
    /// By target group ARN, or under the empty name if that is unknown.
    pub targets: BTreeMap<String, Vec<TargetHealth>>,
    /// Of every target group. By default, five minutes.
    pub deregistration_delay: Option<Duration>,
    /// Each workload's pods take as long to start as their timestamps say that they did.
    pub learns_pod_starts: bool,
}

impl World {
    /// The inventory's cluster name and version, where it has them, replace those in `settings`.
    ///
    /// [`Self::ignored`] lists how the copy differs from the real thing.
    pub fn from_inventory(settings: Settings, inventory: Inventory) -> Self {
        let world = Self::new(settings);
        world.with(|state| state.establishing(|state| state.take_stock(inventory)));
        world
    }
}

impl State {
    fn take_stock(&mut self, inventory: Inventory) {
        let nodes: Vec<_> = inventory.objects.iter().filter_map(Node::of).collect();
        let stated = inventory.kubernetes_version.as_deref().and_then(Minor::leading);
        let running = nodes.iter().filter_map(|node| node.kubelet_minor());
        let version =
            stated.or(running.chain(inventory.node_groups.iter().map(|it| it.version)).max());
        let eks = &mut self.aws.eks;
        eks.exists = inventory.cluster.is_some() || !inventory.node_groups.is_empty();
        eks.cluster.version = version.unwrap_or(eks.cluster.version);
        eks.cluster = inventory.cluster.unwrap_or(eks.cluster.clone());
        (eks.insights, eks.accepts_any_release) = (inventory.insights, true);
        eks.versions.addons =
            inventory.addons.into_iter().map(|it| (it.name.clone(), it)).collect();
        (eks.versions.offered, self.kube.facts) = (inventory.addon_versions, inventory.facts);
        self.aws.subnets = inventory.subnets.into_iter().map(|s| (s.id.clone(), s)).collect();
        let bound = inventory.objects.iter().filter_map(|object| Pod::of(object)?.node.clone());
        let names = nodes.iter().map(|node| node.meta.name.clone()).chain(bound);
        self.aws.node_names = names.map(|name| name.to_string()).collect();
        inventory.templates.into_iter().for_each(|template| self.stock_template(template));

        let details = Details::new(&inventory.objects, inventory.instances);
        let mut groups: BTreeMap<_, _> =
            inventory.scaling_groups.into_iter().map(|group| (group.name.clone(), group)).collect();
        let mut owners = BTreeMap::new();
        for mut view in inventory.node_groups {
            let name = view.scaling_groups.first().cloned();
            let name = name.unwrap_or_else(|| format!("eks-{}", view.name));
            groups
                .entry(name.clone())
                .or_insert_with(|| stand_in_group(&name, &view, &details, &self.aws.subnets));
            owners.insert(name.clone(), view.name.clone());
            view.scaling_groups = vec![name];
            if view.status == "UPDATING" {
                view.status = "ACTIVE".to_owned();
            }
            view.template.iter().for_each(|template| self.ensure_template(template));
            let group = ManagedGroup {
                view,
                scripts: Default::default(),
                resize_error: None,
                rollover: None,
            };
            self.aws.eks.groups.insert(group.view.name.clone(), group);
        }
        let mut unsettled = Vec::new();
        for (name, group) in groups {
            for arn in &group.target_groups {
                self.aws.target_groups.entry(arn.clone()).or_default().delay =
                    inventory.deregistration_delay.unwrap_or(USUAL_DEREGISTRATION);
            }
            unsettled.extend(self.stock_group(group, owners.remove(&name), &details));
        }
        self.adopt(inventory.objects, inventory.aws_auth, inventory.learns_pod_starts);
        self.bring_to_life(unsettled, &inventory.targets, nodes.is_empty());
    }

    fn stock_template(&mut self, version: LaunchTemplateVersion) {
        let catalogue = &mut self.aws.catalogue;
        let mut image = version.image;
        if let Some(resolved) = image.clone().filter(|_| version.image_from_ssm) {
            let parameter = format!("/{}/{}", version.id, version.number);
            image = Some(format!("{SSM_PREFIX}{parameter}"));
            catalogue.parameters.insert(parameter, resolved);
        }
        let template = catalogue.entry_with_id(&version.id, &version.name);
        let spec =
            TemplateSpec { image, instance_type: version.instance_type, ..Default::default() };
        template.versions.insert(version.number, spec);
        if version.is_default {
            template.default = version.number;
        }
    }

    /// A version that something runs exists, even if the snapshot does not describe it.
    fn ensure_template(&mut self, used: &TemplateRef) {
        let template = self.aws.catalogue.entry_with_id(&used.id, &used.name);
        let number = match used.version {
            TemplateVersion::Number(number) => number,
            TemplateVersion::Latest => template.latest().max(1),
            TemplateVersion::Default => template.default,
        };
        template.versions.entry(number).or_default();
    }

    /// Returns the members that were on their way in or out.
    fn stock_group(
        &mut self,
        mut view: ScalingGroup,
        node_group: Option<String>,
        details: &Details,
    ) -> Vec<Member> {
        let (name, members) = (view.name.clone(), std::mem::take(&mut view.members));
        members.iter().flat_map(|member| &member.template).for_each(|t| self.ensure_template(t));
        match &view.source {
            LaunchSource::Configuration(name) => {
                self.aws.catalogue.configurations.entry(name.clone()).or_default();
            }
            LaunchSource::Template(template) => self.ensure_template(template),
            LaunchSource::Mixed { template, overrides } => {
                let own = overrides.iter().flat_map(|choice| &choice.template);
                own.chain([template]).for_each(|template| self.ensure_template(template));
            }
        }
        if view.zones.is_empty() {
            view.zones = members.iter().map(|member| member.zone.to_string()).collect();
            view.zones.extend(members.is_empty().then(|| ZONES[0].to_owned()));
            view.zones.sort();
            view.zones.dedup();
        }
        let mut group = AutoScalingGroup::new(view);
        group.hooks.extend(node_group.is_some().then(|| LifecycleHook {
            name: EKS_HOOK.to_owned(),
            on_terminate: true,
            heartbeat_seconds: 1800,
        }));
        group.node_group = node_group;
        learn_shape(&mut group, &members, details);
        self.aws.groups.insert(name.clone(), group);

        let mut unsettled = Vec::new();
        for member in members {
            if self.aws.machines.contains_key(&member.id) {
                continue;
            }
            self.stock_machine(&name, &member, details);
            let booting =
                member.state.starts_with("Pending") && !details.nodes.contains_key(&member.id);
            if booting || member.is_leaving() {
                unsettled.push(member.clone());
            }
            let state =
                if member.state.contains(STANDBY) { STANDBY } else { IN_SERVICE }.to_owned();
            self.group_mut(&name)
                .members
                .insert(member.id.clone(), Member { state: state.into(), ..member });
        }
        unsettled
    }

    fn stock_machine(&mut self, group: &str, member: &Member, details: &Details) {
        let (node, instance) = (details.nodes.get(&member.id), details.instances.get(&member.id));
        let source = match (&member.template, &member.configuration) {
            (Some(template), _) => LaunchSource::Template(TemplateRef::clone(template)),
            (None, name) => LaunchSource::Configuration(name.clone().unwrap_or_default()),
        };
        let mut recipe: Recipe = self.recipe(&source, 0).unwrap_or_default();
        recipe.spec.instance_type = Some(member.instance_type.to_string());
        let usual = self.design(member.id.clone(), group, &member.zone, &recipe);
        let labels = |node: &Arc<Node>| {
            node.meta.labels.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        let machine = Machine {
            state: "running",
            configuration: member.configuration.clone(),
            image: instance.map_or(usual.image, |instance| instance.image.clone()),
            launched: instance.map_or(usual.launched, |instance| instance.launched),
            node_name: node.map_or(usual.node_name, |node| node.meta.name.to_string()),
            kubelet: node.and_then(|node| node.kubelet_minor()).unwrap_or(usual.kubelet),
            labels: node.map_or(usual.labels, labels),
            joined: node.map(|_| self.now),
            ..usual
        };
        self.aws.machines.insert(member.id.clone(), machine);
        if node.is_some() {
            self.record(WorldEvent::Joined { instance: member.id.clone() });
        }
    }

    fn bring_to_life(
        &mut self,
        unsettled: Vec<Member>,
        targets: &BTreeMap<String, Vec<TargetHealth>>,
        invent_nodes: bool,
    ) {
        for name in Vec::from_iter(self.aws.groups.keys().cloned()) {
            let group = &self.aws.groups[&name];
            let arns = group.view.target_groups.clone();
            let settled = group.active().filter(|m| !unsettled.iter().any(|it| it.id == m.id));
            for id in Vec::from_iter(settled.map(|member| member.id.clone())) {
                if invent_nodes {
                    self.finish_booting(&id);
                }
                for arn in &arns {
                    let listed = targets.get(arn).or(targets.get("")).into_iter().flatten();
                    let known = listed.into_iter().find(|target| target.instance == id);
                    self.register_established(arn, &id, known);
                }
            }
            self.review_soon(&name);
        }
        for member in unsettled {
            match member.is_leaving() {
                true => self.begin_leaving(&member.id, Cause::Unhealthy),
                false => self.start(member),
            }
        }
    }
}

/// The Auto Scaling group of a node group, worked out from its nodes.
fn stand_in_group(
    name: &str,
    owner: &NodeGroup,
    details: &Details,
    subnets: &BTreeMap<String, Subnet>,
) -> ScalingGroup {
    let version = TemplateVersion::Number(1);
    let template = TemplateRef { id: format!("lt-{name}"), name: name.to_owned(), version };
    let own = (details.nodes.iter())
        .filter(|(_, node)| node.meta.labels.get(NODEGROUP_LABEL) == Some(&owner.name));
    let member = |id: &str, zone: &str, instance_type: Option<&str>| Member {
        id: id.to_owned(),
        zone: zone.into(),
        instance_type: instance_type.unwrap_or_default().into(),
        state: IN_SERVICE.into(),
        healthy: true,
        template: Some(template.clone().into()),
        ..Member::default()
    };
    let mut members: Vec<Member> = own
        .map(|(id, node)| {
            let instance_type = node.meta.labels.get("node.kubernetes.io/instance-type");
            member(id, node.zone().unwrap_or(ZONES[0]), instance_type)
        })
        .collect();
    let zones = owner.subnets.iter().filter_map(|id| Some(subnets.get(id)?.zone.clone()));
    let mut zones: BTreeSet<String> = zones.filter(|zone| !zone.is_empty()).collect();
    zones.extend(members.iter().map(|it| it.zone.to_string()));
    if details.nodes.is_empty() {
        let zone = zones.iter().map(String::as_str).cycle().chain(std::iter::repeat(ZONES[0]));
        let made_up = (0..owner.sizes.desired.min(MOST_MADE_UP)).zip(zone);
        members.extend(made_up.map(|(at, zone)| member(&format!("i-{name}-{at}"), zone, None)));
    }
    ScalingGroup {
        name: name.to_owned(),
        members,
        source: LaunchSource::Template(template),
        sizes: owner.sizes,
        zones: Vec::from_iter(zones),
        subnets: owner.subnets.clone(),
        target_groups: Vec::new(),
        classic_balancers: Vec::new(),
        suspended: Default::default(),
        tags: BTreeMap::new(),
        has_warm_pool: false,
        protects_new: false,
        checks_targets: false,
        deleting: false,
    }
}
