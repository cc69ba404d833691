//! A real kube-scheduler judges `core::scheduling`, which the model's scheduler cannot.
//!
//! The seeded clusters share one control plane. Each has its own label and topology keys, so none
//! of them sees another.

use anyhow::Result;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use noderoll_core::{
    kube::{Decoder, Kind, Object, ZONE_LABEL},
    scheduling::{Layout, Shape, Simulation},
};
use noderoll_harness::kubernetes::{Kubernetes, Options};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const CLUSTERS: u64 = 500;
const PENDING_PODS: usize = 5;
const NAMESPACES: [&str; 3] = ["default", "default", "shop"];
const APPS: [&str; 3] = ["web", "web", "db"];
const ZONES: [&str; 3] = ["a", "b", "c"];
const FINALIZER: &str = "example.com/stay";

struct Draw {
    seed: u64,
    rng: Rng,
    objects: Vec<Value>,
}

impl Draw {
    fn cluster(seed: u64) -> Vec<Value> {
        let mut draw = Self { seed, rng: Rng::with_seed(seed), objects: Vec::new() };
        let nodes: Vec<_> = (0..draw.rng.usize(2..=5)).map(|_| draw.node()).collect();
        for _ in 0..draw.rng.usize(1..=7) {
            let node = &nodes[draw.rng.usize(..nodes.len())];
            draw.bound_pod(node);
        }
        (0..PENDING_PODS).for_each(|_| draw.pending_pod());
        draw.objects
    }

    fn key(&self, name: &str) -> String {
        format!("{name}-{}", self.seed)
    }

