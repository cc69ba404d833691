mod warnings;

use super::*;
use crate::{
    Amount,
    Amount::{Count, Percent},
    Code, Minor, Severity,
    Severity::{Blocker, Note, Warning},
    fleet::*,
    kube::*,
};
use std::sync::Arc;

/// Nodes `old-a` and `old-b` are to be replaced, and `kept` is not.
struct Case {
    subject: Subject,
    objects: Vec<Object>,
}

impl Case {
    fn self_managed() -> Self {
        let replace = vec!["i-old-a".into(), "i-old-b".into()];
        let group = Group { name: "workers".into(), replace, surge: 1, ..Group::default() };
        let objects = [("old-a", "a"), ("old-b", "b"), ("kept", "b")].map(|(name, zone)| {
            let mut meta = Meta::named("", name);
            meta.labels = [(HOSTNAME_LABEL, name), (ZONE_LABEL, zone)].into();
            let provider_id = format!("aws:///{zone}/i-{name}").into();
            let allocatable = Resources { cpu_millis: 1000, pods: 110, ..Resources::default() };
            Node { meta, provider_id, ready: true, allocatable, ..Node::default() }.into()
        });
        Self {
            subject: Subject { groups: vec![group], ..Subject::default() },
            objects: objects.into(),
        }
    }

    fn managed() -> Self {
        let mut case = Self::self_managed();
        case.subject.groups[0].node_group = Some(node_group());
        case
    }

    /// A Deployment, its ReplicaSet, and a ready pod `<app>-<n>` on each of `nodes`.
    fn app(self, app: &str, nodes: &[&str]) -> Self {
        self.app_with(app, nodes, |_| {})
    }

    fn app_with(mut self, app: &str, nodes: &[&str], change: impl Fn(&mut Workload)) -> Self {
        let mut top = Workload { meta: Meta::named("shop", app), ..Workload::default() };
        (top.replicas, top.template.labels) = (nodes.len() as u32, [("app", app)].into());
        change(&mut top);
        let mut set = Workload { kind: WorkloadKind::ReplicaSet, ..top.clone() };
        set.meta.owner = Some(top.as_owner().into());
        for (index, node) in nodes.iter().enumerate() {
            let mut meta = Meta::named("shop", format!("{app}-{index}"));
            let Template { labels, spec, claims, .. } = set.template.clone();
            (meta.labels, meta.owner) = (labels, Some(set.as_owner().into()));
            let (node, phase) = (Some(Text::from(*node)), Phase::Running);
            self =
                self.with(Pod { meta, node, spec, claims, phase, ready: true, ..Pod::default() });
        }
        self.with(top).with(set)
    }

    fn with(mut self, object: impl Into<Object>) -> Self {
        self.objects.push(object.into());
        self
    }

    fn pods(mut self, prefix: &str, change: impl Fn(&mut Pod)) -> Self {
        for object in &mut self.objects {
            match object {
                Object::Pod(pod) if pod.meta.name.starts_with(prefix) => change(Arc::make_mut(pod)),
                _ => {}
            }
        }
        self
    }

    fn node(mut self, name: &str, change: impl Fn(&mut Node)) -> Self {
        match self.objects.iter_mut().find(|object| object.meta().name == name) {
            Some(Object::Node(node)) => change(Arc::make_mut(node)),
            _ => panic!("no node {name}"),
        }
        self
    }

    fn asking(mut self, change: impl Fn(&mut Subject)) -> Self {
        change(&mut self.subject);
        self
    }

    fn volume(self, key: &str, value: &str) -> Self {
        let wanted =
            Requirement { key: key.into(), values: vec![value.into()], ..Default::default() };
        let node_terms = vec![NodeTerm { expressions: vec![wanted], fields: Vec::new() }];
        let (volume, access_modes) = (Some("disk".into()), vec!["ReadWriteOnce".into()]);
        self.with(Volume { on_node_disk: false, meta: Meta::named("", "disk"), node_terms })
            .with(Pvc { meta: Meta::named("shop", "data"), volume, access_modes })
    }

