//! What a move would do, and what AWS's description of its groups says against it.

use super::{destination::Destination, route::Route, state::State};
use crate::{
    Code, Finding, GroupName, counted,
    fleet::{LaunchSource, Member, NodeGroup, ScalingGroup, Sizes},
    kube::{NODEGROUP_LABEL, Node},
    ownership::{is_tagged_for, managing_node_group},
    pace::{Schedule, USUAL_BOOT, USUAL_POD_START, WINDOWS_BOOT},
    preflight,
    roll::{GroupSpec, assess::is_tagged_as_control_plane, spec::WORKER_SURGE},
    rollout::RolloutSpec,
    some_of,
};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// For Auto Scaling, or EKS, to act on a new size. There is one at each end of a move.
const RESIZE: Duration = Duration::from_secs(5);
const USUAL_POD_STOP: Duration = Duration::from_secs(5);

/// What was read of one side. A snapshot may lack a managed group's Auto Scaling group.
#[derive(Debug, Clone, PartialEq)]
pub struct FoundGroup {
    pub name: GroupName,
    pub node_group: Option<NodeGroup>,
    pub scaling_group: Option<ScalingGroup>,
    /// What its launch template names.
    pub template_type: Option<String>,
}

pub struct Assessment {
    pub route: Route,
    pub findings: Vec<Finding>,
    /// A source is not at zero yet.
    pub has_work: bool,
    pub from: String,
    pub to: String,
    /// All the sources as one, for the checks.
    pub group: preflight::Group,
    /// Absent if a snapshot lacks an Auto Scaling group.
    pub state: Option<State>,
}

impl FoundGroup {
    pub fn sizes(&self) -> Sizes {
        let managed = self.node_group.as_ref().map(|it| it.sizes);
        self.scaling_group.as_ref().map(|it| it.sizes).or(managed).unwrap_or_default()
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.scaling_group.iter().flat_map(|it| &it.members).filter(|it| it.holds_capacity())
    }

    pub fn has_node(&self, node: &Node) -> bool {
        match &self.scaling_group {
            Some(_) => node.instance_id().is_some_and(|id| self.members().any(|it| it.id == id)),
            None => node.meta.labels.get(NODEGROUP_LABEL) == Some(self.name.name()),
        }
    }

    /// Those that it launches. Empty if that is not known.
    pub fn instance_types(&self) -> BTreeSet<&str> {
        let listed = self.node_group.iter().flat_map(|it| &it.nodes.instance_types);
        let overrides = self.scaling_group.iter().flat_map(|group| match &group.source {
            LaunchSource::Mixed { overrides, .. } => &overrides[..],
            _ => &[],
        });
        let mut types: BTreeSet<&str> =
            listed.chain(overrides.flat_map(|it| &it.instance_type)).map(String::as_str).collect();
        if types.is_empty() {
            types.extend(self.template_type.as_deref());
        }
        if types.is_empty() {
            types.extend(
                self.members().map(|it| it.instance_type.as_str()).filter(|it| !it.is_empty()),
            );
        }
        types
    }

    fn describe(&self) -> String {
        let managed = self.node_group.as_ref();
        let spot = managed
            .and_then(|it| it.nodes.capacity_type.as_deref())
            .filter(|it| *it == "SPOT")
            .map(|_| "Spot");
        let image = managed.map(|it| it.ami_type.as_str()).filter(|it| !it.is_empty());
        match Vec::from_iter(
            image.into_iter().chain(spot).chain(self.instance_types().into_iter().take(2)),
        ) {
            none if none.is_empty() => self.name.to_string(),
            facts => format!("{} ({})", self.name, facts.join(", ")),
        }
    }
}

