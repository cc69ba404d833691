//! A short way to say what runs in the cluster.

use crate::world::{
    World,
    state::{Control, Controller, Habits, State},
};
use noderoll_core::{
    Amount,
    kube::{
        HOSTNAME_LABEL, HostPort, MIRROR_ANNOTATION, Meta, Owner, Pdb, Pod, PodSpec, PodTerm, Pvc,
        Resources, Selector, SpreadConstraint, Strategy, TEMPLATE_HASH_LABEL, Template, Text,
        Toleration, Workload, WorkloadKind,
    },
};
use std::{sync::Arc, time::Duration};

/// A workload whose pods are Ready from the start, where they fit.
///
/// Its pods carry the label `app=<name>`, and its budget has its name.
#[derive(Debug, Clone)]
pub struct App {
    shape: Shape,
    replicas: u32,
    meta: Meta,
    spec: PodSpec,
    node: Option<Text>,
    budget: Option<Pdb>,
    strategy: Strategy,
    has_volume: bool,
    habits: Habits,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    Workload(WorkloadKind),
    Job,
    Bare,
}

impl App {
    fn new(shape: Shape, name: &str, replicas: u32) -> Self {
        let requests = Resources { cpu_millis: 50, memory_bytes: 64 << 20, ..Resources::default() };
        Self {
            shape,
            replicas,
            meta: Meta { labels: [("app", name)].into(), ..Meta::named("default", name) },
            spec: PodSpec { requests, ..PodSpec::default() },
            node: None,
            budget: None,
            strategy: Strategy::default(),
            has_volume: false,
            habits: Habits::default(),
        }
    }

    pub fn deployment(name: &str, replicas: u32) -> Self {
        Self::new(Shape::Workload(WorkloadKind::Deployment), name, replicas)
    }

    pub fn stateful_set(name: &str, replicas: u32) -> Self {
        Self::new(Shape::Workload(WorkloadKind::StatefulSet), name, replicas)
    }

    /// It tolerates every taint.
    pub fn daemon_set(name: &str) -> Self {
        Self::new(Shape::Workload(WorkloadKind::DaemonSet), name, 0).tolerate_all()
    }

    /// Its pods never finish by themselves.
    pub fn job(name: &str, pods: u32) -> Self {
        Self::new(Shape::Job, name, pods)
    }

    /// One pod, of exactly this name, that nothing replaces.
    pub fn bare(name: &str) -> Self {
        Self::new(Shape::Bare, name, 1)
    }

    pub fn mirror(name: &str, node: &str) -> Self {
        Self::bare(name).annotate(MIRROR_ANNOTATION, "static").on_node(node)
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.meta.namespace = namespace.into();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.meta.labels.insert(key, value);
        self
    }

    /// Annotates its pods.
    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.meta.annotations.insert(key, value);
        self
    }

    pub fn max_unavailable(self, pods: u32) -> Self {
        self.budget(Pdb { max_unavailable: Some(Amount::Count(pods)), ..Pdb::default() })
    }

    pub fn min_available(self, pods: u32) -> Self {
        self.budget(Pdb { min_available: Some(Amount::Count(pods)), ..Pdb::default() })
    }

    /// The budget's name and selector are filled in.
    pub fn budget(self, budget: Pdb) -> Self {
        Self { budget: Some(budget), ..self }
    }

    pub fn spec(mut self, edit: impl FnOnce(&mut PodSpec)) -> Self {
        edit(&mut self.spec);
        self
    }

    /// A node has 8,000 unless its group says otherwise.
    pub fn cpu(self, millis: u64) -> Self {
        self.spec(|spec| spec.requests.cpu_millis = millis)
    }

    /// Adds to its node selector.
    pub fn select(self, key: &str, value: &str) -> Self {
        self.spec(|spec| spec.placement.node_selector.insert(key, value))
    }

    /// Sets `nodeName`, so that its pods skip the scheduler.
    pub fn on_node(self, node: &str) -> Self {
        Self { node: Some(node.into()), ..self }
    }

    /// A keyless toleration, which lets its pods return to a cordoned node.
    pub fn tolerate_all(self) -> Self {
        let all = Toleration { any_value: true, ..Toleration::default() };
        self.spec(|spec| spec.placement.tolerations = [all].into())
    }

    pub fn one_per_node(self) -> Self {
        self.one_per(HOSTNAME_LABEL)
    }

    /// A required anti-affinity among its own pods.
    pub fn one_per(self, topology_key: &str) -> Self {
        let (topology_key, selector) = (topology_key.into(), Some(self.selector()));
        let term = PodTerm { topology_key, selector, ..PodTerm::default() };
        self.spec(|spec| spec.placement.anti_affinity.push(term))
    }

    /// A topology spread constraint with a skew of 1, which the scheduler must keep.
    pub fn spread_over(self, topology_key: &str) -> Self {
        let (topology_key, selector) = (topology_key.into(), Some(self.selector()));
        let constraint =
            SpreadConstraint { topology_key, selector, max_skew: 1, ..Default::default() };
        self.spec(|spec| spec.placement.spread.push(constraint))
    }

    pub fn host_port(self, port: u16) -> Self {
        let port = HostPort { port, protocol: "TCP".into(), address: None };
        self.spec(|spec| spec.placement.host_ports.push(port))
    }

    pub fn critical(self) -> Self {
        self.spec(|spec| spec.priority_class = "system-cluster-critical".into())
    }

    /// A ReadWriteOnce volume in one zone: one for each pod of a StatefulSet, or else one in all.
    pub fn volume(self) -> Self {
        Self { has_volume: true, ..self }
    }

    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    pub fn recreate(self) -> Self {
        self.strategy(Strategy::Recreate)
    }

    pub fn starts_in(mut self, time: Duration) -> Self {
        self.habits.start = Some(time);
        self
    }

    /// The grace period, 30 seconds by default, cuts it short.
    pub fn stops_in(mut self, time: Duration) -> Self {
        self.habits.stop = Some(time);
        self
    }

    pub fn never_ready(mut self) -> Self {
        self.habits.never_ready = true;
        self
    }

    /// A finalizer keeps its pods terminating for as long as their node exists.
    pub fn stuck(mut self) -> Self {
        self.meta.has_finalizers = true;
        self
    }

    fn selector(&self) -> Selector {
        Selector::of([("app", self.meta.name.clone())])
    }

    fn plain_meta(&self, name: impl Into<Text>) -> Meta {
        Meta { generation: 1, ..Meta::named(self.meta.namespace.clone(), name) }
    }
}

