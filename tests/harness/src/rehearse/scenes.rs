//! Snapshots of made-up clusters. Each has the group `workers`, on version 1 of 2.

use anyhow::Result;
use noderoll_core::{
    TemplateVersion,
    kube::{Kind, Object},
};
use noderoll_files::Snapshot;
use noderoll_ports::cluster::Query;
use noderoll_sim::world::{App, Group, Managed, Settings, World};
use tempfile::TempDir;

pub const GROUP: &str = "workers";
pub const ASG: &str = "--asg workers --template-version 2";
pub const NODEGROUP: &str = "--nodegroup workers --template-version 2";
pub const PODS_PER_NODE: u32 = DAEMONS + REPLICAS;
const DAEMONS: u32 = 3;
const REPLICAS: u32 = 27;

pub fn empty() -> World {
    let world = World::new(Settings { cluster: "shop".to_owned(), ..Settings::default() });
    world.add_template(GROUP, &["", ""]);
    world
}

pub fn self_managed(nodes: u32) -> World {
    let world = empty();
    world.add_group(Group::new(GROUP, nodes).template(GROUP, 1));
    world
}

pub fn managed(nodes: u32) -> World {
    let world = empty();
    world.add_managed(Managed::new(GROUP, nodes).template(GROUP, 1));
    world
}

/// A few workloads of the usual kinds.
pub fn shop(world: World) -> World {
    world.add_app(App::daemon_set("aws-node").namespace("kube-system"));
    world.add_app(App::deployment("coredns", 2).namespace("kube-system").max_unavailable(1));
    world.add_app(App::deployment("storefront", 24).namespace("shop").max_unavailable(2));
    world.add_app(App::deployment("checkout", 12).namespace("shop").max_unavailable(1));
    world.add_app(App::stateful_set("search", 3).namespace("shop").volume().max_unavailable(1));
    world.add_app(App::deployment("mailer", 1).namespace("shop"));
    world
}

/// For each node, three DaemonSet pods and one workload of 27 pods whose budget spares one.
pub fn crowded(world: World) -> World {
    for number in 0..DAEMONS {
        world.add_app(App::daemon_set(&format!("agent-{number}")).namespace("kube-system"));
    }
    for number in 0..world.nodes().len() {
        let shape = if number % 10 == 5 { App::stateful_set } else { App::deployment };
        let app = shape(&format!("app-{number}"), REPLICAS).max_unavailable(1);
        world.add_app(app.namespace(&format!("team-{}", number % 20)));
    }
    world
}

pub async fn snapshot(world: &World) -> Result<Snapshot> {
    let (cloud, cluster, name) = (world.cloud(), world.cluster(), world.cluster_name());
    let mut snapshot = Snapshot { taken: world.started(), ..Snapshot::default() };
    for kind in Kind::ALL {
        let mut objects = cluster.list(&Query::all(kind)).await?;
        objects.iter_mut().for_each(set_apart);
        snapshot.objects.insert(kind, objects);
    }
    snapshot.clusters.insert(name.clone(), cloud.eks.cluster(&name).await?);
    for group in cloud.eks.node_group_names(&name).await? {
        snapshot.node_groups.insert((name.clone(), group.clone()), world.node_group(&group));
    }
    for group in world.groups() {
        let subnets = cloud.compute.subnets(&group.subnets).await?;
        snapshot.subnets.extend(subnets.into_iter().map(|subnet| (subnet.id.clone(), subnet)));
        snapshot.scaling_groups.insert(group.name.clone(), group);
    }
    for number in [1, 2] {
        let found = cloud.compute.template_version(GROUP, TemplateVersion::Number(number)).await?;
        snapshot.templates.insert((found.id.clone(), number), found);
    }
    Ok(snapshot)
}

/// The model counts its names and UIDs from one, and so will the copy that is made from this.
fn set_apart(object: &mut Object) {
    let generated = matches!(object.kind(), Kind::Pod | Kind::VolumeAttachment);
    let meta = object.meta_mut();
    meta.uid = meta.uid.replace("-4000-", "-4001-").into();
    if generated && !meta.is_owned_by("StatefulSet") {
        meta.name = format!("{}x", meta.name).into();
    }
}

pub async fn saved(world: &World) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    snapshot(world).await?.save(folder.path())?;
    Ok(folder)
}