    fn all(&self) -> Vec<Finding> {
        let mut inventory: Inventory = Kind::ALL.map(|kind| (kind, Vec::new())).into();
        for object in &self.objects {
            inventory.entry(object.kind()).or_default().push(object.clone());
        }
        check_cluster(&self.subject, &inventory, &[], now()).0
    }

    fn findings(&self, code: Code) -> Vec<Finding> {
        self.all().into_iter().filter(|finding| finding.code == code).collect()
    }

    fn about_budgets(&self) -> Vec<Finding> {
        [Code::BudgetNeverAllows, Code::BudgetExhausted, Code::BudgetOverlap]
            .map(|code| self.findings(code))
            .concat()
    }

    fn budget_severities(&self) -> Vec<Severity> {
        self.about_budgets().iter().map(|finding| finding.severity).collect()
    }

    fn severities(&self, code: Code) -> Vec<Severity> {
        self.findings(code).iter().map(|finding| finding.severity).collect()
    }
}

fn now() -> Timestamp {
    "2026-12-01T12:00:00Z".parse().unwrap()
}

fn node_group() -> NodeGroup {
    NodeGroup {
        name: "workers".into(),
        status: "ACTIVE".into(),
        version: Minor(32),
        release: String::new(),
        ami_type: "AL2023_x86_64_STANDARD".into(),
        node_role: String::new(),
        template: None,
        sizes: Sizes::default(),
        scaling_groups: Vec::new(),
        subnets: Vec::new(),
        update_config: UpdateConfig { max_unavailable: Count(1), strategy: None },
        health_issues: Vec::new(),
        nodes: Default::default(),
    }
}

fn in_zones(zones: &[&str]) -> impl Fn(&mut Subject) {
    |subject| {
        subject.groups[0].scaling_groups = vec![ScalingGroup {
            name: "workers".into(),
            source: LaunchSource::Configuration("old".into()),
            zones: zones.iter().map(|zone| zone.to_string()).collect(),
            ..ScalingGroup::default()
        }]
    }
}

fn at_least(app: &str, amount: Amount) -> Pdb {
    let (meta, selector) = (Meta::named("shop", app), Some(Selector::of([("app", app)])));
    Pdb { meta, selector, min_available: Some(amount), ..Pdb::default() }
}

fn at_most(app: &str, amount: Amount) -> Pdb {
    Pdb { min_available: None, max_unavailable: Some(amount), ..at_least(app, amount) }
}

fn owner(api_version: &str, kind: &str) -> Arc<Owner> {
    let (api_version, kind) = (api_version.into(), kind.into());
    Arc::new(Owner { api_version, kind, name: "boss".into(), uid: Text::default() })
}

fn owned_by(api_version: &str, kind: &str) -> impl Fn(&mut Pod) {
    let owner = owner(api_version, kind);
    move |pod| pod.meta.owner = Some(owner.clone())
}

fn spec(workload: &mut Workload) -> &mut PodSpec {
    Arc::make_mut(&mut workload.template.spec)
}

fn tolerate_everything(workload: &mut Workload) {
    let any = Toleration { any_value: true, ..Toleration::default() };
    spec(workload).placement.tolerations = [any].into();
}

fn requesting(millis: u64) -> impl Fn(&mut Workload) {
    move |workload| spec(workload).requests.cpu_millis = millis
}

fn without_surge(subject: &mut Subject) {
    (subject.groups[0].surge, subject.groups[0].unavailable) = (0, 1);
}

fn ledger(case: Case) -> Case {
    let case = case.asking(|subject| subject.drain.move_single_replicas = false);
    case.app("ledger", &["old-a"]).with(at_least("ledger", Count(1)))
}

#[test]
fn a_budget_with_no_slack_names_itself_its_pod_and_the_ways_out() {
    let [found] = &ledger(Case::managed()).about_budgets()[..] else { panic!("one finding") };
    assert_eq!(found.objects, ["PodDisruptionBudget/shop/ledger", "Pod/shop/ledger-0"]);
    assert_eq!(
        (found.severity, found.to_string().as_str()),
        (
            Blocker,
            "PodDisruptionBudget/shop/ledger can never let Pod/shop/ledger-0 go: minAvailable 1 \
             needs 1 of 1 pods to stay. Set the budget to maxUnavailable 1, or scale up \
             Deployment/shop/ledger, or set MoveSingleReplicas=true. [budget-never-allows]"
        )
    );
}

