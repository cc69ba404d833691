//! The clusters and settings that [`super::twin`] rehearses and then rolls.

use crate::kubernetes::objects;
use fastrand::Rng;
use noderoll_sim::world::{Flaw, WhatIf};
use serde_json::{Value, json};

pub const NAMESPACE: &str = "default";
/// The limit that a story which goes wrong runs into.
const LIMIT_SECONDS: &str = "15";
const BROKEN_PODS: Mishap = ("broken-pods", WhatIf::BadImage(Flaw::BreaksPods));

/// The flag's value, and the same for the account that is really rolled.
pub type Mishap = (&'static str, WhatIf);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Host {
    #[default]
    Stack,
    Terminal,
}

#[derive(Debug, Clone, Default)]
pub struct Story {
    pub host: Host,
    pub nodes: u32,
    pub is_managed: bool,
    pub objects: Vec<Value>,
    pub settings: Vec<(&'static str, &'static str)>,
    pub mishap: Option<Mishap>,
    /// What is in it, in a few words each.
    pub traits: Vec<&'static str>,
}

impl Story {
    fn one_app(nodes: u32, app: &str, replicas: u32, budget: Value) -> Self {
        let objects = vec![
            objects::deployment(NAMESPACE, app, replicas),
            objects::budget(NAMESPACE, app, budget),
        ];
        Self { nodes, objects, ..Self::default() }
    }

    /// Four nodes, two at a time, under a budget that spares one of twelve pods.
    pub fn paced() -> Self {
        Self {
            settings: vec![("MaxSurge", "2")],
            ..Self::one_app(4, "web", 12, json!({"maxUnavailable": 1}))
        }
    }

    /// A budget that allows nothing, with preflight only warning.
    pub fn blocked() -> Self {
        let settings = vec![
            ("Preflight", "warn"),
            ("DrainTimeoutSeconds", LIMIT_SECONDS),
            ("MoveSingleReplicas", "false"),
        ];
        Self { settings, ..Self::one_app(2, "ledger", 1, json!({"minAvailable": 1})) }
    }

    /// No workload becomes ready on the new image.
    pub fn broken_pods() -> Self {
        Self {
            settings: vec![("PodReadyTimeoutSeconds", LIMIT_SECONDS)],
            mishap: Some(BROKEN_PODS),
            ..Self::one_app(2, "web", 2, json!({"maxUnavailable": 1}))
        }
    }

    /// Two to five nodes over three zones, with workloads of several kinds, for `noderoll run`.
    pub fn generated(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        // The model's EKS cannot evict a real pod, so a managed group has nothing to hold it up.
        let is_managed = seed % 5 == 4;
        let mut story =
            Self { host: Host::Terminal, nodes: rng.u32(2..=5), is_managed, ..Self::default() };
        story.settings.extend([("BakeSeconds", "1"), ("PodReadyTimeoutSeconds", LIMIT_SECONDS)]);
        for number in 0..rng.usize(2..=4) {
            story.add_workload(&format!("app{number}"), rng);
        }
        if !is_managed {
            story
                .settings
                .extend([("DrainTimeoutSeconds", "30"), ("JoinTimeoutSeconds", LIMIT_SECONDS)]);
            story.settings.extend(match rng.u8(..4) {
                0 => vec![("MaxSurge", "1")],
                1 => vec![("MaxSurge", "0"), ("MaxUnavailable", "1")],
                _ => Vec::new(),
            });
        }
        match rng.u8(..10) {
            0..=2 => story.add_obstacle(rng),
            3 => story.mishap = Some(BROKEN_PODS),
            4 if !is_managed => {
                story.mishap = Some(("bad-image", WhatIf::BadImage(Flaw::NeverJoins)))
            }
            5 if !is_managed => {
                story.mishap = Some(("not-ready", WhatIf::BadImage(Flaw::NeverReady)))
            }
            _ => {}
        }
        // The stand-in kubelet breaks all of a node's pods or none.
        if story.mishap != Some(BROKEN_PODS) {
            story.objects.push(objects::daemon_set(NAMESPACE, "agent"));
        }
        story.traits.extend(story.mishap.map(|(name, _)| name));
        story
    }

    /// How many there are once every controller has done its work.
    pub fn pods(&self) -> usize {
        let pods = self.objects.iter().map(|it| match it["kind"].as_str() {
            Some("DaemonSet") => self.nodes.into(),
            Some("Pod") => 1,
            _ => it["spec"]["replicas"].as_u64().unwrap_or(0),
        });
        pods.sum::<u64>() as usize
    }

    fn add_workload(&mut self, app: &str, rng: &mut Rng) {
        let mut workload = objects::deployment(NAMESPACE, app, rng.u32(2..=5));
        let own = json!({"matchLabels": {"app": app}});
        let (mut budget, spec) =
            (rng.bool().then(|| json!({"maxUnavailable": 1})), &mut workload["spec"]);
        self.traits.push(match rng.u8(..6) {
            0 => {
                (spec["replicas"], budget) = (1.into(), Some(json!({"minAvailable": 1})));
                "single replica"
            }
            1 => {
                let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": own});
                spec["replicas"] = self.nodes.into();
                spec["template"]["spec"]["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
                "one per node"
            }
            2 => {
                spec["template"]["spec"]["topologySpreadConstraints"] = json!([{
                    "topologyKey": "topology.kubernetes.io/zone", "labelSelector": own,
                    "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
                }]);
                "zone spread"
            }
            3 if !self.is_managed => {
                spec["template"]["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "us-east-1b"});
                "one zone"
            }
            4 => {
                workload = objects::stateful_set(NAMESPACE, app, 3);
                "StatefulSet"
            }
            _ => "Deployment",
        });
        self.objects.push(workload);
        self.objects.extend(budget.map(|limit| objects::budget(NAMESPACE, app, limit)));
    }

    /// Preflight refuses each of these. Half of the time it is told only to warn.
    fn add_obstacle(&mut self, rng: &mut Rng) {
        let mut held = objects::deployment(NAMESPACE, "held", 2);
        let budget = |limit| objects::budget(NAMESPACE, "held", limit);
        let (name, budgets) = match rng.u8(..3) {
            0 => ("closed budget", vec![budget(json!({"maxUnavailable": 0}))]),
            1 => {
                let mut second = budget(json!({"minAvailable": 1}));
                second["metadata"]["name"] = "held-again".into();
                ("two budgets", vec![budget(json!({"maxUnavailable": 1})), second])
            }
            _ => {
                held["spec"]["template"]["metadata"]["annotations"] =
                    json!({"karpenter.sh/do-not-disrupt": "true"});
                ("do-not-disrupt", Vec::new())
            }
        };
        self.traits.push(name);
        self.objects.extend([held].into_iter().chain(budgets));
        if rng.bool() && !self.is_managed {
            self.settings.push(("Preflight", "warn"));
        }
    }
}
