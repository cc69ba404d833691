//! The planner against a checker that knows only <https://kubernetes.io/releases/version-skew-policy/>.

use crate::{
    Minor,
    fleet::AddonVersion,
    inventory::ComputeKind,
    upgrade::{AddonOffer, Compute, Goal, Leg, Path, Renewal},
};
use proptest::{prelude::*, test_runner::RngSeed};

/// Each argument is a minor.
fn is_legal(api_server: u32, proxy: u32, kubelet: u32) -> bool {
    let reach = |version| if version >= 25 { 3 } else { 2 };
    (kubelet <= api_server && api_server - kubelet <= reach(kubelet))
        && (proxy <= api_server && api_server - proxy <= reach(proxy))
        && proxy.abs_diff(kubelet) <= reach(proxy)
}

/// Tries every order of hops and replacements. kube-proxy costs no node, so it can always be current.
fn fewest_replacements(api_server: u32, goal: u32, kubelet: u32, renewal: &Renewal) -> Option<u32> {
    if !is_legal(api_server, api_server, kubelet) {
        return None;
    } else if api_server == goal && (kubelet == goal || matches!(renewal, Renewal::Never(_))) {
        return Some(0);
    }
    let can_get = |version: &u32| match renewal {
        Renewal::AnyVersion => true,
        Renewal::Follows => *version == api_server,
        Renewal::Image => *version == goal,
        Renewal::Never(_) => false,
    };
    let replaced = (kubelet + 1..=goal).filter(can_get);
    let replaced =
        replaced.filter_map(|it| Some(1 + fewest_replacements(api_server, goal, it, renewal)?));
    let hopped =
        (api_server < goal).then(|| fewest_replacements(api_server + 1, goal, kubelet, renewal));
    replaced.chain(hopped.flatten()).min()
}

/// Each minor is offered the versions from `behind` minors before it to `ahead` after it.
fn kube_proxy(version: u32, behind: u32, ahead: u32) -> AddonOffer {
    let name = |minor| format!("v1.{minor}.0-eksbuild.1");
    let offers = |at: u32| {
        (at - behind..=at + ahead)
            .map(move |it| AddonVersion { version: name(it), is_default: it == at })
    };
    let offered = (15..50).map(|at| (Minor(at), offers(at).collect())).collect();
    AddonOffer {
        name: "kube-proxy".to_owned(),
        version: name(version),
        offered,
        ..AddonOffer::default()
    }
}

/// A group for each pair: how many minors its kubelet is behind `api_server`, and its renewal.
fn computes(api_server: u32, drawn: impl Iterator<Item = (u32, Renewal)>) -> Vec<Compute> {
    let compute = |(index, (lag, renewal)): (usize, (u32, Renewal))| Compute {
        kind: ComputeKind::Managed,
        name: index.to_string(),
        nodes: Vec::new(),
        oldest: Some(Minor(api_server - lag)),
        newest: Some(Minor(api_server - lag)),
        renewal,
    };
    drawn.enumerate().map(compute).collect()
}

fn renewals() -> impl Strategy<Value = Renewal> {
    prop_oneof![
        4 => Just(Renewal::AnyVersion),
        4 => Just(Renewal::Follows),
        1 => Just(Renewal::Image),
        1 => Just(Renewal::Never(String::new())),
    ]
}