#[test]
fn eks_waits_for_a_move_only_behind_a_budget_that_holds_the_pod() {
    let severities = |case: Case, budget| {
        case.app("solo", &["old-a"]).with(budget).severities(Code::SingleReplica)
    };
    assert_eq!(severities(Case::managed(), at_least("solo", Count(1))), [Note]);
    assert_eq!(severities(Case::managed(), at_most("solo", Count(1))), [Warning]);
    assert_eq!(severities(Case::self_managed(), at_most("solo", Count(1))), [Note]);
}

#[test]
fn percentages_round_up() {
    let with = |budget| Case::managed().app("web", &["old-a", "kept", "kept"]).with(budget);
    assert_eq!(with(at_least("web", Percent(67))).budget_severities(), [Blocker]);
    assert_eq!(with(at_least("web", Percent(66))).budget_severities(), []);
    assert_eq!(with(at_most("web", Percent(1))).budget_severities(), []);
    assert_eq!(with(at_most("web", Percent(0))).budget_severities(), [Blocker]);
}

#[test]
fn a_budget_does_not_block_for_a_pod_that_needs_no_eviction() {
    let changes: [&dyn Fn(&mut Pod); 6] = [
        &|pod| pod.node = Some("kept".into()),
        &|pod| pod.phase = Phase::Pending,
        &|pod| pod.phase = Phase::Succeeded,
        &|pod| pod.meta.deleted = Some(now()),
        &|pod| pod.meta.annotations.insert(MIRROR_ANNOTATION, "hash"),
        &owned_by("apps/v1", "DaemonSet"),
    ];
    for change in changes {
        assert_eq!(ledger(Case::managed()).pods("ledger", change).about_budgets(), []);
    }
}

#[test]
fn an_unready_pod_is_held_unless_the_budget_always_lets_those_go() {
    let sick = || Case::managed().app("db", &["old-a"]).pods("db", |pod| pod.ready = false);
    let lenient = Pdb { always_evict_unhealthy: true, ..at_least("db", Count(1)) };
    let with = |budget: Pdb| sick().with(budget);
    assert_eq!(with(at_least("db", Count(1))).budget_severities(), [Blocker]);
    assert_eq!(with(lenient).budget_severities(), []);
}

#[test]
fn a_budget_that_is_only_spent_warns_and_names_the_sick_pod() {
    let case = Case::managed().app("web", &["old-a", "kept"]).with(at_most("web", Count(1)));
    let case =
        case.pods("web-1", |pod| (pod.ready, pod.trouble) = (false, Some("ErrImagePull".into())));
    let found = case.about_budgets();
    assert_eq!((found[0].severity, found[0].code), (Warning, Code::BudgetExhausted));
    assert_eq!(found[0].fix, "Bring Pod/shop/web-1 (ErrImagePull) back to ready.");
}

#[test]
fn a_replica_that_is_still_to_come_is_no_blocker() {
    let case = Case::managed().app_with("web", &["old-a"], |it| it.replicas = 2);
    assert_eq!(case.with(at_least("web", Count(1))).budget_severities(), [Warning]);
}

#[test]
fn bare_pods_use_up_a_budget_for_good() {
    let bare = |nodes| {
        let case = Case::managed().app("solo", nodes).pods("solo", |pod| pod.meta.owner = None);
        case.with(at_least("solo", Count(2))).budget_severities()
    };
    assert_eq!(bare(&["old-a", "kept", "kept"]), []);
    assert_eq!(bare(&["old-a", "old-b", "kept"]), [Blocker]);
}

#[test]
fn pods_that_may_leave_by_themselves_only_warn() {
    for owner in [owned_by("batch/v1", "Job"), owned_by("postgresql.cnpg.io/v1", "Cluster")] {
        assert_eq!(ledger(Case::managed()).pods("ledger", owner).budget_severities(), [Warning]);
    }
    let primary =
        Pdb { selector: Some(Selector::of([("role", "primary")])), ..at_least("db", Count(1)) };
    let case = Case::managed().app("db", &["old-a", "kept"]).with(primary);
    let case = case.pods("db-0", |pod| pod.meta.labels.insert("role", "primary"));
    assert_eq!(case.budget_severities(), [Warning]);
}