/// `nodes` are absent if Kubernetes was not read.
pub fn assess(
    spec: &RolloutSpec,
    sources: &[FoundGroup],
    destination: FoundGroup,
    nodes: Option<&[Arc<Node>]>,
    balancer_seconds: u32,
) -> Assessment {
    let route = Route {
        sources: sources.iter().map(|it| it.name.clone()).collect(),
        destination: destination.name.clone(),
    };
    let by_instance: foldhash::HashMap<&str, &Node> = nodes
        .unwrap_or_default()
        .iter()
        .filter_map(|it| Some((it.instance_id()?, &**it)))
        .collect();
    let nodes_of = |group: &FoundGroup| -> Vec<&Node> {
        match &group.scaling_group {
            Some(_) => {
                group.members().filter_map(|it| by_instance.get(it.id.as_str()).copied()).collect()
            }
            None => nodes
                .unwrap_or_default()
                .iter()
                .map(|it| &**it)
                .filter(|it| group.has_node(it))
                .collect(),
        }
    };
    let mut replace = Vec::new();
    for source in sources {
        let by_label = nodes_of(source)
            .into_iter()
            .filter_map(Node::instance_id)
            .filter(|_| source.scaling_group.is_none());
        replace
            .extend(source.members().map(|it| it.id.as_str()).chain(by_label).map(str::to_owned));
    }
    let has_work = !replace.is_empty() || sources.iter().any(|it| it.sizes().desired > 0);
    let mut findings = Vec::new();
    for (group, is_destination) in
        sources.iter().map(|it| (it, false)).chain([(&destination, true)])
    {
        let own = nodes.map(|_| nodes_of(group));
        findings.extend(refusal(spec, group, is_destination, own.as_deref()).filter(|_| has_work));
    }
    findings.extend(sources.iter().filter_map(left_on_standby));
    let is_windows = |group: &FoundGroup| {
        let by_image = group
            .node_group
            .as_ref()
            .filter(|it| !it.has_custom_ami())
            .map(|it| it.ami_type.starts_with("WINDOWS"));
        nodes_of(group).first().map(|node| node.is_windows()).or(by_image)
    };
    let other_os = sources.iter().find(|it| {
        is_windows(it).zip(is_windows(&destination)).is_some_and(|(old, new)| old != new)
    });
    findings.extend(other_os.filter(|_| has_work).map(|source| {
        let message = format!(
            "Only one of {} and {} runs Windows, so their pods cannot change places.",
            source.name, destination.name
        );
        Finding::blocker(
            Code::GroupNotMovable,
            message,
            "Move Windows and Linux groups separately.",
        )
        .about([source.name.to_string()])
    }));
    let group_spec = GroupSpec {
        group: destination.scaling_group.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
        settings: spec.roll.clone(),
        max_unavailable: spec.max_unavailable,
        drain: spec.drain.clone(),
        windows: is_windows(&destination)
            .or_else(|| sources.iter().find_map(is_windows))
            .unwrap_or(false),
        ..GroupSpec::default()
    };
    let (total, sizes) = (replace.len() as u32, destination.sizes());
    let zones = destination.scaling_group.as_ref().map_or(1, |it| it.zones.len());
    let (at_once, surge) =
        (window(&group_spec, total, zones), total.min(sizes.max).saturating_sub(sizes.desired));
    let bake = Duration::from_secs(spec.roll.bake_seconds.into());
    let last_bake = bake.max(Duration::from_secs(balancer_seconds.into()));
    let schedule = Schedule {
        boots: surge.min(1),
        boot: if group_spec.windows { WINDOWS_BOOT } else { USUAL_BOOT },
        drains: total.min(1) + total.saturating_sub(1).div_ceil(at_once),
        least_drain: USUAL_POD_STOP,
        draining: Duration::ZERO,
        fixed: 2 * RESIZE
            + if total > 1 { bake + USUAL_POD_START } else { Duration::ZERO }
            + last_bake,
    };
    let scaling_groups: Option<Vec<String>> = sources
        .iter()
        .chain([&destination])
        .map(|it| Some(it.scaling_group.as_ref()?.name.clone()))
        .collect();
    let only_type = <[&str; 1]>::try_from(Vec::from_iter(destination.instance_types()))
        .ok()
        .map(|[it]| it.to_owned());
    Assessment {
        state: scaling_groups.map(|names| State::new(route.clone(), names, group_spec, only_type)),
        from: some_of(sources.iter().map(FoundGroup::describe), 3),
        to: destination.describe(),
        group: preflight::Group {
            name: destination.name.name().to_owned(),
            scaling_groups: sources.iter().filter_map(|it| it.scaling_group.clone()).collect(),
            destination: Some(Destination {
                group: destination,
                sources: sources.iter().filter_map(|it| it.node_group.clone()).collect(),
            }),
            replace,
            surge,
            at_once,
            schedule,
            ..preflight::Group::default()
        },
        route,
        findings,
        has_work,
    }
}

/// How many of `total` nodes are drained at once: what was given, or else as in a roll.
pub(super) fn window(spec: &GroupSpec, total: u32, zones: usize) -> u32 {
    let given = [spec.settings.max_surge, spec.max_unavailable];
    match given.into_iter().flatten().map(|amount| amount.of(total)).fold(0, u32::saturating_add) {
        0 if spec.settings.max_surge.is_none() => WORKER_SURGE.of(total).max(zones as u32).max(1),
        width => width.max(1),
    }
}

