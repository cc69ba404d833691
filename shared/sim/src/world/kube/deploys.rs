//! What a Deployment's own people do to it meanwhile. None of this counts as a call.

use crate::world::{
    World,
    state::{Controller, Habits, State},
};
use noderoll_core::kube::{Key, Kind, Meta, Owner, TEMPLATE_HASH_LABEL, Workload};
use noderoll_ports::cluster::{Edit, Subject};
use std::{sync::Arc, time::Duration};
const STEP: Duration = Duration::from_secs(1);

fn key(name: &str) -> Key {
    ("default".into(), name.into())
}

impl World {
    /// As a HorizontalPodAutoscaler would.
    pub fn scale(&self, name: &str, replicas: u32) {
        self.with(|state| {
            for index in state.kube.controllers.by_deployment[&key(name)].clone() {
                state.kube.controllers.all[index].is_self_scaled = true;
            }
            let edit = Edit { replicas: Some(replicas), ..Edit::default() };
            let subject = Subject::Deployment { namespace: "default", name };
            state.serve_edit(subject, &edit).expect("a known Deployment");
        });
    }

    /// A rolling update with a surge of one pod and one unavailable. Unless the new revision
    /// `works`, its pods are never ready, and the update sticks.
    pub fn deploy(&self, name: &str, works: bool) {
        self.with(|state| {
            let hash = format!("{:x}", state.next_serial());
            let controllers = &mut state.kube.controllers;
            let old = &controllers.all[controllers.by_deployment[&key(name)][0]];
            let mut prototype = old.prototype.clone();
            prototype.meta.name = format!("{name}-{hash}").into();
            prototype.meta.labels.insert(TEMPLATE_HASH_LABEL, hash);
            let owner = Owner {
                name: prototype.meta.name.clone(),
                ..Owner::clone(prototype.meta.owner.as_ref().expect("a ReplicaSet"))
            };
            prototype.meta = Meta { owner: Some(Arc::new(owner)), ..prototype.meta };
            let new = Controller {
                control: old.control,
                reference: old.reference.clone(),
                deployment: old.deployment.clone(),
                habits: Habits { never_ready: !works, ..old.habits },
                prototype,
                ..Controller::default()
            };
            controllers.add(new);
            state.continue_deploy(name);
        });
    }
}

impl State {
    fn continue_deploy(&mut self, name: &str) {
        let deployment = self.kube.store.get::<Workload>(Kind::Deployment, &key(name));
        let replicas = deployment.map_or(0, |it| it.replicas);
        let controllers = &mut self.kube.controllers;
        let sets = controllers.by_deployment[&key(name)].clone();
        let Some((&new, olds)) = sets.split_last() else { return };
        let old_pods: u32 = olds.iter().map(|index| controllers.all[*index].desired).sum();
        let may_stay = replicas.saturating_sub(1).max(1).saturating_sub(controllers.all[new].ready);
        let mut surplus = old_pods.saturating_sub(may_stay);
        let wanted = replicas.min((replicas + 1).saturating_sub(old_pods - surplus));
        let has_work = surplus > 0 || wanted != controllers.all[new].desired;
        for &index in &sets {
            let set = &mut controllers.all[index];
            let fewer = if index == new { 0 } else { surplus.min(set.desired) };
            surplus -= fewer;
            set.desired = if index == new { wanted } else { set.desired - fewer };
            set.is_self_scaled = true;
        }
        let is_stuck = controllers.all[new].habits.never_ready && !has_work;
        if has_work {
            controllers.changed.extend(sets);
            self.stir();
        }
        if old_pods > 0 && !is_stuck {
            self.later(STEP, name, Self::continue_deploy);
        }
    }
}