#[test]
fn two_budgets_block_whatever_they_allow_but_only_in_their_namespace() {
    let with_second = |namespace, selector| {
        let second = Pdb { meta: Meta::named(namespace, "all"), selector, ..at_most("", Count(9)) };
        let case = Case::managed().app("web", &["old-a", "kept"]).with(at_most("web", Count(1)));
        case.with(second).about_budgets()
    };
    let found = with_second("shop", Some(Selector::default()));
    assert_eq!((found[0].severity, found[0].code), (Blocker, Code::BudgetOverlap));
    assert_eq!(with_second("other", Some(Selector::default())), []);
    assert_eq!(with_second("shop", None), []);
}

#[test]
fn force_and_a_possible_move_lift_the_blocker() {
    let moving = |subject: &mut Subject| subject.drain.move_single_replicas = true;
    assert_eq!(
        ledger(Case::managed()).asking(|s| s.drain.force = true).budget_severities(),
        [Warning]
    );
    assert_eq!(ledger(Case::managed()).asking(moving).budget_severities(), []);
    let case = Case::managed().app_with("db", &["old-a"], |it| it.strategy = Strategy::Recreate);
    let case = case.with(at_least("db", Count(1))).asking(moving);
    assert_eq!(case.budget_severities(), [Blocker]);
    assert!(case.findings(Code::SingleReplica)[0].message.contains("Recreate"));
}

#[test]
fn a_pod_blocks_for_returning_only_when_it_must_return() {
    let tolerant = Case::managed().app_with("csi", &["old-a", "kept"], tolerate_everything);
    assert_eq!(
        tolerant.findings(Code::PodReturns)[0].objects,
        ["Deployment/shop/csi", "Pod/shop/csi-0"]
    );
    assert_eq!(tolerant.severities(Code::PodReturns), [Warning]);
    let named =
        |case: Case| case.app_with("x", &["old-a"], |it| it.template.node = Some("old-a".into()));
    assert_eq!(named(Case::managed()).severities(Code::PodReturns), [Blocker]);
    assert_eq!(named(Case::self_managed()).severities(Code::PodReturns), [Blocker]);
}

#[test]
fn do_not_disrupt_blocks_a_managed_group_and_our_own_drain_only_without_an_end() {
    let held = |case: Case, value: &'static str| {
        let case = case.app("web", &["old-a"]).pods("web", |pod| {
            pod.started = Some(now() - jiff::SignedDuration::from_hours(2));
            pod.meta.annotations.insert("karpenter.sh/do-not-disrupt", value);
        });
        case.severities(Code::DoNotDisrupt)
    };
    assert_eq!(held(Case::self_managed(), "true"), [Blocker]);
    assert_eq!(held(Case::managed(), "true"), [Blocker]);
    assert_eq!(held(Case::managed(), "3h"), [Blocker]);
    assert_eq!(held(Case::self_managed(), "3h"), [Warning]);
    assert_eq!(held(Case::self_managed(), "1h30m"), []);
    assert_eq!(held(Case::self_managed(), "false"), []);
}

#[test]
fn what_a_pod_loses_by_leaving_is_reported() {
    let scratch = |case: Case| case.app_with("web", &["old-a"], |it| spec(it).has_empty_dir = true);
    assert_eq!(scratch(Case::self_managed()).severities(Code::LocalData), [Note]);
    let waiting = Case::self_managed().asking(|it| it.drain.keep_empty_dir_pods = true);
    assert_eq!(scratch(waiting).severities(Code::LocalData), [Blocker]);
    let bare = Case::managed().app("a", &["old-a", "kept"]).pods("a", |pod| pod.meta.owner = None);
    assert_eq!(bare.findings(Code::BarePod)[0].objects, ["Pod/shop/a-0"]);
    let slow = Case::managed().app_with("a", &["old-a"], |it| spec(it).grace_seconds = 901);
    assert_eq!(slow.severities(Code::SlowToStop), [Warning]);
}

