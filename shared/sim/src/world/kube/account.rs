//! The world's own record of harm done, for checks and reports.

use crate::world::{
    World,
    state::{Breach, Capacity, Cause, Gauge, NodeGauges, State, Termination, is_movable},
};
use noderoll_core::kube::{Node, Pod};
use std::{collections::BTreeMap, time::Duration};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Account {
    pub breaches: Vec<Breach>,
    /// Every instance that was powered off, in order.
    pub terminations: Vec<Termination>,
    /// One sample for each moment at which a figure changed.
    pub capacity: Vec<Capacity>,
    pub lowest_ready_nodes: u32,
    /// By Auto Scaling group, the fewest nodes that were Ready.
    pub lowest_ready: BTreeMap<String, u32>,
    /// By Auto Scaling group, the fewest nodes that were Ready and not cordoned.
    pub lowest_schedulable: BTreeMap<String, u32>,
    /// DaemonSets and static pods are left out.
    pub workloads: Vec<Availability>,
    /// The pods that the scene began with and that a drain would move.
    pub pods: u64,
    /// How often a pod had to leave its node.
    pub pod_moves: u64,
    /// The most that one pod and its replacements moved.
    pub most_moves: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Availability {
    /// Such as `Deployment/shop/web`.
    pub workload: String,
    pub desired: u32,
    pub lowest_ready: u32,
    pub ready: u32,
    pub moves: u64,
    /// False for batch work and bare pods.
    pub is_kept_running: bool,
}

impl Account {
    pub fn moves_per_pod(&self) -> f64 {
        self.pod_moves as f64 / self.pods.max(1) as f64
    }

    /// Each harm that a caller could have avoided, in words. Accidents are left out.
    pub fn harms(&self) -> Vec<String> {
        let accident = |cause| matches!(cause, Cause::Spot | Cause::Failure | Cause::Unhealthy);
        let breaches = (self.breaches.iter().filter(|breach| !breach.cause.is_some_and(accident)))
            .map(|breach| format!("{} was broken by the loss of {}", breach.budget, breach.pod));
        let undrained = (self.terminations.iter())
            .filter(|end| !end.pods_left.is_empty() && !accident(end.cause))
            .map(|end| {
                let pods = end.pods_left.join(", ");
                format!("{} was terminated ({:?}) while running {pods}", end.instance, end.cause)
            });
        breaches.chain(undrained).collect()
    }
}

impl State {
    pub(super) fn count_node(&mut self, index: usize, was: &Node) {
        let (host, books) = (&self.kube.hosts.all[index], &mut self.kube.books);
        let open = |node: &Node| node.ready && !node.unschedulable;
        for gauges in [&mut books.cluster, books.groups.entry(host.group.clone()).or_default()] {
            gauges.ready.count(was.ready, host.node.ready, self.kube.establishing);
            gauges.schedulable.count(open(was), open(&host.node), self.kube.establishing);
        }
    }

    pub(super) fn sample_capacity(&mut self) {
        let books = &mut self.kube.books;
        let sample = Capacity {
            at: self.now,
            ready_nodes: books.cluster.ready.now,
            schedulable_nodes: books.cluster.schedulable.now,
        };
        books.capacity.pop_if(|last| last.at == sample.at || self.kube.establishing);
        if books.capacity.last().is_none_or(|last| Capacity { at: sample.at, ..*last } != sample) {
            books.capacity.push(sample);
        }
    }

    pub(super) fn note_termination(&mut self, id: &str, host: Option<usize>) {
        let machine = &self.aws.machines[id];
        let pods = host.map(|host| self.pods_on_host(host)).unwrap_or_default();
        let attached = self.kube.volumes.attached.values();
        self.kube.books.terminations.push(Termination {
            at: self.now,
            instance: id.to_owned(),
            group: machine.group.clone(),
            node: machine.joined.map(|_| machine.node_name.clone()),
            cause: machine.cause.unwrap_or(Cause::Failure),
            pods_left: pods.iter().filter(|pod| is_movable(pod)).map(|p| p.reference()).collect(),
            volumes_attached: attached.filter(|volume| volume.node == machine.node_name).count(),
        });
    }

    /// The pod was Ready until its instance stopped, and the counts already reflect its loss.
    pub(super) fn note_loss(&mut self, pod: &Pod, cause: Option<Cause>) {
        let budgets = self.kube.pods[&pod.meta.key()].budgets.clone();
        self.note_breaches(pod, &budgets, cause);
    }

    pub(super) fn note_breaches(&mut self, pod: &Pod, budgets: &[usize], cause: Option<Cause>) {
        for &index in budgets.iter().filter(|_| is_movable(pod)) {
            let status = self.budget_status(index);
            if status.current_healthy < status.desired_healthy {
                let budget = self.kube.budgets.all[index].budget.reference();
                let breach = Breach { at: self.now, budget, pod: pod.reference(), cause };
                self.kube.books.breaches.push(breach);
            }
        }
    }

    fn availability(&self) -> Vec<Availability> {
        let mut workloads = BTreeMap::<&str, Availability>::new();
        let all = self.kube.controllers.all.iter();
        for controller in all.filter(|c| is_movable(&c.prototype) && c.desired > 0) {
            let sum = workloads.entry(&controller.reference).or_insert_with(|| Availability {
                workload: controller.reference.clone(),
                desired: 0,
                lowest_ready: 0,
                ready: 0,
                moves: 0,
                is_kept_running: controller.prototype.is_kept_running(),
            });
            sum.desired += controller.desired;
            sum.lowest_ready += controller.lowest_ready;
            sum.ready += controller.ready;
            sum.moves += controller.moves;
        }
        workloads.into_values().collect()
    }
}

impl World {
    /// How long the pods of each workload take to start, the quickest first.
    pub fn pod_start_times(&self) -> Vec<Duration> {
        self.with(|state| {
            let all = state.kube.controllers.all.iter().filter(|it| is_movable(&it.prototype));
            let mut times =
                Vec::from_iter(all.map(|it| it.habits.start.unwrap_or(state.timings.pod_start)));
            times.sort_unstable();
            times
        })
    }

    pub fn account(&self) -> Account {
        self.with(|state| {
            let books = &state.kube.books;
            let lowest = |of: fn(&NodeGauges) -> &Gauge| {
                let groups = books.groups.iter().filter(|(name, _)| !name.is_empty());
                groups.map(|(name, gauges)| (name.to_string(), of(gauges).lowest)).collect()
            };
            Account {
                breaches: books.breaches.clone(),
                terminations: books.terminations.clone(),
                capacity: books.capacity.clone(),
                lowest_ready_nodes: books.cluster.ready.lowest,
                lowest_ready: lowest(|gauges| &gauges.ready),
                lowest_schedulable: lowest(|gauges| &gauges.schedulable),
                workloads: state.availability(),
                pods: books.pods,
                pod_moves: books.moves,
                most_moves: books.most_moves,
            }
        })
    }
}
