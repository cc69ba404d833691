//! A cluster's pods, reduced to a few words each and indexed so that no check walks them all.

use crate::{
    Code,
    kube::{
        Kind, Node, Object, Pod, PodId, PodSpec, Restarts, Service, TEMPLATE_HASH_LABEL, Text,
        Typed, WorkloadKind, pool::Pool,
    },
    scheduling::{Layout, Shape},
};
use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

/// A pod is steady again this long after a restart, for each restart that it has had.
const SETTLE_SECONDS: u32 = 60;
const LONGEST_SETTLE_SECONDS: u32 = 300;
const REVISION_LABELS: [&str; 2] = [TEMPLATE_HASH_LABEL, "controller-revision-hash"];
/// A container waits for these reasons on every start.
const ROUTINE_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Control {
    /// A Deployment, ReplicaSet or StatefulSet, whose replicas can be read.
    Scaled,
    /// Some other controller keeps it running.
    Operated,
    /// It is started again if it is evicted, but need never be ready.
    Batch,
    Daemon,
    Nothing,
}

/// What the pods of one template share.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Template {
    pub shape: Shape,
    /// `Kind/namespace/name` of the top-level owner, so that a deploy changes nothing.
    pub workload: Text,
    pub control: Control,
    /// The pod's own annotation waives `pod-pinned`.
    pub may_be_stranded: bool,
}

impl Template {
    fn of(pod: &Pod) -> Self {
        let owner = pod.meta.owner.as_deref().filter(|_| !pod.is_mirror());
        let control = match owner.map(WorkloadKind::of) {
            None => Control::Nothing,
            _ if pod.is_daemon() => Control::Daemon,
            _ if !pod.is_kept_running() || pod.spec.ends_by_itself => Control::Batch,
            Some(Some(_)) => Control::Scaled,
            Some(None) => Control::Operated,
        };
        let mut shape = Shape::of(pod);
        // A DaemonSet names the node in each pod's affinity, which would keep them all apart.
        if shape.belongs_to_node && !shape.spec.placement.node_terms.is_empty() {
            let mut spec = PodSpec::clone(&shape.spec);
            spec.placement.node_terms = Vec::new();
            shape.spec = Arc::new(spec);
        }
        let (workload, may_be_stranded) =
            (pod.workload_reference().into(), pod.meta.waives(Code::PodPinned));
        Self { shape, workload, control, may_be_stranded }
    }

    pub fn is_kept_running(&self) -> bool {
        matches!(self.control, Control::Scaled | Control::Operated)
    }

    pub fn revision(&self) -> &str {
        REVISION_LABELS.iter().find_map(|key| self.shape.labels.get(key)).unwrap_or_default()
    }
}

#[derive(Debug)]
pub(super) struct CachedPod {
    pub template: Arc<Template>,
    pub node: Option<Text>,
    pub ready: bool,
    /// It is not ready, and says that something is wrong.
    pub failing: bool,
    pub created: Timestamp,
    /// Hashed, to keep the entry small.
    uid: u64,
    has_been_ready: bool,
    settles_at: Option<Timestamp>,
}

/// A workload's pod that is not ready, or has restarted.
#[derive(Debug, Clone)]
pub(super) struct UnsteadyPod {
    pub pod: String,
    pub template: Arc<Template>,
    pub node: Option<Text>,
    pub trouble: Option<Text>,
    pub ready: bool,
    pub created: Timestamp,
    pub ready_changed: Timestamp,
    pub restarts: Option<Restarts>,
    /// It has restarted or lost its readiness, so it is not merely starting.
    pub has_failed: bool,
}

/// One workload's ready pods.
#[derive(Debug, Default)]
struct Ready {
    total: u32,
    by_node: Vec<(Text, u32)>,
    by_revision: Vec<(Text, u32)>,
}

/// What a pod's change bears on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Nothing,
    Workload,
    Node,
}