#[test]
fn a_healthy_cluster_has_no_finding() {
    let case = Case::managed().app("web", &["old-a", "old-b", "kept"]);
    assert_eq!(case.with(at_most("web", Count(1))).asking(without_surge).all(), []);
}

#[test]
fn room_is_short_only_without_a_surge() {
    let full =
        || Case::self_managed().app_with("big", &["old-a", "old-b", "kept"], requesting(600));
    assert_eq!(full().findings(Code::NoRoom), []);
    let found = full().asking(without_surge).findings(Code::NoRoom);
    assert_eq!(found[0].objects, ["AutoScalingGroup/workers", "Pod/shop/big-0"]);
}

#[test]
fn room_counts_taints_cordons_readiness_and_anti_affinity() {
    let base = || {
        let case = Case::self_managed().asking(without_surge);
        case.app_with("big", &["old-a", "old-b"], requesting(600))
    };
    assert_eq!(base().findings(Code::NoRoom), []);
    let changes: [&dyn Fn(&mut Node); 3] = [
        &|node| node.taints = vec![Taint::new("gpu", "", Effect::NoSchedule)],
        &|node| node.unschedulable = true,
        &|node| node.ready = false,
    ];
    for change in changes {
        assert_eq!(base().node("kept", change).severities(Code::NoRoom), [Warning]);
    }
    let apart = base().app_with("db", &["old-a", "old-b", "kept"], |it| {
        let selector = Some(Selector::of([("app", "db")]));
        let term = PodTerm { topology_key: HOSTNAME_LABEL.into(), selector, ..PodTerm::default() };
        spec(it).placement.anti_affinity = vec![term];
    });
    assert_eq!(apart.findings(Code::NoRoom)[0].objects[1..], ["Pod/shop/db-0"]);
}

#[test]
fn a_volume_needs_a_node_that_can_reach_it() {
    let db = |key, value, zones: &[&str]| {
        let case = Case::self_managed().asking(in_zones(zones)).volume(key, value);
        let case = case.app_with("db", &["old-a"], |it| it.template.claims = vec!["data".into()]);
        [Code::NoRoom, Code::PodPinned, Code::LocalVolume].map(|code| case.severities(code).len())
    };
    assert_eq!(db(ZONE_LABEL, "a", &["a"]), [0, 0, 0]);
    assert_eq!(db(ZONE_LABEL, "a", &["a", "b"]), [1, 0, 0]);
    assert_eq!(db(ZONE_LABEL, "a", &["b"]), [0, 1, 0]);
    assert_eq!(db(HOSTNAME_LABEL, "old-a", &["a", "b"]), [0, 0, 1]);
}

#[test]
fn unready_and_missing_nodes_are_named() {
    let case = Case::self_managed().node("old-a", |node| node.ready = false);
    let case = case.node("old-b", |node| node.provider_id = Text::default());
    assert_eq!(case.findings(Code::NodeNotReady)[0].objects, ["Node/old-a"]);
    assert_eq!(case.findings(Code::NodeMissing)[0].objects, ["Instance/i-old-b"]);
}

#[test]
fn a_webhook_is_at_risk_when_it_fails_closed_on_one_doomed_node() {
    let served = |nodes: &[&str], fails_closed| {
        let service = Some(("shop".into(), "gate".into()));
        let hook = Webhook { service, fails_closed, gates_pods: true, ..Webhook::default() };
        let mut meta = Meta::named("shop", "gate-1");
        meta.labels.insert(SERVICE_NAME_LABEL, "gate");
        let endpoints =
            nodes.iter().map(|it| Endpoint { node: Some(Text::from(*it)), pod: None, ready: true });
        let hooks = Webhooks { meta: Meta::named("", "gate"), mutating: true, hooks: vec![hook] };
        let slice = EndpointSlice { meta, endpoints: endpoints.collect() };
        Case::managed().with(hooks).with(slice).severities(Code::WebhookAtRisk)
    };
    assert_eq!(served(&["old-a", "old-a"], true), [Warning]);
    assert_eq!(served(&[], true), [Warning]);
    assert_eq!(served(&["old-a", "old-b"], true), []);
    assert_eq!(served(&["kept"], true), []);
    assert_eq!(served(&["old-a"], false), []);
}

