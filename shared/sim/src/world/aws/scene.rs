//! Setting the scene on the AWS side. None of this counts as a call.

use super::{eks::image_of, leaving::EKS_HOOK, machines::USUAL_TYPE};
use crate::world::{
    World,
    state::{
        ACCOUNT, AutoScalingGroup, Flaw, IN_SERVICE, ManagedGroup, REGION, State, TemplateSpec,
        Wanted, ZONES, units,
    },
};
use noderoll_core::{
    Amount, Minor, TemplateVersion,
    fleet::{
        EksCluster, Insight, LaunchSource, LifecycleHook, Member, NodeGroup, NodeSettings,
        Override, ScalingGroup, Sizes, Subnet, TemplateRef, UpdateConfig,
    },
    kube::{Effect, Resources, Taint},
};
use std::{collections::BTreeMap, time::Duration};

/// A self-managed Auto Scaling group, full of Ready nodes from the start.
#[derive(Debug, Clone, Default)]
pub struct Group {
    pub name: String,
    pub sizes: Sizes,
    /// A template's name and version. Without it or `configuration`, see [`Group::new`].
    pub template: Option<(String, TemplateVersion)>,
    pub configuration: Option<String>,
    /// Makes it a mixed instances policy. Launches take them in turn.
    pub overrides: Vec<Override>,
    pub zones: Vec<String>,
    /// The index of each first instance's zone. Without it they take the zones in turn.
    pub spread: Vec<usize>,
    /// So many of its first instances already run this version of its template.
    pub upgraded: Option<(u32, u64)>,
    pub tags: BTreeMap<String, String>,
    /// Node labels.
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// What each node offers: by default 8 CPUs, 32 GiB and 110 pods.
    pub allocatable: Option<Resources>,
    /// ARNs from [`World::add_target_group`].
    pub target_groups: Vec<String>,
    /// Only named. The model has no Classic load balancer.
    pub classic_balancers: Vec<String>,
    pub hooks: Vec<LifecycleHook>,
    pub suspended: Vec<String>,
    pub warm_pool: usize,
    /// Its first warm instances run, and have joined the cluster.
    pub warm_nodes: bool,
    pub checks_targets: bool,
    pub protected: bool,
    pub windows: bool,
}

impl Group {
    /// `desired` instances over three zones, with a minimum of 1 and room to double.
    ///
    /// It runs version 1 of the template that has its name, unless told otherwise.
    pub fn new(name: &str, desired: u32) -> Self {
        Self {
            name: name.to_owned(),
            sizes: Sizes { min: desired.min(1), max: desired * 2, desired },
            zones: ZONES.map(str::to_owned).to_vec(),
            ..Self::default()
        }
    }

    pub fn bounds(self, min: u32, max: u32) -> Self {
        Self { sizes: Sizes { min, max, ..self.sizes }, ..self }
    }

    pub fn template(self, name: &str, version: u64) -> Self {
        self.following(name, TemplateVersion::Number(version))
    }

    pub fn following(self, name: &str, version: TemplateVersion) -> Self {
        Self { template: Some((name.to_owned(), version)), ..self }
    }

    pub fn configuration(self, name: &str) -> Self {
        Self { configuration: Some(name.to_owned()), ..self }
    }

    pub fn zones(self, zones: &[&str]) -> Self {
        Self { zones: zones.iter().map(|zone| (*zone).to_owned()).collect(), ..self }
    }

    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.tags.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn taint(mut self, taint: Taint) -> Self {
        self.taints.push(taint);
        self
    }

    pub fn behind(mut self, target_group: &str) -> Self {
        self.target_groups.push(target_group.to_owned());
        self
    }

    /// A terminate hook.
    pub fn hook(mut self, name: &str, heartbeat_seconds: u32) -> Self {
        self.hooks.push(LifecycleHook {
            name: name.to_owned(),
            on_terminate: true,
            heartbeat_seconds,
        });
        self
    }

