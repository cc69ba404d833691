//! Makes the model's instances the nodes of a real cluster.

use crate::{
    kubernetes::{Kubernetes, NodeSpec},
    process::eventually,
};
use anyhow::{Context, Result};
use futures::future::select;
use noderoll_sim::world::{Flaw, Machine, World, WorldEvent};
use std::{
    pin::pin,
    sync::{Arc, Mutex},
};
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::{JoinHandle, spawn_blocking},
};

/// Names a node's Auto Scaling group.
pub(super) const GROUP_ANNOTATION: &str = "harness/group";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// A node's last moment, as Kubernetes showed it when its instance was powered off.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Landing {
    pub group: String,
    pub node: String,
    /// DaemonSets' pods are left out.
    pub pods_left: Vec<String>,
}

impl Landing {
    pub async fn of(harness: &Kubernetes, group: &str, node: &str) -> Result<Self> {
        let listed = async || Ok(harness.list("v1", "Pod", "").await.ok());
        let pods = eventually("a list of pods", listed).await?;
        let left = pods.iter().filter(|pod| {
            pod["spec"]["nodeName"] == node
                && pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
        });
        let pods_left = left.map(|pod| pod["metadata"]["name"].to_string()).collect();
        Ok(Self { group: group.to_owned(), node: node.to_owned(), pods_left })
    }
}

/// Nodes come and go with the instances until this is dropped. The API server runs only while a
/// control-plane instance does, if the model has any. Each of its hops replaces the control plane.
pub struct Joined {
    landings: Arc<Mutex<Vec<Landing>>>,
    task: JoinHandle<()>,
    _alive: oneshot::Sender<()>,
}

impl Joined {
    /// Needs a world in real time with `kubernetes` off. Returns once its instances are nodes.
    pub async fn start(world: &World, harness: &Arc<Kubernetes>) -> Result<Self> {
        world.edit_cluster(|cluster| {
            cluster.endpoint = Some(harness.endpoint());
            cluster.certificate_authority = Some(harness.certificate_authority());
        });
        world.await_hops();
        let landings = Arc::default();
        let mut bridge = Bridge {
            world: world.clone(),
            harness: Arc::clone(harness),
            landings: Arc::clone(&landings),
            masters: 0,
            orphans: None,
        };
        let mut entries = world.subscribe();
        while let Ok(entry) = entries.try_recv() {
            bridge.follow(entry.what).await?;
        }
        let (alive, dropped) = oneshot::channel();
        // The harness's futures are not `Send`, so they get a thread of their own.
        let task = spawn_blocking(move || {
            let follow = async {
                while let Some(entry) = entries.recv().await {
                    bridge.follow(entry.what).await.expect("a cluster that follows the model");
                }
            };
            Handle::current().block_on(select(pin!(follow), dropped));
        });
        Ok(Self { landings, task, _alive: alive })
    }

    /// In order.
    pub fn landings(&self) -> Vec<Landing> {
        assert!(!self.task.is_finished(), "the cluster no longer follows the model");
        self.landings.lock().unwrap().clone()
    }
}

struct Bridge {
    world: World,
    harness: Arc<Kubernetes>,
    landings: Arc<Mutex<Vec<Landing>>>,
    masters: usize,
    /// Present while the API is down: the nodes to delete when it is back.
    orphans: Option<Vec<String>>,
}

impl Bridge {
    async fn follow(&mut self, what: WorldEvent) -> Result<()> {
        let machine = |id: &str| self.world.machine(id).context("an unknown instance");
        match what {
            WorldEvent::Joined { instance } => self.join(machine(&instance)?).await,
            WorldEvent::Stopped { instance } => self.stop(machine(&instance)?).await,
            WorldEvent::HopStarted { version } => {
                self.harness.change_version(version).await.map(|()| self.world.finish_hop())
            }
            _ => Ok(()),
        }
    }

    async fn join(&mut self, machine: Machine) -> Result<()> {
        let mut node = NodeSpec::instance(&machine.node_name, &machine.zone, &machine.id);
        if machine.labels.contains_key(CONTROL_PLANE) {
            self.masters += 1;
            node = node.taint(CONTROL_PLANE, "", "NoSchedule");
            if let Some(orphans) = self.orphans.take() {
                self.harness.start_api().await?;
                for orphan in orphans {
                    self.harness.remove_node(&orphan).await?;
                }
            }
        }
        if let Some(Flaw::StuckTaint(key)) = machine.flaw {
            node = node.taint(key, "", "NoSchedule");
        }
        node.labels = machine.labels;
        node.kubelet_version = format!("v{}.0", machine.kubelet);
        node.annotations.insert(GROUP_ANNOTATION.to_owned(), machine.group);
        node.os = if machine.windows { "windows" } else { "linux" }.to_owned();
        node.ready = machine.flaw != Some(Flaw::NeverReady);
        node.pods_become_ready =
            !matches!(machine.flaw, Some(Flaw::BreaksPods | Flaw::BreaksDaemons));
        self.harness.add_node(node).await
    }

    async fn stop(&mut self, machine: Machine) -> Result<()> {
        let node = machine.node_name;
        if machine.joined.is_none() {
            return Ok(());
        }
        if let Some(orphans) = &mut self.orphans {
            orphans.push(node);
            return Ok(());
        }
        let landing = Landing::of(&self.harness, &machine.group, &node).await?;
        self.landings.lock().unwrap().push(landing);
        if machine.labels.contains_key(CONTROL_PLANE) {
            self.masters -= 1;
            if self.masters == 0 {
                self.harness.stop_api();
                self.orphans = Some(vec![node]);
                return Ok(());
            }
        }
        self.harness.remove_node(&node).await
    }
}
