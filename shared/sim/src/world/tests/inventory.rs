use super::*;
use noderoll_core::{
    TemplateVersion,
    kube::{Effect, Kind, Object, Taint},
};
use noderoll_ports::cluster::Query;

/// The snapshot of a managed group `ng` and a tainted self-managed group `w`.
async fn inventory() -> Inventory {
    let taint = Taint::new("own", "", Effect::NoSchedule);
    let world = world_with(Group::new("w", 2).label("pool", "w").taint(taint));
    world.add_template("t", &["", ""]);
    world.add_managed(Managed::new("ng", 3).template("t", 1));
    world.add_app(App::deployment("web", 6).max_unavailable(1));
    world.add_app(App::stateful_set("db", 2).volume().max_unavailable(1));
    world.add_app(App::daemon_set("agent"));
    cordon(&world, &world.running("w")[0].node_name);
    let cloud = world.cloud();
    let mut inventory = Inventory {
        cluster: cloud.eks.cluster("demo").await.ok(),
        node_groups: vec![world.node_group("ng")],
        scaling_groups: world.groups(),
        ..Inventory::default()
    };
    for kind in Kind::ALL {
        inventory.objects.extend(world.cluster().list(&Query::all(kind)).await.unwrap());
    }
    for (name, number) in [("t", 1), ("t", 2), ("w", 1), ("w", 2)] {
        let version = cloud.compute.template_version(name, TemplateVersion::Number(number)).await;
        inventory.templates.push(version.unwrap());
    }
    inventory
}

async fn copy() -> World {
    World::from_inventory(Settings::default(), inventory().await)
}

#[tokio::test(start_paused = true)]
async fn a_copy_stays_as_it_was_until_something_acts() {
    let inventory = inventory().await;
    let world = World::from_inventory(Settings::default(), inventory.clone());
    wait(3600).await;
    assert_eq!(world.groups(), inventory.scaling_groups);
    let mut objects = Vec::new();
    for kind in Kind::ALL {
        objects.extend(world.cluster().list(&Query::all(kind)).await.unwrap());
    }
    let unversioned = |mut objects: Vec<Object>| {
        objects.iter_mut().for_each(|object| object.meta_mut().resource_version = "".into());
        objects
    };
    assert_eq!(unversioned(objects), unversioned(inventory.objects));
}

#[tokio::test(start_paused = true)]
async fn a_copy_can_be_updated_whichever_part_of_the_snapshot_is_missing() {
    let whole = inventory().await;
    let without = |kind: Kind| {
        let objects =
            whole.objects.iter().filter(|object| object.kind() != kind).cloned().collect();
        Inventory { objects, ..whole.clone() }
    };
    let mut partial = Vec::from(Kind::ALL.map(without));
    partial.push(Inventory { scaling_groups: Vec::new(), ..whole.clone() });
    partial.push(Inventory { cluster: None, objects: Vec::new(), ..whole.clone() });
    for (case, inventory) in partial.into_iter().enumerate() {
        let world = World::from_inventory(Settings::default(), inventory);
        let update = run_update(&world, &to_version(&world, 2)).await;
        assert_eq!((update.errors, world.versions("ng")), (vec![], vec![2; 3]), "case {case}");
        let account = world.account();
        assert_eq!(account.harms(), [""; 0], "case {case}");
        assert!(account.workloads.iter().all(|it| it.ready == it.desired), "case {case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_node_is_like_its_group_but_has_a_name_and_a_condition_of_its_own() {
    let world = copy().await;
    let before = world.nodes();
    world.set_desired("w", 3);
    wait(120).await;
    let after = world.nodes();
    let new = after.iter().find(|node| !before.contains(node)).unwrap();
    assert_eq!((after.len(), new.meta.labels.get("pool")), (6, Some("w")));
    assert_eq!(new.taints, [Taint::new("own", "", Effect::NoSchedule)]);
    assert!(world.pods_on(&new.meta.name)[0].is_daemon());
}

#[tokio::test(start_paused = true)]
async fn a_bad_image_spoils_only_what_is_new() {
    let world = copy().await;
    world.what_if(WhatIf::BadImage(Flaw::NeverJoins), &["w", "unknown"]);
    for (version, desired, nodes) in [(2, 3, 5), (1, 4, 6)] {
        world.set_group_version("w", TemplateVersion::Number(version));
        world.set_desired("w", desired);
        wait(120).await;
        assert_eq!(world.nodes().len(), nodes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_loss_without_capacity_is_not_made_good() {
    let world = copy().await;
    world.what_if(WhatIf::NoCapacity, &["ng"]);
    world.what_if(WhatIf::SpotLoss(secs(60)), &["ng"]);
    wait(1000).await;
    assert_eq!((causes(&world), world.running("ng").len()), (vec![Cause::Spot], 2));
}
