//! Volumes that one node at a time can attach.

use crate::world::state::State;
use noderoll_core::kube::{
    Kind, Meta, NodeTerm, Object, Operator, Pod, Pvc, Requirement, Text, Volume, VolumeAttachment,
    ZONE_LABEL,
};
use std::sync::Arc;

impl State {
    fn claims_of(&self, pod: &Pod) -> Vec<Arc<Pvc>> {
        let key = |name: &Text| (pod.meta.namespace.clone(), name.clone());
        pod.claims.iter().filter_map(|name| self.kube.store.get(Kind::Pvc, &key(name))).collect()
    }

    fn volumes_of(&self, pod: &Pod) -> Vec<Text> {
        self.claims_of(pod).iter().filter_map(|claim| claim.volume.clone()).collect()
    }

    /// False while another node holds one of them. The pod is started again when it lets go.
    pub(super) fn attach_volumes(&mut self, pod: &Arc<Pod>) -> bool {
        let Some(node) = pod.node.clone() else { return false };
        for claim in self.claims_of(pod) {
            if claim.access_modes.iter().any(|mode| mode.ends_with("Many")) {
                continue;
            }
            let volume = claim.volume.clone().unwrap_or_else(|| self.provision(&claim, pod));
            match self.kube.volumes.attached.get(&volume) {
                Some(attachment) if attachment.node == node => {}
                Some(_) => {
                    self.kube.volumes.awaited.entry(volume).or_default().push(pod.clone());
                    return false;
                }
                None => {
                    let attachment = VolumeAttachment {
                        meta: Meta::named("", format!("csi-{:016x}", self.next_serial())),
                        node: node.clone(),
                        volume: Some(volume.clone()),
                        attached: true,
                    };
                    self.kube.volumes.attached.insert(volume, self.kube.store.put_as(attachment));
                }
            }
        }
        true
    }

    /// A claim gets its volume in the zone of its first pod.
    fn provision(&mut self, claim: &Pvc, pod: &Pod) -> Text {
        let name = Text::from(format!("pvc-{:08x}", self.next_serial()));
        let zone = self.kube.hosts.of(pod).and_then(|host| host.node.zone());
        let in_zone = zone.map(|zone| {
            let (key, values) = (ZONE_LABEL.into(), vec![zone.into()]);
            let expressions = vec![Requirement { key, operator: Operator::In, values }];
            NodeTerm { expressions, ..NodeTerm::default() }
        });
        let node_terms = Vec::from_iter(in_zone);
        self.kube.store.put(Volume {
            meta: Meta::named("", name.clone()),
            node_terms,
            on_node_disk: false,
        });
        self.kube.store.put(Pvc { volume: Some(name.clone()), ..claim.clone() });
        name
    }

    /// A node that died cannot confirm that it has unmounted them.
    pub(super) fn release_volumes(&mut self, pod: &Pod) {
        let Some(node) = &pod.node else { return };
        for volume in self.volumes_of(pod) {
            let node = node.clone();
            self.after(self.timings.volume_detach, move |state| {
                let hosts = &state.kube.hosts;
                if hosts.index(&node).is_some_and(|index| hosts.all[index].alive) {
                    return state.detach(&volume, &node);
                }
                let rest = state.timings.forced_detach.saturating_sub(state.timings.volume_detach);
                state.after(rest, move |state| state.detach(&volume, &node));
            });
        }
    }

    fn detach(&mut self, volume: &Text, node: &Text) {
        let in_use = (self.kube.store.on_node(node))
            .any(|pod| matches!(pod, Object::Pod(pod) if self.volumes_of(pod).contains(volume)));
        let volumes = &mut self.kube.volumes;
        let Some(attachment) = volumes.attached.get(volume).filter(|a| a.node == *node && !in_use)
        else {
            return;
        };
        self.kube.store.remove(Kind::VolumeAttachment, &attachment.meta.key());
        volumes.attached.remove(volume);
        for pod in volumes.awaited.remove(volume).unwrap_or_default() {
            if let Some(pod) = self.current(&pod) {
                self.start_pod(pod);
            }
        }
    }
}
