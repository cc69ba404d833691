//! What a rehearsal learns from a snapshot, and what its verdict admits.

use super::{super::plan::offline, number, text, with_code};
use anyhow::Result;
use jiff::SignedDuration;
use noderoll_core::{
    fleet::{LaunchSource, Override},
    kube::{Effect, Kind, NODE_POOL_LABEL, Node, Object, Taint},
};
use noderoll_files::Snapshot;
use noderoll_harness::rehearse::{
    rehearse,
    scenes::{self, ASG, GROUP, NODEGROUP, managed, saved, self_managed, shop, snapshot},
};
use noderoll_sim::world::{App, Group, World};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

async fn ask(snapshot: &Snapshot, words: &str) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    snapshot.save(folder.path())?;
    Ok(offline(words, folder.path()).await?.1)
}

fn edit_nodes(snapshot: &mut Snapshot, edit: impl Fn(usize, &mut Node)) {
    for (at, object) in snapshot.objects.entry(Kind::Node).or_default().iter_mut().enumerate() {
        if let Object::Node(node) = object {
            edit(at, Arc::make_mut(node));
        }
    }
}

#[track_caller]
fn assert_ends(found: &Value, outcome: &str, caveat: &str) {
    assert!(
        found["outcome"] == outcome && found["caveats"].to_string().contains(caveat),
        "{found:#}"
    );
}

/// As if its nodes had taken four minutes to boot, and the pods of `checkout` one to start.
async fn with_timestamps(world: &World) -> Result<Snapshot> {
    let mut snapshot = snapshot(world).await?;
    let ids: Vec<String> = world.machines().into_iter().map(|machine| machine.id).collect();
    for mut instance in world.cloud().compute.instances(&ids).await? {
        instance.launched -= SignedDuration::from_mins(4);
        snapshot.instances.insert(instance.id.clone(), instance);
    }
    for object in snapshot.objects.entry(Kind::Pod).or_default() {
        if let Object::Pod(pod) = object
            && pod.meta.name.starts_with("checkout")
        {
            Arc::make_mut(pod).started =
                pod.ready_since.map(|at| at - SignedDuration::from_mins(1));
        }
    }
    Ok(snapshot)
}

#[tokio::test]
async fn times_come_from_the_timestamps_unless_flags_give_them() -> Result<()> {
    let snapshot = with_timestamps(&shop(self_managed(4))).await?;
    let learnt = ask(&snapshot, &format!("rehearse {ASG}")).await?;
    let given =
        ask(&snapshot, &format!("rehearse {ASG} --boot-time 30s --pod-start-time 2s")).await?;
    let times = |it: &Value| {
        ["boot_seconds", "longest_pod_start_seconds"].map(|field| number(&it["scenario"][field]))
    };
    assert_eq!((times(&learnt), times(&given)), ([240.0, 60.0], [30.0, 2.0]));
    // Twelve pods leave one at a time.
    assert!(number(&learnt["seconds"]) > 240.0 + 11.0 * 60.0 && number(&given["seconds"]) < 240.0);
    Ok(())
}

#[tokio::test]
async fn the_estimate_is_within_a_quarter_of_the_rehearsal() -> Result<()> {
    let balanced = |nodes| {
        let world = scenes::empty();
        let balancer = world.add_target_group("web", Duration::from_secs(300));
        world.add_group(Group::new(GROUP, nodes).template(GROUP, 1).behind(&balancer));
        world
    };
    let windows = scenes::empty();
    windows.add_group(Group::new(GROUP, 6).template(GROUP, 1).windows());
    let mut wrong = Vec::new();
    for (world, target, flags) in [
        (self_managed(1), ASG, ""),
        (shop(self_managed(3)), ASG, ""),
        (shop(self_managed(9)), ASG, ""),
        (shop(self_managed(9)), ASG, "--max-surge 1"),
        (shop(self_managed(9)), ASG, "--max-surge 0 --max-unavailable 2"),
        (shop(self_managed(30)), ASG, "--max-surge 50%"),
        (shop(balanced(6)), ASG, ""),
        (windows, ASG, ""),
        (managed(1), NODEGROUP, ""),
        (shop(managed(3)), NODEGROUP, ""),
        (shop(managed(12)), NODEGROUP, ""),
        (shop(managed(30)), NODEGROUP, "--max-unavailable 33%"),
    ] {
        for snapshot in [snapshot(&world).await?, with_timestamps(&world).await?] {
            let plan = ask(&snapshot, &format!("plan {target} {flags}")).await?;
            let found = ask(&snapshot, &format!("rehearse {target} {flags}")).await?;
            assert_eq!(found["outcome"], "succeeded", "{found:#}");
            let (estimate, seconds) =
                (number(&plan["estimate_seconds"]), number(&found["seconds"]));
            if estimate.max(seconds) > 1.25 * estimate.min(seconds) {
                wrong.push(format!(
                    "{} nodes, {target} {flags}: {estimate} against {seconds}",
                    found["total"]
                ));
            }
        }
    }
    assert_eq!(wrong, [] as [String; 0]);
    Ok(())
}

