use super::*;
use noderoll_core::drain::Edit;
use noderoll_core::{Leftover, fleet::Addon, rollout::Verdict};
use noderoll_ports::cluster::Subject;
use noderoll_sim::world::{Group, TemplateSpec, UpgradeFault};

#[tokio::test(start_paused = true)]
async fn three_minors_move_each_pod_once_whatever_it_runs_on() {
    let site =
        Site::at(31).with_pool(4, App::deployment("api", 4).one_per_node().max_unavailable(1));
    let world = &site.world;
    world.add_auto_mode_pool("system", 2);
    world.add_app(App::deployment("dns", 3).on_fargate().max_unavailable(1));
    world.add_app(App::deployment("solo", 1).on_fargate());
    let identities = vec!["arn:identity".to_owned()];
    world.add_addon(Addon { pod_identities: identities, ..world.addon("coredns") });
    let (before, budgets) =
        (["vpc-cni", "coredns"].map(|it| world.addon(it)), world.node_pool("spot").budgets);

    let record = site.run(to("1.34")).await;
    site.assert_unharmed_at(34, &record);
    assert_eq!(
        outline(&record.steps),
        "1.32 1.33 1.34 Nodegroup/general NodePool/spot NodePool/system Fargate/demo"
    );
    let account = world.account();
    let moves = Vec::from_iter(account.workloads.iter().map(|it| (it.moves, it.lowest_ready)));
    assert_eq!(moves, [(4, 3), (3, 2), (1, 1), (6, 5)], "{:#?}", account.workloads);
    assert_eq!(
        (world.node_pool("spot").budgets, world.node_pool("spot").is_marked),
        (budgets, false)
    );
    for (was, version) in before.into_iter().zip(["v1.21.2-eksbuild.10", "v1.13.4-eksbuild.1"]) {
        assert_eq!(world.addon(&was.name), Addon { version: version.to_owned(), ..was });
    }
    let to_hold = record.values_to_hold().join("\n");
    assert!(
        to_hold.contains("ControlPlane/demo must now hold or ignore: Kubernetes version 1.34."),
        "{to_hold}"
    );
    assert!(
        !to_hold.contains("1.33") && record.reason().unwrap().contains("[stale-owner]"),
        "{to_hold}"
    );
    let took = world.elapsed().as_secs_f64();
    let estimate = record.steps.iter().map(|it| it.estimate_seconds).sum::<u64>() as f64;
    assert!((0.5..1.25).contains(&(took / estimate)), "{took} s of {estimate} s");
    assert_eq!(site.plan(to("1.34")).await.verdict, Verdict::NothingToDo);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_would_fall_out_of_skew_are_replaced_on_the_way_and_no_others() {
    let site = Site::at(29).with_pool(2, App::deployment("api", 2));
    site.world.upgrade_control_plane();
    site.world.add_managed(Managed::new("young", 1));
    let record = site.run(to("1.33")).await;
    site.assert_unharmed_at(33, &record);
    let expected = "1.31 1.32 Nodegroup/general NodePool/spot 1.33 Nodegroup/general Nodegroup/young NodePool/spot";
    assert_eq!(outline(&record.steps), expected);
    let rolls = Vec::from_iter(record.steps.iter().filter(|it| it.group.name() == "general"));
    assert_eq!(rolls[0].to, rolls[1].from);
}

#[tokio::test(start_paused = true)]
async fn current_catches_up_with_a_control_plane_that_someone_else_upgraded() {
    let site = Site::at(32);
    site.world.upgrade_control_plane();
    let record = site.run(to("current")).await;
    site.assert_unharmed_at(33, &record);
    assert_eq!(
        (outline(&record.steps), site.world.count("eks:UpdateClusterVersion")),
        ("Nodegroup/general".to_owned(), 0)
    );
    assert_eq!(site.world.addon("kube-proxy").version, "v1.33.0-eksbuild.2");
}

#[tokio::test(start_paused = true)]
async fn a_group_with_its_own_image_is_rolled_if_named_and_else_left_behind() {
    let site = Site::at(32);
    let world = &site.world;
    for version in [32, 33] {
        world.add_template_version(
            "own",
            TemplateSpec::image(&format!("ami-{version}")).kubelet(Minor(version)),
        );
    }
    world.add_group(Group::new("named", 2).template("own", 1));
    world.add_group(Group::new("forgotten", 1).template("own", 1));
    // An admin's cordon does not make a node any newer.
    let cordoned = world.running("forgotten").remove(0).node_name;
    world.edit(Subject::Node(&cordoned), &Edit { cordon: Some(true), ..Edit::default() });
    world.add_managed(Managed::new("custom", 1).template("own", 1));
    world.add_nodes("rack", 2, &[("eks.amazonaws.com/compute-type", "hybrid")]);
    let asked =
        json!({"ClusterVersion": "1.33", "AutoScalingGroups": "named:2", "NodeGroups": "custom:2"});
    let plan = site.plan(asked.clone()).await;
    let behind =
        plan.findings.iter().filter(|it| it.code == Code::NodesLeftBehind).map(|it| &it.objects[0]);
    assert_eq!(Vec::from_iter(behind), ["AutoScalingGroup/forgotten", "Nodes/hybrid"]);

    let record = site.run(asked).await;
    assert_eq!(
        outline(&record.steps),
        "1.33 Nodegroup/custom Nodegroup/general AutoScalingGroup/named"
    );
    let old = |count| Leftover::OldKubelets { count, version: "1.32".to_owned() };
    let left =
        Vec::from_iter(outcome(&record).left_behind.iter().map(|it| (&*it.group, it.what.clone())));
    assert_eq!(
        left,
        [("AutoScalingGroup/forgotten", old(1)), ("Nodes/hybrid", old(2))],
        "{:?}",
        record.reason()
    );
    assert!(outcome(&record).is_success());
}

#[tokio::test(start_paused = true)]
async fn an_image_that_is_newer_than_the_control_plane_is_no_success() {
    let site = Site::at(32);
    for version in [32, 34] {
        site.world.add_template_version(
            "own",
            TemplateSpec::image(&format!("ami-{version}")).kubelet(Minor(version)),
        );
    }
    site.world.add_group(Group::new("named", 1).template("own", 1));
    let record = site.run(json!({"ClusterVersion": "1.33", "AutoScalingGroups": "named:2"})).await;
    assert_eq!(outcome(&record).cause.code, Code::WouldBreakSkew, "{:?}", record.reason());
    assert!(!outcome(&record).is_success());
}

#[tokio::test(start_paused = true)]
async fn a_stack_waits_for_all_of_it_though_eks_is_slow_to_take_the_next_hop() {
    let site = Site::at(31);
    site.world.edit_timings(|timings| timings.eks_cooldown = minutes(25));
    site.world.add_upgrade_fault(UpgradeFault::TokensForgotten);
    assert!(site.stack.deploy(to("current")).await.succeeded());
    let deployed = site.stack.deploy(to("1.34")).await;
    assert!(deployed.succeeded() && site.world.elapsed() > minutes(80), "{deployed:?}");
    sleep(minutes(1)).await;
    site.assert_unharmed_at(
        34,
        site.stack.closed_records().iter().find(|it| !it.steps.is_empty()).unwrap(),
    );
}

#[tokio::test(start_paused = true)]
async fn the_choices_of_addons_are_kept_to() {
    let site = Site::at(32);
    let asked =
        json!({"ClusterVersion": "1.34", "Addons": "coredns=keep, vpc-cni=v1.20.2-eksbuild.10"});
    site.assert_unharmed_at(34, &site.run(asked).await);
    assert_eq!(
        ["coredns", "vpc-cni"].map(|it| site.world.addon(it).version),
        ["v1.12.4-eksbuild.1", "v1.20.2-eksbuild.10"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_hop_that_is_held_back_reads_addons_and_insights_again_only_when_it_goes_on() {
    let site = Site::at(31);
    let reads = || ["eks:ListAddons", "eks:ListInsights"].map(|it| site.world.count(it));
    let meanwhile = async {
        site.alarm_before_second_hop().await;
        let before = reads();
        sleep(minutes(30)).await;
        assert_eq!(reads(), before);
        site.world.set_alarm("errors", false);
        site.reaches("ControlPlane", Phase::Updating).await;
        assert!(reads()[0] > before[0] && reads()[1] > before[1]);
    };
    site.world.set_alarm("errors", false);
    let run = site.run(json!({"ClusterVersion": "1.33", "Alarms": "errors"}));
    site.assert_unharmed_at(33, &tokio::join!(run, meanwhile).0);
}
