//! A pod's life on its node, and the counts that follow from it.

use crate::world::state::{Flaw, State, Tracked, is_live, is_movable, is_serving, recount};
use noderoll_core::kube::{Key, Kind, Phase, Pod, Restarts, Text, Typed};
use noderoll_ports::cluster::Query;
use std::{sync::Arc, time::Duration};

/// The node whose room it takes.
fn node_of(pod: &Pod) -> Option<&Text> {
    pod.node.as_ref().filter(|_| !pod.is_finished())
}

impl State {
    pub(super) fn add_pod(&mut self, pod: Pod, controller: usize, moves: u32) -> Arc<Pod> {
        let pod = self.kube.store.put_as(pod);
        let budgets = self.kube.budgets.covering(&pod);
        for budget in &budgets {
            self.kube.budgets.register(*budget, controller, true);
        }
        self.kube.controllers.all[controller].pods.insert(pod.meta.name.clone());
        let tracked = Tracked { pod: pod.clone(), controller, budgets, moves, displaced: false };
        self.kube.pods.insert(pod.meta.key(), tracked);
        if self.kube.establishing && is_movable(&pod) {
            self.kube.books.pods += 1;
        }
        self.count_pod(None, Some(&pod));
        pod
    }

    pub(super) fn put_pod(&mut self, pod: Pod) -> Arc<Pod> {
        let pod = self.kube.store.put_as(pod);
        if let Some(tracked) = self.kube.pods.get_mut(&pod.meta.key()) {
            let earlier = std::mem::replace(&mut tracked.pod, pod.clone());
            self.count_pod(Some(&earlier), Some(&pod));
        }
        pod
    }

    pub(super) fn remove_pod(&mut self, key: &Key) {
        let Some(pod) = self.kube.pods.get(key).map(|tracked| tracked.pod.clone()) else { return };
        self.kube.store.remove(Kind::Pod, key);
        self.count_pod(Some(&pod), None);
        let Some(tracked) = self.kube.pods.remove(key) else { return };
        for budget in tracked.budgets {
            self.kube.budgets.register(budget, tracked.controller, false);
        }
        self.kube.controllers.all[tracked.controller].forget(&pod);
        self.release_volumes(&pod);
        self.release_fargate_node(&pod);
    }

    fn count_pod(&mut self, was: Option<&Pod>, is: Option<&Pod>) {
        let Some(pod) = is.or(was) else { return };
        let kube = &mut self.kube;
        let tracked = &kube.pods[&pod.meta.key()];
        let (was_serving, serving) = (was.is_some_and(is_serving), is.is_some_and(is_serving));
        if was_serving != serving {
            for budget in &tracked.budgets {
                kube.budgets.count_health(*budget, serving);
            }
        }
        kube.controllers.changed.insert(tracked.controller);
        let recheck = (was_serving != serving && self.aws.has_pod_targets())
            .then(|| kube.hosts.of(pod)?.instance.clone());
        let controller = &mut kube.controllers.all[tracked.controller];
        recount(&mut controller.live, was.is_some_and(is_live), is.is_some_and(is_live));
        recount(&mut controller.ready, was_serving, serving);
        if kube.establishing {
            recount(&mut controller.lowest_ready, was_serving, serving);
        }
        controller.lowest_ready = controller.lowest_ready.min(controller.ready);

        // Spreading looks past pods that are on their way out.
        let [had, has] = [was, is].map(|pod| pod.filter(|pod| is_live(pod)).and_then(node_of));
        if had != has
            && let Some(index) = has.or(had).and_then(|node| kube.hosts.index(node))
        {
            controller.count_place(index, kube.hosts.all[index].node.zone(), has.is_some());
        }

        let (had, has) = (was.and_then(node_of), is.and_then(node_of));
        if had != has
            && let Some(index) = has.or(had).and_then(|node| kube.hosts.index(node))
        {
            let (host, placed) = (&mut kube.hosts.all[index], has.is_some());

            host.used = match placed {
                true => host.used + pod.footprint(),
                false => host.used.saturating_sub(pod.footprint()),
            };
            let moves = !(pod.is_daemon() || pod.is_mirror());
            recount(&mut host.movable, moves && !placed, moves && placed);
            kube.hosts.rerank(index);
            if !placed {
                kube.queue.opened.insert(index);
                if moves {
                    self.note_if_emptied(index);
                }
            }
        }
        if let Some(instance) = recheck.flatten() {
            let delay =
                if self.kube.establishing { Duration::ZERO } else { self.timings.health_check };
            self.later(delay, &instance, Self::check_targets);
        }
        self.stir();
    }

    /// The pod as it is now, unless it is gone or another has its name.
    pub(super) fn current(&self, pod: &Pod) -> Option<Arc<Pod>> {
        let tracked = self.kube.pods.get(&pod.meta.key())?;
        (tracked.pod.meta.uid == pod.meta.uid).then(|| tracked.pod.clone())
    }