#[tokio::test]
async fn no_passing_taint_is_copied_to_new_nodes() -> Result<()> {
    for (scene, target) in [(self_managed as fn(u32) -> World, ASG), (managed, NODEGROUP)] {
        for key in ["node.cilium.io/agent-not-ready", "example.com/maintenance"] {
            let world = scene(1);
            world.add_app(App::deployment("web", 2).max_unavailable(1));
            let mut snapshot = snapshot(&world).await?;
            edit_nodes(&mut snapshot, |_, node| {
                node.taints.push(Taint::new(key, "", Effect::NoSchedule))
            });
            assert_ends(&ask(&snapshot, &format!("rehearse {target}")).await?, "succeeded", "");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_label_whose_value_differs_by_zone_is_on_the_new_nodes() -> Result<()> {
    const KEY: &str = "topology.k8s.aws/zone-id";
    let world = self_managed(3);
    world.add_app(App::deployment("web", 3));
    let mut snapshot = snapshot(&world).await?;
    edit_nodes(&mut snapshot, |at, node| node.meta.labels.insert(KEY, format!("use1-az{at}")));
    let nodes = snapshot.objects[&Kind::Node].clone();
    for object in snapshot.objects.entry(Kind::Pod).or_default() {
        let Object::Pod(pod) = object else { continue };
        let own = nodes
            .iter()
            .find(|node| pod.is_on(&node.meta().name))
            .and_then(|it| it.meta().labels.get(KEY));
        Arc::make_mut(&mut Arc::make_mut(pod).spec)
            .placement
            .node_selector
            .insert(KEY, own.unwrap_or_default());
    }
    assert_ends(&ask(&snapshot, &format!("rehearse {ASG}")).await?, "succeeded", "");
    Ok(())
}

/// Every node is full.
fn outgrown(other: Group) -> World {
    let world = self_managed(2);
    world.add_app(App::deployment("big", 2).cpu(7000));
    world.add_group(other.template(GROUP, 1));
    world.add_app(App::deployment("filler", 1).cpu(7000));
    world
}

#[tokio::test]
async fn an_autoscaler_adds_the_room_that_is_missing_and_the_verdict_says_so() -> Result<()> {
    let flags = format!("{ASG} --max-surge 0 --max-unavailable 1 --boot-time 3m");
    let spare = || Group::new("spare", 1).bounds(1, 5);
    for other in [
        spare().tag("k8s.io/cluster-autoscaler/enabled", "true"),
        spare().label(NODE_POOL_LABEL, "default"),
    ] {
        let (_, found) = rehearse(saved(&outgrown(other)).await?.path(), &flags).await?;
        assert_ends(&found, "succeeded", "the autoscaler adding");
    }
    let (_, alone) = rehearse(saved(&outgrown(spare())).await?.path(), &flags).await?;
    assert!(!alone["caveats"].to_string().contains("autoscaler"), "{alone:#}");
    Ok(())
}

#[tokio::test]
async fn a_stranded_workload_is_no_success_even_under_a_waiver() -> Result<()> {
    let world = self_managed(2);
    let node = world.nodes()[0].meta.name.clone();
    world.add_app(App::deployment("pinned", 1).select("kubernetes.io/hostname", &node));
    world.add_app(App::deployment("web", 4));
    let flags =
        format!("{ASG} --waive pod-pinned:Deployment/default/pinned --move-single-replicas=false");
    let (status, found) = rehearse(saved(&world).await?.path(), &flags).await?;
    assert_eq!((status, text(&found["code"])), (1, "workload-stranded"), "{found:#}");
    assert_eq!(found["objects"], json!(["Deployment/default/pinned"]));
    Ok(())
}

#[tokio::test]
async fn a_type_that_the_overrides_no_longer_list_is_replaced() -> Result<()> {
    let mut snapshot = snapshot(&shop(self_managed(3))).await?;
    for (listed, replaced) in [("m6i.2xlarge", 0), ("m7i.2xlarge", 3)] {
        for group in snapshot.scaling_groups.values_mut() {
            let template = group.source.own_template().cloned().expect("a template");
            let overrides =
                vec![Override { instance_type: Some(listed.into()), ..Override::default() }];
            group.source = LaunchSource::Mixed { template, overrides };
        }
        let found = ask(&snapshot, "rehearse --asg workers").await?;
        assert_eq!(found["replaced"], replaced, "{found:#}");
        assert_ends(&found, "succeeded", if replaced > 0 { "the size of m7i.2xlarge" } else { "" });
    }
    Ok(())
}

#[tokio::test]
async fn a_partial_snapshot_is_reported_beside_the_verdict() -> Result<()> {
    let whole = snapshot(&shop(self_managed(3))).await?;
    assert_eq!(ask(&whole, &format!("plan {ASG}")).await?["caveats"], json!([]));
    type Cut = fn(&mut Snapshot);
    let cuts: [(Cut, &str); 4] = [
        (
            |it| it.scaling_groups.values_mut().for_each(|group| group.members.clear()),
            "a desired capacity but no instances",
        ),
        (
            |it| {
                it.objects
                    .entry(Kind::Pod)
                    .or_default()
                    .retain(|pod| pod.meta().namespace != "shop")
            },
            "no pods for Deployment/shop/checkout",
        ),
        (|it| it.objects.entry(Kind::Node).or_default().truncate(2), "but not the nodes"),
        (|it| drop(it.objects.remove(&Kind::Pdb)), "disruption budgets"),
    ];
    for (cut, said) in cuts {
        let mut partial = whole.clone();
        cut(&mut partial);
        for verb in ["plan", "rehearse"] {
            let found = ask(&partial, &format!("{verb} --asg workers")).await?;
            assert!(found["caveats"].to_string().contains(said), "{verb}: {found:#}");
            assert!(
                said.contains("budgets") || !with_code(&found, "snapshot-incomplete").is_empty()
            );
        }
    }
    Ok(())
}