    pub fn windows(self) -> Self {
        Self { windows: true, ..self }
    }

    /// Each of its nodes runs an API server and a member of etcd.
    pub fn control_plane(self) -> Self {
        const ROLE: &str = "node-role.kubernetes.io/control-plane";
        let taint = Taint::new(ROLE, "", Effect::NoSchedule);
        self.tag("k8s.io/role/master", "1").label(ROLE, "").taint(taint)
    }
}

/// An EKS managed node group, full of Ready nodes from the start.
#[derive(Debug, Clone)]
pub struct Managed {
    /// Its name, sizes, zones, tags, labels and, if it has one, the user's template.
    pub group: Group,
    /// The cluster's, by default.
    pub version: Option<Minor>,
    /// By default not the newest, so that an unasked upgrade shows.
    pub release: Option<String>,
    /// `CUSTOM` replaces it if the template names an image.
    pub ami_type: String,
    pub update_config: UpdateConfig,
}

impl Managed {
    pub fn new(name: &str, desired: u32) -> Self {
        Self::of(Group::new(name, desired))
    }

    pub fn of(group: Group) -> Self {
        Self {
            group,
            version: None,
            release: None,
            ami_type: "AL2023_x86_64_STANDARD".to_owned(),
            update_config: UpdateConfig { max_unavailable: Amount::Count(1), strategy: None },
        }
    }

    pub fn template(self, name: &str, version: u64) -> Self {
        Self { group: self.group.template(name, version), ..self }
    }

    pub fn version(self, version: Minor) -> Self {
        Self { version: Some(version), ..self }
    }

    pub fn max_unavailable(mut self, amount: Amount) -> Self {
        self.update_config.max_unavailable = amount;
        self
    }
}

impl World {
    /// Adds a version for each image, as in [`TemplateSpec::image`]. Returns the template's id.
    pub fn add_template(&self, name: &str, images: &[&str]) -> String {
        self.with(|state| {
            let template = state.aws.catalogue.entry(name);
            for image in images {
                template.push(TemplateSpec::image(image));
            }
            template.id.clone()
        })
    }

    /// Returns the new version's number.
    pub fn add_template_version(&self, name: &str, spec: TemplateSpec) -> u64 {
        self.with(|state| state.aws.catalogue.entry(name).push(spec))
    }

    pub fn set_default_version(&self, name: &str, version: u64) {
        self.with(|state| state.aws.catalogue.entry(name).default = version);
    }

    pub fn add_configuration(&self, name: &str, spec: TemplateSpec) {
        self.with(|state| state.aws.catalogue.configurations.insert(name.to_owned(), spec));
    }

    /// Its instances no longer say what they were launched from.
    pub fn delete_configuration(&self, name: &str) {
        self.with(|state| {
            state.aws.catalogue.configurations.remove(name);
            for group in state.aws.groups.values_mut() {
                for member in group.members.values_mut().chain(group.warm.values_mut()) {
                    member.configuration.take_if(|used| used == name);
                }
            }
        });
    }

    /// Points an SSM parameter at an AMI.
    pub fn set_parameter(&self, name: &str, image: &str) {
        self.with(|state| state.aws.catalogue.parameters.insert(name.into(), image.into()));
    }

    /// Applies to instances launched from now on. `None` mends the image.
    pub fn set_flaw(&self, image: &str, flaw: Option<Flaw>) {
        self.with(|state| match flaw {
            Some(flaw) => state.aws.catalogue.flaws.insert(image.to_owned(), flaw),
            None => state.aws.catalogue.flaws.remove(image),
        });
    }

    /// Makes a release the newest of its Kubernetes version, and returns its AMI.
    pub fn publish_release(&self, release: &str) -> String {
        self.with(|state| state.aws.eks.published.push(release.to_owned()));
        image_of(release)
    }