impl World {
    pub fn add_app(&self, app: App) {
        self.with(|state| state.establishing(|state| state.establish_app(app)));
    }
}

impl State {
    fn establish_app(&mut self, app: App) {
        let name = app.meta.name.clone();
        if let Some(budget) = app.budget.clone() {
            let (meta, selector) = (app.plain_meta(name.clone()), Some(app.selector()));
            self.open_budget(Pdb { meta, selector, ..budget });
        }
        let mut controller = Controller {
            reference: app.meta.reference("Pod"),
            prototype: Pod {
                meta: app.meta.clone(),
                node: app.node.clone(),
                spec: Arc::new(app.spec.clone()),
                ..Pod::default()
            },
            habits: app.habits,
            desired: app.replicas,
            ..Controller::default()
        };
        if app.shape == Shape::Workload(WorkloadKind::StatefulSet) {
            for pod in (0..app.replicas).map(|ordinal| format!("{name}-{ordinal}")) {
                let claims = self.claims_for(&app, &pod);
                let meta = Meta { name: pod.into(), ..app.meta.clone() };
                let first = Pod { meta, claims, ..controller.prototype.clone() };
                controller.vacancies.push(Arc::new(first));
            }
        } else {
            controller.prototype.claims = self.claims_for(&app, &name);
        }
        match app.shape {
            Shape::Workload(kind) => self.establish_workload(&app, kind, &mut controller),
            Shape::Job => {
                let (api_version, kind) = ("batch/v1".into(), "Job".into());
                let owner = Owner { api_version, kind, name: name.clone(), uid: name.clone() };
                controller.prototype.meta.owner = Some(Arc::new(owner));
                (controller.control, controller.reference) =
                    (Control::Replicas, app.meta.reference("Job"));
            }
            Shape::Bare => {}
        }
        let control = controller.control;
        let index = self.kube.controllers.add(controller);
        if control == Control::Nothing {
            self.create_pod(index, |pod| pod.meta.name = name);
        } else if control == Control::Daemon {
            (0..self.kube.hosts.all.len()).for_each(|host| self.place_daemon(index, host));
        }
    }

    fn claims_for(&mut self, app: &App, pod: &str) -> Vec<Text> {
        let claim = app.has_volume.then(|| {
            let meta = app.plain_meta(format!("data-{pod}"));
            let claim = Pvc { meta, volume: None, access_modes: vec!["ReadWriteOnce".into()] };
            self.kube.store.put(claim).meta().name.clone()
        });
        Vec::from_iter(claim)
    }

    fn establish_workload(&mut self, app: &App, kind: WorkloadKind, controller: &mut Controller) {
        let pod = &mut controller.prototype;
        let labels = pod.meta.labels.clone();
        let mut owner = self.kube.store.put_as(Workload {
            kind,
            meta: Meta { labels: labels.clone(), ..app.plain_meta(app.meta.name.clone()) },
            replicas: app.replicas,
            selector: app.selector(),
            strategy: app.strategy,
            template: Template {
                labels,
                spec: pod.spec.clone(),
                node: pod.node.clone(),
                claims: pod.claims.clone(),
            },
            ..Workload::default()
        });
        controller.reference = owner.reference();
        if kind == WorkloadKind::Deployment {
            controller.deployment = Some(owner.meta.key());
            pod.meta.name = format!("{}-7d9c", app.meta.name).into();
            pod.meta.labels.insert(TEMPLATE_HASH_LABEL, "7d9c");
            let meta = Meta {
                owner: Some(Arc::new(owner.as_owner())),
                labels: owner.meta.labels.clone(),
                ..app.plain_meta(pod.meta.name.clone())
            };
            let set = Workload { kind: WorkloadKind::ReplicaSet, meta, ..Workload::clone(&owner) };
            owner = self.kube.store.put_as(set);
        }
        pod.meta.owner = Some(Arc::new(owner.as_owner()));
        let kind = owner.kind.kind();
        controller.workload = Some((kind, owner.meta.key()));
        controller.control = Control::of(kind.name());
    }
}
