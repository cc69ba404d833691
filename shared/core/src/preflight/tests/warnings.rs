//! Likely harm is a warning and certain harm is a blocker. These cases lie near that line.

use super::*;

#[test]
fn budgets_overlap_for_certain_unless_one_operator_has_them_all() {
    let severities = |owned: [bool; 2]| {
        let budgets = owned.into_iter().zip(["a", "b"]).map(|(is_owned, name)| {
            let owner = is_owned.then(|| owner("example.com/v1", "Cluster"));
            Pdb { meta: Meta { owner, ..Meta::named("shop", name) }, ..at_most("db", Count(1)) }
        });
        budgets.fold(Case::managed().app("db", &["old-a", "kept"]), Case::with).budget_severities()
    };
    assert_eq!(severities([true, true]), [Warning]);
    assert_eq!(severities([true, false]), [Blocker]);
}

#[test]
fn a_closed_budget_makes_eks_wait_for_a_bare_pod_that_finishes() {
    let case = || {
        Case::managed().asking(|it| it.drain.keep_bare_pods = true).app("ci", &["old-a"]).pods(
            "ci",
            |pod| {
                pod.meta.owner = None;
                Arc::make_mut(&mut pod.spec).ends_by_itself = true;
            },
        )
    };
    assert_eq!(case().severities(Code::BarePod), [Blocker]);
    assert!(!case().with(at_most("ci", Count(0))).all().iter().any(Finding::blocks));
}

#[test]
fn a_job_is_named_when_its_evictions_would_use_up_its_retries() {
    let severities = |retries, ignores_disruption| {
        let job = Job { meta: Meta::named("shop", "boss"), retries, ignores_disruption };
        let case = Case::managed().app("work", &["old-a", "old-b", "kept"]).with(job);
        case.pods("work", owned_by("batch/v1", "Job")).severities(Code::JobWillFail)
    };
    assert_eq!(
        [severities(1, false), severities(2, false), severities(0, true)],
        [vec![Warning], vec![], vec![]]
    );
}

#[test]
fn a_pod_that_only_the_autoscaler_spares_is_named() {
    const KEY: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let severities = |value: &'static str| {
        let case = Case::self_managed().app("web", &["old-a", "kept"]);
        case.pods("web", |pod| pod.meta.annotations.insert(KEY, value))
            .severities(Code::NotSafeToEvict)
    };
    assert_eq!([severities("false"), severities("true")], [vec![Warning], vec![]]);
}

#[test]
fn pods_that_one_batch_of_eks_can_take_need_a_budget() {
    let service = Some(("shop".into(), "gate".into()));
    let hook = Webhook { service, fails_closed: true, gates_pods: true, ..Webhook::default() };
    let meta =
        Meta { labels: [(SERVICE_NAME_LABEL, "gate")].into(), ..Meta::named("shop", "gate") };
    let endpoints =
        ["old-a", "old-b"].map(|it| Endpoint { node: Some(it.into()), pod: None, ready: true });
    let found = |case: Case, at_once| {
        let case =
            (case.asking(|it| it.groups[0].at_once = at_once).app("gate", &["old-a", "old-b"]))
                .with(Webhooks { meta: meta.clone(), mutating: true, hooks: vec![hook.clone()] })
                .with(EndpointSlice { meta: meta.clone(), endpoints: endpoints.to_vec() });
        summary(
            [Code::WebhookAtRisk, Code::LastReadyPod].into_iter().flat_map(|it| case.findings(it)),
        )
    };
    assert_eq!(found(Case::managed(), 2), ["Warning webhook-at-risk", "Warning last-ready-pod"]);
    assert!(found(Case::managed(), 1).is_empty() && found(Case::self_managed(), 2).is_empty());
    assert!(found(Case::managed().with(at_most("gate", Count(1))), 2).is_empty());
}

#[test]
fn eks_needs_an_address_in_each_zone_that_has_a_node() {
    let mut group = Case::managed().asking(in_zones(&["a", "b", "c"])).subject.groups.remove(0);
    let member =
        |zone: &str| Member { zone: zone.into(), state: "InService".into(), ..Member::default() };
    group.scaling_groups[0].members = vec![member("a"), member("b")];
    let found = |free: [u32; 3]| {
        let subnet = |(zone, free_addresses): (&str, u32)| Subnet {
            id: zone.into(),
            zone: zone.into(),
            free_addresses,
        };
        let subnets: Vec<_> = ["a", "b", "c"].into_iter().zip(free).map(subnet).collect();
        check_subnets(&group, &subnets).map(|finding| finding.severity)
    };
    assert_eq!(
        [found([900, 0, 900]), found([900, 900, 0]), found([900; 3])],
        [Some(Blocker), Some(Warning), None]
    );
}

#[test]
fn a_boot_longer_than_eks_allows_is_named() {
    let severities = |seconds| {
        let boot = Some(std::time::Duration::from_secs(seconds));
        Case::managed().asking(|it| it.times.boot = boot).severities(Code::SlowToJoin)
    };
    assert_eq!([severities(900), severities(899)], [vec![Warning], vec![]]);
}