/// Plays the path, and checks every state on it. Gives each group's last version and replacements.
fn play(
    path: &Path,
    (mut api_server, mut proxy): (u32, u32),
    groups: &[Compute],
    goal: u32,
) -> Vec<(u32, u32)> {
    let mut nodes = Vec::from_iter(groups.iter().map(|it| (it.oldest.unwrap().0, 0)));
    for leg in &path.legs {
        match leg {
            Leg::Hop { from, to } => {
                assert_eq!((from.0, from.0.abs_diff(to.0)), (api_server, 1));
                api_server = to.0;
            }
            Leg::Addon { to, .. } => proxy = Minor::leading(to).unwrap().0,
            Leg::Nodes { compute, to, .. } => {
                match groups[*compute].renewal {
                    Renewal::AnyVersion => {}
                    Renewal::Follows => assert_eq!(to.0, api_server),
                    Renewal::Image => assert_eq!(to.0, goal),
                    Renewal::Never(_) => panic!("{leg:?} cannot be done"),
                }
                let (kubelet, count) = nodes[*compute];
                nodes[*compute] = (to.0, count + u32::from(kubelet != to.0));
            }
        }
        let kubelets = nodes.iter().map(|it| it.0).chain([api_server]);
        assert!(
            kubelets.into_iter().all(|it| is_legal(api_server, proxy, it)),
            "after {leg:?} of {path:#?}"
        );
    }
    assert_eq!(api_server, goal);
    nodes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(20),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_state_of_an_upgrade_is_illegal_and_no_legal_path_replaces_less(
        from in 21..36u32,
        hops in 0..8u32,
        (proxy_lag, behind, ahead) in (0..4u32, 0..6u32, 0..2u32),
        drawn in prop::collection::vec((0..4u32, renewals()), 0..5),
    ) {
        let goal = from + hops;
        let proxy = if is_legal(from, from - proxy_lag, from) { from - proxy_lag } else { from };
        let legal = drawn.into_iter().filter(|(lag, _)| is_legal(from, proxy, from - lag));
        let groups = computes(from, legal);
        let asked = Goal { version: Minor(goal), is_downgrade: false };
        let path = Path::new(Minor(from), asked, &groups, &[kube_proxy(proxy, behind, ahead)]);

        let fewest = |it: &Compute| {
            fewest_replacements(from, goal, it.oldest.unwrap().0, &it.renewal)
        };
        let best: Option<Vec<u32>> = groups.iter().map(fewest).collect();
        prop_assert_eq!(path.findings.iter().any(|it| it.blocks()), best.is_none(), "{:#?}", path);
        if let Some(best) = best {
            let ended = play(&path, (from, proxy), &groups, goal);
            prop_assert_eq!(Vec::from_iter(ended.iter().map(|it| it.1)), best);
            for (group, (kubelet, _)) in groups.iter().zip(ended) {
                let is_named = path.findings.iter().any(|it| it.objects == [group.reference()]);
                prop_assert_eq!(kubelet < goal, is_named);
            }
        }
    }

    #[test]
    fn no_state_of_a_downgrade_is_illegal_and_only_what_is_too_new_is_replaced(
        from in 29..36u32,
        (proxy_lag, behind) in (0..4u32, 1..5u32),
        drawn in prop::collection::vec((0..4u32, renewals()), 0..5),
    ) {
        let (proxy, groups) = (from - proxy_lag, computes(from, drawn.into_iter()));
        let asked = Goal { version: Minor(from - 1), is_downgrade: true };
        let path = Path::new(Minor(from), asked, &groups, &[kube_proxy(proxy, behind, 0)]);

        let is_too_new = |it: &Compute| it.oldest == Some(Minor(from));
        let is_stuck = |it: &Compute| {
            is_too_new(it) && matches!(it.renewal, Renewal::Follows | Renewal::Never(_))
        };
        prop_assert_eq!(path.findings.iter().any(|it| it.blocks()), groups.iter().any(is_stuck));
        if !groups.iter().any(is_stuck) {
            let ended = play(&path, (from, proxy), &groups, from - 1);
            for (group, (_, count)) in groups.iter().zip(ended) {
                let is_due = match group.renewal {
                    // Their new nodes get the goal's version, from above or from below.
                    Renewal::Image | Renewal::Follows => group.oldest != Some(asked.version),
                    _ => is_too_new(group),
                };
                prop_assert_eq!(count, u32::from(is_due));
            }
        }
    }
}