/// Pods that have finished or are terminating count for nothing.
#[derive(Debug, Default)]
pub struct PodCache {
    pub layout: Layout,
    templates: Pool<Arc<Template>>,
    pods: HashMap<u64, CachedPod>,
    by_node: HashMap<Text, Vec<u64>>,
    /// The nodes that pods are bound to, and that do not exist.
    absent_nodes: HashSet<Text>,
    unscheduled: BTreeSet<u64>,
    /// Terminating pods whose successors are made only when they are gone.
    departing: BTreeMap<u64, CachedPod>,
    ready: HashMap<Text, Ready>,
    waiting: BTreeMap<(Text, u64), UnsteadyPod>,
    /// Pods that have restarted, by when they count as steady again.
    restarted: BTreeMap<(Timestamp, u64), UnsteadyPod>,
    local_services: Vec<Arc<Service>>,
    lacks_volumes: bool,
}

impl PodCache {
    /// Replaces all pods, services, claims or volumes, or adds namespaces.
    pub fn reset(&mut self, kind: Kind, objects: Vec<Object>) {
        self.layout.clear(kind);
        match kind {
            Kind::Pod => {
                (self.pods, self.by_node, self.unscheduled, self.departing) = Default::default();
                (self.ready, self.waiting, self.restarted, self.absent_nodes) = Default::default();
                for pod in objects.into_iter().filter_map(|it| Pod::of(&it)) {
                    self.put(&pod);
                }
            }
            Kind::Service => {
                let services = objects.iter().filter_map(Service::of);
                self.local_services = services.filter(|it| it.local_to.is_some()).collect();
            }
            _ => objects.iter().for_each(|object| self.layout.put(object)),
        }
        self.lacks_volumes &= kind != Kind::Volume;
    }

    /// Since volumes were last listed, a ready pod has had a claim that they do not explain.
    pub fn lacks_volumes(&self) -> bool {
        self.lacks_volumes
    }

    pub fn put(&mut self, pod: &Pod) -> Change {
        let key = pod_key(pod);
        let held = self.forget(key);
        let is_replaced_later =
            pod.is_kept_running() && !pod.is_daemon() && !pod.meta.is_owned_by("ReplicaSet");
        if pod.is_finished() || (pod.is_terminating() && !is_replaced_later) {
            return Change::Nothing;
        }
        let template = self.templates.share(Arc::new(Template::of(pod)));
        if pod.is_terminating() {
            let successor = CachedPod {
                template,
                node: None,
                ready: false,
                failing: false,
                created: Timestamp::UNIX_EPOCH,
                uid: 0,
                has_been_ready: false,
                settles_at: None,
            };
            self.departing.insert(key, successor);
            return Change::Nothing;
        }
        let node = pod.node.as_ref().map(|node| {
            let shared = self.by_node.get_key_value(node).map_or(node, |(name, _)| name).clone();
            self.by_node.entry(shared.clone()).or_default().push(key);
            self.layout.bind(&template.shape, &shared, false);
            self.absent_nodes.extend(self.layout.node(&shared).is_none().then(|| shared.clone()));
            shared
        });
        self.unscheduled.extend(node.is_none().then_some(key));
        let ready = pod.ready && node.is_some();
        self.lacks_volumes |=
            ready && self.layout.volumes_of(&template.shape).any(|it| it.is_none());
        let settles_at = pod.restarts.and_then(|Restarts { count, last }| {
            let seconds = count.saturating_mul(SETTLE_SECONDS).min(LONGEST_SETTLE_SECONDS);
            last.checked_add(SignedDuration::from_secs(seconds.into())).ok()
        });
        let is_troubled = pod.trouble.as_deref().is_some_and(|it| !ROUTINE_WAITS.contains(&it));
        let cached = CachedPod {
            failing: !ready && (is_troubled || pod.restarts.is_some()),
            created: pod.meta.created.unwrap_or_default(),
            uid: hash(&pod.meta.uid),
            has_been_ready: ready || held.as_ref().is_some_and(|held| held.has_been_ready),
            template,
            node,
            ready,
            settles_at,
        };
        self.count(&cached, true);
        if cached.template.is_kept_running() {
            let unsteady = || UnsteadyPod::of(pod, &cached);
            let workload = &cached.template.workload;
            self.waiting.extend((!ready).then(|| ((workload.clone(), key), unsteady())));
            self.restarted.extend(settles_at.map(|at| ((at, key), unsteady())));
        }
        let standing = |it: &CachedPod| (it.ready, it.failing, it.settles_at);
        let is_same = held.map_or(!ready, |held| standing(&held) == standing(&cached));
        let is_daemon = cached.template.control == Control::Daemon;
        self.pods.insert(key, cached);
        match (is_same, is_daemon) {
            (false, true) if ready => Change::Node,
            (false, _) => Change::Workload,
            (true, _) => Change::Nothing,
        }
    }