fn refuse(name: &GroupName, code: Code, problem: &str, fix: &str) -> Option<Finding> {
    Some(Finding::blocker(code, format!("{name} {problem}."), fix).about([name.to_string()]))
}

/// `nodes` are the group's own, if Kubernetes was read.
fn refusal(
    spec: &RolloutSpec,
    found: &FoundGroup,
    is_destination: bool,
    nodes: Option<&[&Node]>,
) -> Option<Finding> {
    let (name, group) = (&found.name, found.scaling_group.as_ref());
    let tagged = spec
        .cluster
        .as_deref()
        .zip(group)
        .and_then(|(cluster, it)| is_tagged_for(&it.tags, cluster));
    let has_joined = nodes.map(|nodes| !nodes.is_empty());
    let is_closed =
        |it: &&NodeGroup| !["ACTIVE", "DEGRADED", "UPDATING"].contains(&it.status.as_str());
    if let Some(managed) = found.node_group.as_ref().filter(is_closed) {
        let fix = "Wait until it is ACTIVE, or create it again.";
        refuse(
            name,
            Code::GroupNotUpdatable,
            &format!("is {}, so EKS will not resize it", managed.status),
            fix,
        )
    } else if group.is_some_and(is_tagged_as_control_plane)
        || nodes.into_iter().flatten().any(|it| it.is_control_plane())
    {
        refuse(
            name,
            Code::GroupNotMovable,
            "runs the control plane",
            "Roll it in place, without MoveTo.",
        )
    } else if has_joined != Some(true) && tagged == Some(false) {
        refuse(
            name,
            Code::GroupNotInCluster,
            "is tagged for another cluster",
            "Check the names of the group and the cluster.",
        )
    } else if has_joined == Some(false)
        && found.members().any(|it| it.state == "InService")
        && !(is_destination && tagged.is_some())
    {
        // Instances without a node are terminated undrained, so a mix-up here would drop every pod.
        let fix =
            "Check the cluster's name or kubeconfig. If none ever joined, terminate them yourself.";
        refuse(name, Code::GroupNotInCluster, "has no instance that is a node of this cluster", fix)
    } else {
        obstacle(name, group?, is_destination)
    }
}

/// What is certain to stop a move. Checked again just before it starts.
pub(super) fn obstacle(
    name: &GroupName,
    group: &ScalingGroup,
    is_destination: bool,
) -> Option<Finding> {
    let balanced =
        (is_destination && !group.target_groups.is_empty()).then_some("AddToLoadBalancer");
    let mut needed =
        ["Terminate"].into_iter().chain(is_destination.then_some("Launch")).chain(balanced);
    if group.deleting {
        refuse(name, Code::GroupNotUpdatable, "is being deleted", "Leave it out of the move.")
    } else if let (GroupName::SelfManaged(_), Some(owner)) =
        (name, managing_node_group(&group.tags))
    {
        refuse(
            name,
            Code::ManagedByEks,
            "belongs to EKS",
            &format!("Name the node group {owner} instead."),
        )
    } else if let Some(process) = needed.find(|it| group.suspended.contains(*it)) {
        refuse(
            name,
            Code::ProcessSuspended,
            &format!("has its {process} process suspended"),
            "Resume it with aws autoscaling resume-processes.",
        )
    } else if group.has_warm_pool && !is_destination {
        refuse(
            name,
            Code::GroupNotMovable,
            "has a warm pool, which would fill up as the group goes to zero",
            "Delete it with aws autoscaling delete-warm-pool.",
        )
    } else if group.sizes.max == 0 && is_destination {
        refuse(
            name,
            Code::GroupNotMovable,
            "has a maximum size of 0",
            "Raise it, so that the group can take the pods.",
        )
    } else {
        None
    }
}

fn left_on_standby(source: &FoundGroup) -> Option<Finding> {
    let members = source.scaling_group.iter().flat_map(|it| &it.members);
    let parked = Vec::from_iter(
        members.filter(|it| it.is_on_standby()).map(|it| format!("Instance/{}", it.id)),
    );
    let message = format!(
        "{} has {} on standby, whose pods stay: {}.",
        source.name,
        counted(parked.len(), "instance"),
        some_of(&parked, 3)
    );
    let finding = Finding::warning(
        Code::StandbyLeft,
        message,
        "Return them to service to have them emptied.",
    );
    (!parked.is_empty()).then(|| finding.about(parked))
}
