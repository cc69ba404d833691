use super::{moves::MoveStatus, *};
use crate::kube::{Labels, Meta, Owner, Pdb, Phase, Pod, Selector, Toleration, Workload};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(1_000_000 + seconds)
}

fn pod(name: &str, change: impl FnOnce(&mut Pod)) -> Arc<Pod> {
    let owner = Owner { kind: "ReplicaSet".into(), name: "web".into(), ..Owner::default() };
    let meta = Meta { uid: name.into(), owner: Some(owner.into()), ..Meta::named("shop", name) };
    let mut pod = Pod { meta, phase: Phase::Running, ready: true, ..Pod::default() };
    change(&mut pod);
    Arc::new(pod)
}

fn budget(allowed: i32) -> Vec<Arc<Pdb>> {
    let (meta, selector) = (Meta::named("shop", "web"), Some(Selector::default()));
    let mut budget = Pdb { meta, selector, ..Pdb::default() };
    budget.status.disruptions_allowed = allowed;
    vec![Arc::new(budget)]
}

struct Bench {
    tracker: EvictionTracker,
    permits: PdbPermits,
    budgets: Vec<Arc<Pdb>>,
}

impl Bench {
    fn new(budgets: Vec<Arc<Pdb>>, change: impl FnOnce(&mut Job)) -> Self {
        let mut job = Job { node: "old".into(), deadline: at(120), ..Job::default() };
        job.options.move_single_replicas = false;
        change(&mut job);
        Self { tracker: EvictionTracker::new(&job, at(0)), permits: PdbPermits::default(), budgets }
    }

    fn plan(&mut self, pods: &[Arc<Pod>], now: i64) -> NextEvictions {
        self.tracker.plan(pods, |_| self.budgets.clone(), &mut self.permits, 16, at(now))
    }

    /// Gives the same answer to every action, and says how many there were.
    fn answer(&mut self, pods: &[Arc<Pod>], now: i64, eviction: Eviction) -> usize {
        let actions = self.plan(pods, now).actions;
        for (pod, action) in &actions {
            if let Action::Evict { permit: Some(budget), .. } = action {
                self.permits.give_back(budget, Some(eviction == Eviction::Accepted));
            }
            self.tracker.answered(pod, Answer::Eviction(eviction.clone()), &self.budgets, at(now));
        }
        actions.len()
    }
}

#[test]
fn a_budget_is_asked_one_pod_at_a_time_and_only_as_often_as_it_allows() {
    let pods = ["a", "b", "c", "d"].map(|name| pod(name, |_| {}));
    let mut bench = Bench::new(budget(2), |_| {});
    let asked = [0; 3].map(|now| bench.answer(&pods, now, Eviction::Accepted));
    assert_eq!(asked, [1, 1, 0]);
    bench.budgets = budget(1);
    assert_eq!(bench.answer(&pods, 0, Eviction::Accepted), 1);
}

#[test]
fn a_budget_that_looks_closed_is_still_probed() {
    let pods = [pod("a", |_| {}), pod("b", |_| {})];
    let mut bench = Bench::new(budget(0), |_| {});
    assert_eq!(bench.plan(&pods, 0).wake_at, at(10));
    let asked = [9, 10, 11, 20].map(|now| bench.answer(&pods, now, Eviction::Blocked("no".into())));
    assert_eq!(asked, [0, 1, 0, 1]);
}

#[test]
fn a_probe_does_not_hide_the_blocker() {
    let pods = [pod("a", |_| {})];
    let mut bench = Bench::new(budget(0), |_| {});
    let blocker = bench.plan(&pods, 0).blocker();
    assert!(blocker.as_ref().unwrap().contains("PodDisruptionBudget/shop/web"));
    assert_eq!(bench.plan(&pods, 10).blocker(), blocker, "as the probe is sent");
    assert_eq!(bench.plan(&pods, 10).blocker(), blocker, "while it is unanswered");
}