    pub fn put_node(&mut self, node: &Arc<Node>) {
        self.layout.put(&Arc::clone(node).into());
        self.absent_nodes.remove(&node.meta.name);
    }

    pub fn remove_node(&mut self, name: &str) {
        self.layout.remove_node(name);
        self.absent_nodes.extend(self.by_node.get_key_value(name).map(|(name, _)| name.clone()));
    }

    pub fn remove(&mut self, pod: &Pod) {
        self.forget(pod_key(pod));
    }

    fn forget(&mut self, key: u64) -> Option<CachedPod> {
        self.departing.remove(&key);
        let held = self.pods.remove(&key)?;
        self.count(&held, false);
        self.unscheduled.remove(&key);
        self.waiting.remove(&(held.template.workload.clone(), key));
        held.settles_at.and_then(|at| self.restarted.remove(&(at, key)));
        if let Some(node) = &held.node
            && let Some(keys) = self.by_node.get_mut(node)
        {
            self.layout.unbind(&held.template.shape, node, false);
            keys.retain(|other| *other != key);
            if keys.is_empty() {
                self.by_node.remove(node);
                self.absent_nodes.remove(node);
            }
        }
        Some(held)
    }

    /// Adds a ready pod to its workload's counts, or takes it off.
    fn count(&mut self, pod: &CachedPod, comes: bool) {
        let template = &pod.template;
        let counts =
            pod.ready && (template.is_kept_running() || template.control == Control::Daemon);
        let Some(node) = pod.node.as_ref().filter(|_| counts) else { return };
        let ready = self.ready.entry(template.workload.clone()).or_default();
        ready.total = if comes { ready.total + 1 } else { ready.total - 1 };
        tally(&mut ready.by_node, node, comes, || node.clone());
        tally(&mut ready.by_revision, template.revision(), comes, || template.revision().into());
        if ready.total == 0 {
            self.ready.remove(&template.workload);
        }
    }

