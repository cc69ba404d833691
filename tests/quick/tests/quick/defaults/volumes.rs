//! Data that would end with its node.

use super::*;

fn on_host(key: &str, node: &str) -> Value {
    let requirement = json!({"key": key, "operator": "In", "values": [node]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}})
}

/// Binds the claim `data`, and gives the node that `spec` was told of.
fn bind(world: &World, spec: impl Fn(&str) -> Value) -> String {
    let node = world.running(WORKERS).remove(0).node_name;
    let volume = json!({"metadata": {"name": "pv-1"}, "spec": spec(&node)});
    let claim = json!({"metadata": {"name": "data"}, "spec": {"volumeName": "pv-1"}});
    world.add_object(decoded(Kind::Volume, volume));
    world.add_object(decoded(Kind::Pvc, claim));
    node
}

#[tokio::test(start_paused = true)]
async fn a_bound_volume_on_a_nodes_own_disk_blocks_although_no_pod_uses_it() {
    const WAIVER: &str = "local-volume:PersistentVolumeClaim/default/data";
    let kinds: [fn(&str) -> Value; 3] = [
        |node| json!({"local": {"path": "/d"}, "nodeAffinity": on_host("kubernetes.io/hostname", node)}),
        |_| json!({"hostPath": {"path": "/d"}}),
        |node| json!({"csi": {"driver": "topolvm.io"}, "nodeAffinity": on_host("topology.topolvm.io/node", node)}),
    ];
    for spec in kinds {
        for world in both_kinds(2) {
            bind(&world, spec);
            let forced = roll(&world, json!({"Force": "true"})).await;
            assert_refused(&world, &forced, "local-volume", &[WAIVER]);
            assert_rolled(&world, &roll(&world, json!({"Waive": WAIVER})).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn scratch_space_log_folders_zonal_disks_and_other_nodes_disks_do_not_block() {
    for world in both_kinds(3) {
        let affinity = on_host("kubernetes.io/hostname", "elsewhere");
        bind(&world, |_| json!({"local": {"path": "/d"}, "nodeAffinity": affinity}));
        let volumes = json!([{"emptyDir": {}}, {"hostPath": {"path": "/var/log"}}]);
        world.add_app(with_spec(App::deployment("web", 2), json!({"volumes": volumes})));
        world.add_app(App::stateful_set("db", 2).volume());
        assert_rolled(&world, &roll(&world, json!({})).await);
    }
}