#[test]
fn on_a_node_that_ends_each_pod_is_deleted_in_time_for_its_own_grace_period() {
    let graced = |name, seconds| pod(name, |p| Arc::make_mut(&mut p.spec).grace_seconds = seconds);
    let pods = [graced("quick", 30), graced("slow", 600)];
    let mut bench = Bench::new(budget(0), |job| job.node_ends = true);
    let mut deleted = |now| -> Vec<_> {
        let actions = bench.plan(&pods, now).actions.into_iter();
        let removals = actions.filter_map(|(_, action)| match action {
            Action::Delete(removal) => Some((removal.name, removal.grace_seconds)),
            _ => None,
        });
        removals.collect()
    };
    assert_eq!(deleted(0), [("slow".to_owned(), Some(117))]);
    assert_eq!(deleted(9), []);
    assert_eq!(deleted(85), [("quick".to_owned(), None)]);
}

#[test]
fn nothing_is_deleted_without_force_and_nothing_before_the_deadline_with_it() {
    let held = [pod("a", |p| p.meta.annotations.insert("karpenter.sh/do-not-disrupt", "true"))];
    assert!(Bench::new(vec![], |_| {}).plan(&held, 500).actions.is_empty());
    let mut forced = Bench::new(vec![], |job| job.options.force = true);
    assert!(forced.plan(&held, 119).actions.is_empty());
    assert!(matches!(forced.plan(&held, 120).actions[..], [(_, Action::Delete(_))]));
}

#[test]
fn overlapping_budgets_end_the_drain_early_but_a_closed_one_does_not() {
    let pods = [pod("a", |_| {})];
    for (answer, hopeless) in
        [(Eviction::SeveralBudgets, true), (Eviction::Blocked("no".into()), false)]
    {
        let mut bench = Bench::new(vec![], |_| {});
        for now in [0, 5, 10, 15] {
            assert!(
                !bench.tracker.plan(&pods, |_| vec![], &mut bench.permits, 0, at(now)).hopeless
            );
            bench.answer(&pods, now, answer.clone());
        }
        assert_eq!(bench.plan(&pods, 15).hopeless, hopeless);
    }
}

#[test]
fn a_returned_pod_stays_only_if_its_budget_can_spare_it() {
    let tolerant = |name| {
        let all = Toleration { any_value: true, ..Toleration::default() };
        [pod(name, |p| Arc::make_mut(&mut p.spec).placement.tolerations = [all].into())]
    };
    let mut bench = Bench::new(budget(1), |_| {});
    assert_eq!(bench.answer(&tolerant("first"), 0, Eviction::Accepted), 1);
    let plan = bench.plan(&tolerant("second"), 1);
    assert_eq!((plan.actions.len(), plan.waiting.len(), plan.staying.len()), (0, 0, 1));
    bench.budgets = budget(0);
    assert!(matches!(bench.plan(&tolerant("second"), 2).waiting[..], [(_, Why::Returns(_))]));
}

#[test]
fn a_late_arrival_is_evicted_but_a_pinned_pod_is_not_chased() {
    let mut bench = Bench::new(vec![], |_| {});
    let asked = ["a", "b", "c"].map(|n| bench.answer(&[pod(n, |_| {})], 0, Eviction::Accepted));
    assert_eq!(asked, [1, 1, 0]);
}

#[test]
fn a_move_keeps_replicas_that_someone_else_set_and_marks_that_it_cannot_read() {
    let marked = |mark: &str, replicas| {
        let labels = Labels::from([(moves::LABEL, mark)]);
        Workload { meta: Meta { labels, ..Meta::default() }, replicas, ..Workload::default() }
    };
    let ours = moves::mark("old");
    assert_eq!(moves::scale_back(&marked(&ours, 2)).unwrap().replicas, Some(1));
    assert_eq!(moves::scale_back(&marked(&ours, 5)).unwrap().replicas, None);
    assert_eq!(moves::move_status(&marked(&ours, 5), "old"), MoveStatus::Overruled);
    assert_eq!(moves::scale_back(&marked("2.newer", 2)), None);
}