    fn pods_on(&self, node: &str) -> impl Iterator<Item = &CachedPod> + use<'_> {
        self.by_node.get(node).into_iter().flatten().filter_map(|key| self.pods.get(key))
    }

    /// The pods that a drain would move.
    pub(super) fn movable_on(&self, node: &str) -> impl Iterator<Item = &CachedPod> + use<'_> {
        self.pods_on(node).filter(|pod| !pod.template.shape.belongs_to_node)
    }

    pub(super) fn absent_nodes(&self) -> impl Iterator<Item = &Text> {
        self.absent_nodes.iter()
    }

    /// The pods that need a node, or will when their controllers make them.
    pub(super) fn unscheduled(&self) -> impl Iterator<Item = &CachedPod> {
        self.unscheduled.iter().filter_map(|key| self.pods.get(key)).chain(self.departing.values())
    }

    /// How many pods a drain would move.
    pub fn load(&self, node: &str) -> usize {
        self.movable_on(node).count()
    }

    /// The namespace of each ready pod that a drain would move.
    pub fn namespaces_on(&self, node: &str) -> impl Iterator<Item = &Text> + use<'_> {
        self.movable_on(node).filter(|pod| pod.ready).map(|pod| &pod.template.shape.namespace)
    }

    pub(super) fn serving_on(&self, node: &str) -> impl Iterator<Item = &Template> + use<'_> {
        let ready = self.movable_on(node).filter(|pod| pod.ready);
        ready.map(|pod| &*pod.template).filter(|template| template.is_kept_running())
    }

    /// One entry for each ready pod that a drain would move and a controller keeps running.
    pub fn workloads_on(&self, node: &str) -> impl Iterator<Item = &Text> + use<'_> {
        self.serving_on(node).map(|template| &template.workload)
    }

    /// As [`Self::workloads_on`], with the pods that are still starting.
    pub fn live_workloads_on(&self, node: &str) -> impl Iterator<Item = &Text> + use<'_> {
        let pods =
            self.movable_on(node).filter(|pod| !pod.failing && pod.template.is_kept_running());
        pods.map(|pod| &pod.template.workload)
    }

    /// Those of [`Self::workloads_on`] that a load balancer can reach only on their own nodes.
    pub fn ingresses_on(&self, node: &str) -> impl Iterator<Item = &Text> + use<'_> {
        let is_ingress = |Template { shape, .. }: &&Template| {
            !shape.spec.placement.host_ports.is_empty()
                || self.local_services.iter().any(|service| {
                    service.meta.namespace == shape.namespace
                        && service.local_to.as_ref().is_some_and(|it| shape.labels.includes(it))
                })
        };
        self.serving_on(node).filter(is_ingress).map(|template| &template.workload)
    }

    pub fn daemon_sets_on(&self, node: &str) -> impl Iterator<Item = &Text> + use<'_> {
        let daemons = self.pods_on(node).filter(|pod| pod.template.control == Control::Daemon);
        daemons.map(|pod| &pod.template.workload)
    }

    pub fn ready_pods(&self, workload: &str) -> u32 {
        self.ready.get(workload).map_or(0, |ready| ready.total)
    }

    /// The ready pods of `pod`'s workload, less those of them that are in `without`.
    pub fn ready_without(&self, pod: &Pod, without: &[PodId]) -> u32 {
        let is_ready = |id: &&PodId| {
            let held = self.pods.get(&hash((&pod.meta.namespace, &id.name)));
            held.is_some_and(|it| it.ready && it.uid == hash(&id.uid))
        };
        let ready = self.ready_pods(&pod.workload_reference());
        ready.saturating_sub(without.iter().filter(is_ready).count() as u32)
    }

    pub fn is_ready_on(&self, workload: &str, node: &str) -> bool {
        self.ready.get(workload).is_some_and(|ready| position(&ready.by_node, node).is_ok())
    }

    /// Each node that has ready pods of the workload, and how many.
    pub(super) fn ready_by_node(&self, workload: &str) -> &[(Text, u32)] {
        self.ready.get(workload).map_or(&[], |ready| &ready.by_node)
    }

    pub(super) fn has_ready_revision(&self, template: &Template) -> bool {
        let ready = self.ready.get(&template.workload);
        ready.is_some_and(|ready| position(&ready.by_revision, template.revision()).is_ok())
    }

    pub(super) fn has_workload(&self, named: impl Fn(&str) -> bool) -> bool {
        self.ready.keys().any(|workload| named(workload))
    }

    pub(super) fn all_waiting(&self) -> impl Iterator<Item = &UnsteadyPod> {
        self.waiting.values()
    }

    pub(super) fn waiting(&self, workload: &Text) -> impl Iterator<Item = &UnsteadyPod> + use<'_> {
        let range = (workload.clone(), 0)..=(workload.clone(), u64::MAX);
        self.waiting.range(range).map(|(_, pod)| pod)
    }

    /// The pods that restarted too lately to be steady at `moment`, ready or not.
    pub(super) fn unsettled(&self, moment: Timestamp) -> impl Iterator<Item = &UnsteadyPod> {
        self.restarted.range((moment, u64::MAX)..).map(|(_, pod)| pod)
    }
}

impl UnsteadyPod {
    fn of(pod: &Pod, cached: &CachedPod) -> Self {
        Self {
            pod: pod.reference(),
            template: Arc::clone(&cached.template),
            node: cached.node.clone(),
            trouble: pod.trouble.clone(),
            ready: cached.ready,
            created: cached.created,
            ready_changed: pod.ready_since.unwrap_or_default(),
            restarts: pod.restarts,
            has_failed: cached.has_been_ready || pod.restarts.is_some(),
        }
    }
}

fn position(counts: &[(Text, u32)], name: &str) -> Result<usize, usize> {
    counts.binary_search_by(|(held, _)| held.as_str().cmp(name))
}

/// `counts` is sorted by name, and holds no zero.
fn tally(counts: &mut Vec<(Text, u32)>, name: &str, comes: bool, owned: impl FnOnce() -> Text) {
    match (position(counts, name), comes) {
        (Ok(at), true) => counts[at].1 += 1,
        (Err(at), true) => counts.insert(at, (owned(), 1)),
        (Ok(at), false) if counts[at].1 > 1 => counts[at].1 -= 1,
        (Ok(at), false) => drop(counts.remove(at)),
        (Err(_), false) => {}
    }
}

fn pod_key(pod: &Pod) -> u64 {
    hash((&pod.meta.namespace, &pod.meta.name))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