    fn name(&self, kind: &str) -> String {
        format!("{kind}-{}-{}", self.seed, self.objects.len())
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Usually none, sometimes one, and seldom two.
    fn some(&mut self, one_in: u32, make: fn(&mut Self) -> Value) -> Vec<Value> {
        let count = if self.one_in(one_in) { self.pick(&[1, 1, 1, 2]) } else { 0 };
        (0..count).map(|_| make(self)).collect()
    }

    fn add(&mut self, kind: &str, metadata: Value, spec: Value) -> &mut Value {
        self.objects
            .push(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}));
        self.objects.last_mut().unwrap()
    }

    fn node(&mut self) -> String {
        let (name, zone) = (self.name("node"), self.pick(&ZONES));
        let mut labels = json!({
            "cluster": self.seed.to_string(),
            self.key("host"): name,
            ZONE_LABEL: zone,
            "pool": self.pick(&["general", "general", "large"]),
            "generation": self.pick(&["4", "7"]),
        });
        if !self.one_in(10) {
            labels[self.key("zone")] = zone.into();
        }
        let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        let taint = json!({"key": "team", "value": self.pick(&["x", "y"]), "effect": effect});
        let mut taints = Vec::from_iter(self.one_in(6).then_some(taint));
        let is_cordoned = self.one_in(10);
        if is_cordoned {
            taints.push(json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}));
        }
        let room = json!({
            "cpu": self.pick(&["1930m", "4", "8"]),
            "memory": self.pick(&["4Gi", "16G"]),
            "pods": self.pick(&["2", "29", "29", "110"]),
        });
        let spec = json!({"taints": taints, "unschedulable": is_cordoned});
        self.add("Node", json!({"name": name, "labels": labels}), spec)["status"] =
            json!({"capacity": room, "allocatable": room});
        name
    }

    fn container(&mut self, name: &str) -> Value {
        let cpu = self.pick(&["0", "100m", "0.5", "1500m"]);
        let requests = json!({"cpu": cpu, "memory": self.pick(&["0", "128Mi", "1500M"])});
        json!({"name": name, "image": "app", "resources": {"requests": requests}})
    }

    fn selector(&mut self) -> Value {
        let (key, app) = (self.key("app"), self.pick(&APPS));
        match self.rng.u8(..12) {
            0 => json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}),
            1 => json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [app]}]}),
            2 => json!({}),
            3 => Value::Null,
            _ => json!({"matchLabels": {key: app}}),
        }
    }

    fn pod_term(&mut self) -> Value {
        let topology = self.pick(&["host", "zone"]);
        let mut term = json!({"labelSelector": self.selector(), "topologyKey": self.key(topology)});
        match self.rng.u8(..8) {
            0 => term["namespaces"] = json!(["shop"]),
            1 => term["namespaceSelector"] = json!({}),
            2 => term["namespaceSelector"] = json!({"matchLabels": {"team": "shop"}}),
            _ => {}
        }
        term
    }

    fn node_term(&mut self) -> Value {
        let (key, operator, values) = self.pick(&[
            (ZONE_LABEL, "In", &["a", "b"][..]),
            ("pool", "NotIn", &["large"]),
            ("generation", "Gt", &["5"]),
            ("generation", "Lt", &["5"]),
            ("pool", "Exists", &[]),
            ("gpu", "DoesNotExist", &[]),
        ]);
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    fn toleration(&mut self) -> Value {
        self.pick(&[
            json!({"operator": "Exists"}),
            json!({"key": "team", "operator": "Exists", "effect": "NoSchedule"}),
            json!({"key": "team", "value": "x"}),
        ])
    }

    fn spread(&mut self, topology: &str) -> Value {
        let mut spread = json!({
            "topologyKey": self.key(topology),
            "maxSkew": self.pick(&[1, 1, 1, 2]),
            "labelSelector": self.selector(),
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeAffinityPolicy": self.pick(&[None, None, Some("Ignore")]),
            "nodeTaintsPolicy": self.pick(&[None, None, Some("Honor")]),
        });
        match self.rng.u8(..8) {
            0 => spread["whenUnsatisfiable"] = "ScheduleAnyway".into(),
            1 => spread["minDomains"] = 3.into(),
            2 if !spread["labelSelector"].is_null() => {
                spread["matchLabelKeys"] = json!(["revision"])
            }
            _ => {}
        }
        spread
    }

    /// A claim of its own, bound to a volume that may be tied to a zone in either of two ways.
    fn volume(&mut self, namespace: &str) -> Value {
        let (name, zone) = (self.name("disk"), self.pick(&ZONES));
        let size = json!({"storage": "1Gi"});
        let mut metadata = json!({"name": name});
        let mut spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": size,
            "csi": {"driver": "disks.example.com", "volumeHandle": name},
        });
        let in_zone =
            json!({"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]});
        match self.rng.u8(..5) {
            0 => {}
            1 => metadata["labels"] = json!({ZONE_LABEL: self.pick(&["a", "b__c"])}),
            _ => spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [in_zone]}}),
        }
        self.add("PersistentVolume", metadata, spec);
        let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
        self.add(
            "PersistentVolumeClaim",
            json!({"name": name, "namespace": namespace, "annotations": bound}),
            json!({"accessModes": ["ReadWriteOnce"], "volumeName": name, "resources": {"requests": size}}),
        );
        json!({"name": name, "persistentVolumeClaim": {"claimName": name}})
    }

    /// What bound and pending pods have in common: the metadata, and part of the spec.
    fn pod(&mut self) -> (Value, Value) {
        let labels = json!({self.key("app"): self.pick(&APPS), "revision": self.pick(&["1", "2"])});
        let namespace = self.pick(&NAMESPACES);
        let mut main = self.container("main");
        if self.one_in(3) {
            main["ports"] = json!([{
                "containerPort": 8080,
                "hostPort": self.pick(&[80, 80, 80, 443]),
                "protocol": self.pick(&["TCP", "TCP", "TCP", "UDP"]),
                "hostIP": self.pick(&["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]),
            }]);
        }
        let mut first = Vec::new();
        for name in ["one", "two"] {
            if self.one_in(6) {
                let mut container = self.container(name);
                container["restartPolicy"] = json!(self.pick(&[None, Some("Always")]));
                first.push(container);
            }
        }
        let avoids = required(json!(self.some(5, Self::pod_term)));
        (
            json!({"name": self.name("pod"), "namespace": namespace, "labels": labels}),
            json!({"containers": [main], "initContainers": first, "affinity": {"podAntiAffinity": avoids}}),
        )
    }

    fn bound_pod(&mut self, node: &str) {
        let (mut metadata, mut spec) = self.pod();
        spec["nodeName"] = node.into();
        if self.one_in(10) {
            metadata["finalizers"] = json!([FINALIZER]);
        }
        self.add("Pod", metadata, spec);
    }

    fn pending_pod(&mut self) {
        let (metadata, mut spec) = self.pod();
        spec["nodeSelector"] = json!({"cluster": self.seed.to_string()});
        if self.one_in(8) {
            spec["nodeSelector"]["pool"] = "general".into();
        }
        let terms = self.some(6, Self::node_term);
        if !terms.is_empty() {
            spec["affinity"]["nodeAffinity"] = required(json!({"nodeSelectorTerms": terms}));
        }
        spec["affinity"]["podAffinity"] = required(json!(self.some(5, Self::pod_term)));
        spec["tolerations"] = json!(self.some(3, Self::toleration));
        let over = self.pick(&[&[][..], &[], &["zone"], &["host"], &["zone", "host"]]);
        spec["topologySpreadConstraints"] = over.iter().map(|key| self.spread(key)).collect();
        let disks = self.pick(&[0, 0, 0, 0, 0, 1, 1, 2]);
        let namespace = metadata["namespace"].as_str().unwrap();
        spec["volumes"] = (0..disks).map(|_| self.volume(namespace)).collect();
        self.add("Pod", metadata, spec);
    }
}

fn required(rule: Value) -> Value {
    json!({"requiredDuringSchedulingIgnoredDuringExecution": rule})
}

/// Creates the object, and decodes it as the API server stored it.
async fn store(harness: &Kubernetes, object: Value) -> Result<Object> {
    let mut stored = harness.create(object).await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, meta) = (text(&stored["kind"]), &stored["metadata"]);
    if meta["finalizers"][0] == FINALIZER {
        let (namespace, name) = (text(&meta["namespace"]), text(&meta["name"]));
        harness.delete("v1", "Pod", &namespace, &name).await?;
        stored = harness.get("v1", "Pod", &namespace, &name).await?.unwrap();
    }
    let kind = Kind::identify("v1", &kind).unwrap();
    Ok(Decoder::new().object(kind, &serde_json::to_vec(&stored)?)?)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_real_scheduler_finds_the_same_nodes_for_each_pod() -> Result<()> {
    let harness = Kubernetes::start(Options { api_only: true, ..Options::default() }).await?;
    let shop = json!({"name": "shop", "labels": {"team": "shop"}});
    let shop =
        store(&harness, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": shop})).await?;
    let store_all = async |seed| {
        let stored = stream::iter(Draw::cluster(seed)).then(|object| store(&harness, object));
        stored.try_collect::<Vec<_>>().await
    };
    let clusters: Vec<_> =
        stream::iter(0..CLUSTERS).map(store_all).buffered(8).try_collect().await?;
    let mut theirs = harness.feasible_nodes().await?;

    let (mut disagreements, mut tally) = (Vec::new(), BTreeMap::<String, usize>::new());
    for (seed, objects) in clusters.iter().enumerate() {
        let (mut layout, mut pending) = (Layout::default(), Vec::new());
        for object in objects.iter().chain([&shop]) {
            match object {
                Object::Pod(pod) => match &pod.node {
                    Some(node) => layout.bind(&Shape::of(pod), node, pod.is_terminating()),
                    None => pending.push(pod),
                },
                other => layout.put(other),
            }
        }
        let simulation = Simulation::new(&layout);
        for pod in pending {
            let shape = Shape::of(pod);
            let filter = simulation.filter(&shape);
            let verdicts: Vec<_> =
                layout.nodes().map(|it| (&it.meta.name, filter.objection(it))).collect();
            for (_, objection) in &verdicts {
                let words = objection.as_ref().map_or("Fits".to_owned(), |it| format!("{it:?}"));
                *tally.entry(words.split('(').next().unwrap().to_owned()).or_default() += 1;
            }
            let ours = verdicts.iter().filter(|(_, objection)| objection.is_none());
            let ours: BTreeSet<_> = ours.map(|(node, _)| node.to_string()).collect();
            let theirs = theirs.remove(&*pod.meta.name).unwrap_or_default();
            if ours != theirs {
                let (pod, rules) = (&pod.meta, &pod.spec.placement);
                disagreements.push(format!(
                    "seed {seed}: {theirs:?}, not {verdicts:?}, for {pod:?} {rules:?}"
                ));
            }
        }
    }
    println!("Pairs of a pod and a node: {tally:?}");
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
    assert!(tally.len() == 11 && tally.values().all(|pairs| *pairs >= 50), "too easy: {tally:?}");
    Ok(())
}