    /// Returns its ARN.
    pub fn add_target_group(&self, name: &str, deregistration_delay: Duration) -> String {
        let arn = format!(
            "arn:aws:elasticloadbalancing:{REGION}:{ACCOUNT}:targetgroup/{name}/0123456789abcdef"
        );
        self.with(|state| {
            state.aws.target_groups.entry(arn.clone()).or_default().delay = deregistration_delay;
        });
        arn
    }

    /// As with `externalTrafficPolicy: Local`. Call it before the app is added.
    pub fn route_to_app(&self, target_group: &str, app: &str) {
        self.with(|state| {
            state.aws.target_groups.get_mut(target_group).expect("a known target group").app =
                Some(app.to_owned())
        });
    }

    pub fn set_alarm(&self, name: &str, firing: bool) {
        self.with(|state| state.aws.alarms.insert(name.to_owned(), firing));
    }

    pub fn set_free_addresses(&self, subnet: &str, free: u32) {
        self.with(|state| {
            state.aws.subnets.get_mut(subnet).expect("a known subnet").free_addresses = free;
        });
    }

    pub fn add_insight(&self, insight: Insight) {
        self.with(|state| state.aws.eks.insights.push(insight));
    }

    pub fn edit_cluster(&self, edit: impl FnOnce(&mut EksCluster)) {
        self.with(|state| edit(&mut state.aws.eks.cluster));
    }

    /// Makes it a cluster that EKS does not know, such as one from kops.
    pub fn without_eks(&self) {
        self.with(|state| state.aws.eks.exists = false);
    }

    pub fn add_group(&self, group: Group) {
        self.with(|state| {
            let source = match &group.configuration {
                Some(name) => LaunchSource::Configuration(name.clone()),
                None => {
                    let own = (group.name.clone(), TemplateVersion::Number(1));
                    let (name, version) = group.template.clone().unwrap_or(own);
                    group.source(state.aws.catalogue.entry(&name).at(version))
                }
            };
            state.establishing(|state| state.establish(group, source, None));
        });
    }

    /// Returns the name of the Auto Scaling group that EKS makes for it.
    pub fn add_managed(&self, managed: Managed) -> String {
        self.with(|state| state.establishing(|state| state.establish_managed(managed)))
    }
}

impl Group {
    fn source(&self, template: TemplateRef) -> LaunchSource {
        match self.overrides.is_empty() {
            true => LaunchSource::Template(template),
            false => LaunchSource::Mixed { template, overrides: self.overrides.clone() },
        }
    }
}

impl State {
    fn establish(&mut self, spec: Group, source: LaunchSource, node_group: Option<String>) {
        let name = spec.name;
        let mut tags = spec.tags;
        let owned = format!("kubernetes.io/cluster/{}", self.aws.eks.cluster.name);
        tags.entry(owned).or_insert_with(|| "owned".to_owned());
        let mut group = AutoScalingGroup::new(ScalingGroup {
            name: name.clone(),
            source,
            sizes: spec.sizes,
            subnets: spec.zones.iter().map(|zone| self.usual_subnet(zone)).collect(),
            zones: spec.zones.clone(),
            target_groups: spec.target_groups,
            classic_balancers: spec.classic_balancers,
            suspended: spec.suspended.into_iter().collect(),
            tags,
            has_warm_pool: spec.warm_pool > 0,
            protects_new: spec.protected,
            checks_targets: spec.checks_targets,
            deleting: false,
            members: Vec::new(),
        });
        (group.hooks, group.labels, group.node_group) = (spec.hooks, spec.labels, node_group);
        group.warm_size = spec.warm_pool;
        (group.windows, group.taints) = (spec.windows, spec.taints);
        group.allocatable.extend(spec.allocatable.map(|room| (String::new(), room)));
        self.aws.groups.insert(name.clone(), group);

        let own = self.aws.groups[&name].view.source.clone();
        let mut zones = spec.spread.into_iter().chain((0..spec.zones.len()).cycle());
        let mut capacity = 0;
        while capacity < spec.sizes.desired {
            if let Some((_, version)) = spec.upgraded.filter(|(count, _)| capacity < *count) {
                self.set_version(&name, TemplateVersion::Number(version)).expect("a known version");
            }
            let member = self.launch(&name, zones.next().unwrap_or(0));
            let member = member.unwrap_or_else(|reason| panic!("{name} cannot launch: {reason}"));
            self.group_mut(&name).view.source = own.clone();
            capacity += units(&member);
            self.start_established(Member {
                state: IN_SERVICE.into(),
                protected: spec.protected,
                ..member
            });
        }
        self.fill_warm_pool(&name).unwrap_or_else(|reason| panic!("{name}: {reason}"));
        let warm = self.group_mut(&name).warm.values_mut().filter(|_| spec.warm_nodes);
        let running = warm.map(|member| {
            member.state = "Warmed:Running".into();
            member.id.clone()
        });
        for id in running.collect::<Vec<_>>() {
            self.machine_mut(&id).state = "running";
            self.finish_booting(&id);
        }
    }

