//! The groups of a kops cluster.

use noderoll_sim::world::{Group, Settings, World};

pub const CLUSTER: &str = "shop.example.com";
pub const MASTERS: &str = "master-us-test-1a.masters.shop.example.com";
pub const WORKERS: &str = "nodes.shop.example.com";
pub const HOOK: &str = "NTHLifecycleHook";
pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";

/// One master, and `workers` workers. Both groups have the handler's hook and tag.
pub fn kops_world(settings: Settings, workers: u32) -> World {
    let world = World::new(Settings { cluster: CLUSTER.to_owned(), ..settings });
    world.without_eks();
    for group in [Group::new(MASTERS, 1), Group::new(WORKERS, workers)] {
        let size = group.sizes.desired;
        world.add_template(&group.name, &["ami-1"]);
        let group = group.bounds(size, size).hook(HOOK, 300);
        world.add_group(group.tag(MANAGED_TAG, "").tag("KubernetesCluster", CLUSTER));
    }
    world
}