fn summary(findings: impl IntoIterator<Item = Finding>) -> Vec<String> {
    findings.into_iter().map(|it| format!("{:?} {}", it.severity, it.code)).collect()
}

#[test]
fn group_findings_block_only_where_eks_will_refuse() {
    let found = |change: &dyn Fn(&mut NodeGroup), version, follows_update| {
        let mut subject = Case::managed().subject;
        let group = &mut subject.groups[0];
        (group.version, group.follows_update) = (Some(Minor(version)), follows_update);
        change(group.node_group.as_mut().unwrap());
        summary([check_groups(&subject, None), check_versions(&subject, Minor(33))].concat())
    };
    let al2 = |group: &mut NodeGroup| group.ami_type = "AL2_x86_64".into();
    let updating = |group: &mut NodeGroup| group.status = "UPDATING".into();
    assert_eq!(found(&al2, 32, false), ["Warning al2-ended"]);
    assert_eq!(found(&al2, 33, false), ["Blocker al2-ended"]);
    assert_eq!(found(&updating, 33, false), ["Warning update-in-progress"]);
    assert!(found(&updating, 30, true).is_empty());
    assert_eq!(found(&|it| it.status = "DEGRADED".into(), 33, false), ["Warning group-unhealthy"]);
    for (issue, severity) in [("InstanceLimitExceeded", "Warning"), ("AccessDenied", "Blocker")] {
        let issue = EksProblem { code: issue.into(), message: String::new(), resources: vec![] };
        let found = found(&|it| it.health_issues = vec![issue.clone()], 33, false);
        assert_eq!(found, [format!("{severity} group-unhealthy")]);
    }
    assert_eq!(found(&|_| {}, 34, false), ["Blocker version-skew"]);
    assert_eq!(found(&|_| {}, 29, false), ["Warning version-skew"]);
}

#[test]
fn subnets_block_only_when_no_address_is_left() {
    let found = |free: [u32; 2]| {
        let subnet = |free_addresses| Subnet { id: "s".into(), zone: "a".into(), free_addresses };
        summary(check_subnets(&Case::managed().subject.groups[0], &free.map(subnet)))
    };
    assert_eq!(found([0, 0]), ["Blocker subnet-addresses"]);
    assert_eq!(found([0, 900]), ["Warning subnet-addresses"]);
    assert!(found([200, 900]).is_empty());
}

#[test]
fn an_insight_warns_only_about_the_version_being_moved_to() {
    let insights = [(33, "ERROR"), (34, "ERROR"), (33, "PASSING")].map(|(minor, status)| Insight {
        name: "Deprecated APIs".into(),
        kubernetes_version: Some(Minor(minor)),
        status: status.into(),
        reason: "In use".into(),
    });
    let subject = Case::managed().asking(|it| it.groups[0].version = Some(Minor(33))).subject;
    let found = summary(check_insights(&subject, &insights));
    assert_eq!(found, ["Warning upgrade-insight", "Note upgrade-insight"]);
}

#[test]
fn the_obstacle_is_the_budget_that_waiting_will_not_open() {
    let case = Case::managed().app_with("csi", &["old-a"], tolerate_everything);
    let case = case.app("web", &["old-a"]).app("ledger", &["old-b"]);
    let pods: Vec<_> = case.objects.iter().filter_map(Pod::of).collect();
    let spent = |app, expected_pods| {
        let status = PdbStatus {
            current_healthy: 1,
            desired_healthy: 1,
            expected_pods,
            ..Default::default()
        };
        Arc::new(Pdb { status, ..at_least(app, Count(1)) })
    };
    let budgets = [spent("web", 2), spent("ledger", 1)];
    assert_eq!(
        obstacle(&pods, &budgets, &[], now()).unwrap().message,
        "Pod/shop/ledger-0 on Node/old-b is held by PodDisruptionBudget/shop/ledger \
         (minAvailable 1: 1 healthy, 1 needed)."
    );
    assert_eq!(obstacle(&pods, &budgets[..1], &[], now()).unwrap().code, Code::BudgetExhausted);
    assert_eq!(obstacle(&pods, &[], &[], now()).unwrap().code, Code::PodReturns);
    assert_eq!(obstacle(&pods[1..], &[], &[], now()), None);
}