    fn usual_subnet(&mut self, zone: &str) -> String {
        if let Some(subnet) = self.aws.subnets.values().find(|subnet| subnet.zone == zone) {
            return subnet.id.clone();
        }
        let id = format!("subnet-{:017x}", self.aws.subnets.len() + 1);
        let subnet = Subnet { id: id.clone(), zone: zone.to_owned(), free_addresses: 65_000 };
        self.aws.subnets.insert(id.clone(), subnet);
        id
    }

    fn establish_managed(&mut self, managed: Managed) -> String {
        let name = managed.group.name.clone();
        let version = managed.version.unwrap_or(self.aws.eks.cluster.version);
        let template = managed.group.template.as_ref().map(|(template, version)| {
            self.aws.catalogue.describe(template, *version).expect("a known template version")
        });
        let custom_image = template.as_ref().and_then(|template| template.image.clone());
        let ami_type = if custom_image.is_some() { "CUSTOM".to_owned() } else { managed.ami_type };
        let release = custom_image.or(managed.release);
        let wanted = Wanted {
            template: template.map(|found| TemplateRef {
                id: found.id,
                name: found.name,
                version: TemplateVersion::Number(found.number),
            }),
            version,
            release: release.unwrap_or_else(|| self.aws.eks.releases(version).remove(0)),
        };
        let scaling_group = format!("eks-{name}-{:08x}", self.rng.u32(..));
        let copy = self.copy_template(&scaling_group, &name, &wanted);
        let nodes = NodeSettings {
            labels: managed.group.labels.clone(),
            taints: managed.group.taints.clone(),
            instance_types: Vec::from_iter(
                wanted.template.is_none().then(|| USUAL_TYPE.to_owned()),
            ),
            capacity_type: Some("ON_DEMAND".to_owned()),
        };
        let group = Group { name: scaling_group.clone(), ..managed.group }
            .tag("eks:nodegroup-name", &name)
            .tag("eks:cluster-name", &self.aws.eks.cluster.name)
            .label("eks.amazonaws.com/capacityType", "ON_DEMAND")
            .hook(EKS_HOOK, 1800);
        let view = NodeGroup {
            name: name.clone(),
            status: "ACTIVE".to_owned(),
            version,
            release: wanted.release,
            ami_type,
            node_role: format!("arn:aws:iam::{ACCOUNT}:role/{name}-node"),
            template: wanted.template,
            sizes: group.sizes,
            scaling_groups: vec![scaling_group.clone()],
            subnets: group.zones.iter().map(|zone| self.usual_subnet(zone)).collect(),
            update_config: managed.update_config,
            health_issues: Vec::new(),
            nodes,
        };
        let entry =
            ManagedGroup { view, scripts: Default::default(), resize_error: None, rollover: None };
        self.aws.eks.groups.insert(name.clone(), entry);
        let source = group.source(copy);
        self.establish(group, source, Some(name));
        scaling_group
    }
}
