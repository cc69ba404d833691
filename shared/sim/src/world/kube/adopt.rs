//! Taking over a cluster that exists as a list of objects.

use crate::world::state::{Control, Controller, State, is_live};
use noderoll_core::kube::{
    Key, Kind, Meta, Object, Owner, Phase, Pod, PodSpec, Text, Typed, Workload, WorkloadKind,
};
use noderoll_core::pace::pod_start_time;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

impl State {
    /// For a cluster that has no objects yet. Of two with one name, the later counts.
    pub fn adopt(
        &mut self,
        objects: Vec<Object>,
        aws_auth: Option<BTreeMap<String, String>>,
        learns_starts: bool,
    ) {
        self.kube.aws_auth = aws_auth;
        let machines = self.aws.machines.values().filter(|machine| machine.joined.is_some());
        let instances: BTreeMap<String, String> =
            machines.map(|it| (it.node_name.clone(), it.id.clone())).collect();
        let unique: BTreeMap<(Kind, Key), Object> = objects
            .into_iter()
            .map(|object| ((object.kind(), object.meta().key()), object))
            .collect();
        let mut families = BTreeMap::<(Text, Text, Text), Vec<Arc<Pod>>>::new();
        for object in unique.into_values() {
            match object {
                Object::Node(node) => {
                    let id = instances.get(node.meta.name.as_str()).map(String::as_str);
                    self.add_host((*node).clone(), id);
                }
                Object::Pod(pod) => {
                    let (kind, name) = match pod.meta.owner.as_ref().filter(|_| !pod.is_mirror()) {
                        Some(owner) => (owner.kind.clone(), owner.name.clone()),
                        None => ("Pod".into(), pod.meta.name.clone()),
                    };
                    families.entry((pod.meta.namespace.clone(), kind, name)).or_default().push(pod);
                }
                Object::Pdb(budget) => drop(self.open_budget(Arc::unwrap_or_clone(budget))),
                Object::VolumeAttachment(attachment) => {
                    let attachment = self.kube.store.put_as(Arc::unwrap_or_clone(attachment));
                    if let Some(volume) = attachment.volume.clone() {
                        self.kube.volumes.attached.insert(volume, attachment);
                    }
                }
                other => drop(self.kube.store.put(other)),
            }
        }
        let mut unsettled = Vec::new();
        for ((_, kind, name), pods) in families {
            let mut controller = self.infer_controller(&kind, name, &pods);
            // A DaemonSet's pod starts while its node boots, so most of its time is counted there.
            if learns_starts && controller.control != Control::Daemon {
                controller.habits.start = pod_start_time(pods.iter().map(Arc::as_ref));
            }
            let index = self.kube.controllers.add(controller);
            for pod in pods {
                let pod = self.add_pod(Arc::unwrap_or_clone(pod), index, 0);
                if pod.phase == Phase::Pending || pod.meta.deleted.is_some() {
                    unsettled.push(pod);
                }
            }
        }
        // Pods that the real scheduler could not place wait until something changes.
        self.kube.queue.opened.clear();
        self.after(Duration::ZERO, |state| {
            unsettled.into_iter().for_each(|pod| state.take_up(pod))
        });
    }

    fn take_up(&mut self, pod: Arc<Pod>) {
        let Some(pod) = self.current(&pod) else { return };
        if pod.meta.deleted.is_some() {
            let grace = Duration::from_secs(pod.spec.grace_seconds.into());
            self.stop_pod(pod, grace);
        } else if pod.node.is_none() {
            self.park(pod);
        } else {
            self.start_pod(pod);
        }
    }

    /// It keeps as many pods as it has now: whatever stopped it from having more still does.
    fn infer_controller(&self, kind: &str, name: Text, pods: &[Arc<Pod>]) -> Controller {
        let live = || pods.iter().filter(|pod| is_live(pod));
        let sample = live().max_by_key(|pod| pod.meta.created).unwrap_or(&pods[0]);
        let key = (sample.meta.namespace.clone(), name);
        let built_in =
            sample.meta.owner.as_deref().and_then(WorkloadKind::of).map(WorkloadKind::kind);
        let workload =
            built_in.and_then(|kind| self.kube.store.object(kind, &key)).and_then(Workload::of);
        let deployment =
            self.deployment_above(sample.meta.owner.as_deref(), &key, workload.as_deref());
        let control = if kind == "Pod" { Control::Nothing } else { Control::of(kind) };

        let mut spec = sample.spec.clone();
        if control == Control::Daemon {
            spec =
                workload.as_ref().map_or_else(|| without_node(&spec), |w| w.template.spec.clone());
        }
        let meta = Meta {
            labels: sample.meta.labels.clone(),
            annotations: sample.meta.annotations.clone(),
            owner: sample.meta.owner.clone(),
            ..Meta::named(key.0.clone(), key.1.clone())
        };
        let mut controller = Controller {
            control,
            reference: match &deployment {
                Some((namespace, name)) => format!("Deployment/{namespace}/{name}"),
                None => meta.reference(kind),
            },
            workload: workload.as_ref().map(|workload| (workload.kind.kind(), key)),
            deployment,
            desired: match control {
                Control::Stateful => pods.iter().filter(|pod| !pod.is_finished()).count() as u32,
                _ => live().count() as u32,
            },
            prototype: Pod {
                meta,
                node: workload.and_then(|workload| workload.template.node.clone()),
                spec,
                claims: sample.lasting_claims().to_vec(),
                ..Pod::default()
            },
            ..Controller::default()
        };
        let failing = |pod: &Arc<Pod>| pod.node.is_some() && !pod.ready && pod.trouble.is_some();
        controller.habits.never_ready = live().any(failing) && !live().any(|pod| pod.ready);
        controller
    }

    /// Without the ReplicaSet's object, its name is the Deployment's and a hash.
    fn deployment_above(
        &self,
        owner: Option<&Owner>,
        key: &Key,
        set: Option<&Workload>,
    ) -> Option<Key> {
        owner.filter(|owner| owner.kind == "ReplicaSet")?;
        let name = match set {
            Some(set) => set.meta.owner.as_ref().filter(|o| o.kind == "Deployment")?.name.clone(),
            None => key.1.rsplit_once('-')?.0.into(),
        };
        let key = (key.0.clone(), name);
        (set.is_some() || self.kube.store.object(Kind::Deployment, &key).is_some()).then_some(key)
    }
}

/// A DaemonSet ties each pod to its node by name.
fn without_node(spec: &PodSpec) -> Arc<PodSpec> {
    let mut spec = spec.clone();
    spec.placement.node_terms.retain(|term| term.fields.is_empty());
    Arc::new(spec)
}