    /// The kubelet takes up a pod that is bound to its node.
    pub(super) fn start_pod(&mut self, pod: Arc<Pod>) {
        if !is_live(&pod) || !self.attach_volumes(&pod) {
            return;
        }
        if self.kube.establishing {
            return self.finish_starting(&pod);
        }
        let delay = self.controller_of(&pod).habits.start.unwrap_or(self.timings.pod_start);
        let delay = self.jittered(delay);
        self.after(delay, move |state| state.finish_starting(&pod));
    }

    fn finish_starting(&mut self, pod: &Pod) {
        let Some(pod) = self.current(pod).filter(|pod| is_live(pod)) else { return };
        let Some(host) = self.kube.hosts.of(&pod).filter(|host| host.alive) else { return };
        let breaking = if pod.is_daemon() { Flaw::BreaksDaemons } else { Flaw::BreaksPods };
        let ready = host.flaw != Some(breaking) && !self.controller_of(&pod).habits.never_ready;
        let flaw = host.flaw;
        let pod = self.put_pod(Pod {
            phase: Phase::Running,
            ready,
            ready_since: Some(self.now),
            started: pod.started.or(Some(self.now)),
            trouble: (!ready).then(|| "CrashLoopBackOff".into()),
            ..Pod::clone(&pod)
        });
        if let (Some(Flaw::CrashesPods(uptime)), false) = (flaw, pod.is_daemon()) {
            self.after(uptime, move |state| state.crash(&pod));
        }
    }

    /// Its container exits, and the kubelet starts it again.
    fn crash(&mut self, pod: &Pod) {
        let Some(pod) = self.current(pod).filter(|pod| is_serving(pod)) else { return };
        let count = pod.restarts.map_or(0, |restarts| restarts.count) + 1;
        let (ready_since, restarts) = (Some(self.now), Some(Restarts { count, last: self.now }));
        let pod = self.put_pod(Pod { ready: false, ready_since, restarts, ..Pod::clone(&pod) });
        self.start_pod(pod);
    }

    /// Its pods, and any that follow them, crash from now on.
    pub fn break_app(&mut self, app: &str) {
        let pods = self.kube.store.list(&Query::all(Kind::Pod).labelled("app", Some(app)));
        for pod in pods.iter().filter_map(Pod::of) {
            let controller = self.kube.pods[&pod.meta.key()].controller;
            self.kube.controllers.all[controller].habits.never_ready = true;
            self.crash(&pod);
        }
    }

    /// Its kubelet is back.
    pub(super) fn resume_pod(&mut self, pod: &Arc<Pod>) {
        match pod.meta.deleted {
            Some(_) => self.finish_stopping(pod),
            None => self.start_pod(pod.clone()),
        }
    }

    /// Counts a move, once for each pod that has to leave its node.
    pub(super) fn displace(&mut self, pod: &Pod) {
        let Some(tracked) = self.kube.pods.get_mut(&pod.meta.key()) else { return };
        if pod.node.is_some() && is_movable(pod) && !std::mem::replace(&mut tracked.displaced, true)
        {
            let books = &mut self.kube.books;
            books.moves += 1;
            books.most_moves = books.most_moves.max(tracked.moves + 1);
            let controller = &mut self.kube.controllers.all[tracked.controller];
            controller.moves += 1;
            controller.inherited_moves.push_back(tracked.moves + 1);
        }
    }

    /// Deletes a pod without asking its budget, and notes if that breaks it.
    pub(super) fn force_out(&mut self, pod: &Pod, grace_seconds: Option<u32>) {
        let budgets = self.kube.pods[&pod.meta.key()].budgets.clone();
        self.delete_pod(pod, grace_seconds);
        if is_serving(pod) {
            self.note_breaches(pod, &budgets, None);
        }
    }

    /// Starts a graceful deletion, or shortens one.
    pub(super) fn delete_pod(&mut self, pod: &Pod, grace_seconds: Option<u32>) {
        self.displace(pod);
        let grace = Duration::from_secs(grace_seconds.unwrap_or(pod.spec.grace_seconds).into());
        let grace = if node_of(pod).is_some() { grace } else { Duration::ZERO };
        if grace.is_zero() && !pod.meta.has_finalizers {
            return self.remove_pod(&pod.meta.key());
        }
        let deadline = self.now + grace;
        if pod.meta.deleted.is_some_and(|earlier| earlier <= deadline) {
            return;
        }
        let mut pod = pod.clone();
        pod.meta.deleted = Some(deadline);
        let pod = self.put_pod(pod);
        self.stop_pod(pod, grace);
    }

    pub(super) fn stop_pod(&mut self, pod: Arc<Pod>, grace: Duration) {
        let delay = self.controller_of(&pod).habits.stop.unwrap_or(self.timings.pod_stop);
        let delay = self.jittered(delay).min(grace);
        self.after(delay, move |state| state.finish_stopping(&pod));
    }

    /// Only a living kubelet confirms a pod's end.
    fn finish_stopping(&mut self, pod: &Pod) {
        if let Some(pod) = self.current(pod)
            && !pod.meta.has_finalizers
            && self.kube.hosts.of(&pod).is_none_or(|host| host.alive)
        {
            self.remove_pod(&pod.meta.key());
        }
    }
}
