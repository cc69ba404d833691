//! `MoveTo` in the stack, and `start --move-to`.

use super::site::{Site, ids, world};
use noderoll_sim::world::{Flaw, Group, Managed, TemplateSpec};

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_destination_rolls_the_stack_back_and_a_good_one_empties_both_sources() {
    let world = world();
    world.add_template("nodes", &["ami-1", "ami-2"]);
    world.add_template_version("nodes", TemplateSpec::image("ami-3").flawed(Flaw::BreaksPods));
    let group =
        |name, nodes, version| Group::new(name, nodes).template("nodes", version).bounds(0, 9);
    world.add_group(group("legacy", 1, 1));
    for group in [group("old", 2, 1), group("good", 0, 2), group("bad", 0, 3)] {
        world.add_managed(Managed::of(group));
    }
    let site = Site::start(&world).await;
    let parameters = [
        ("EksClusterName", &*world.cluster_name()),
        ("EksNodeGroup", "old"),
        ("AutoScalingGroups", "legacy"),
        ("PodReadyTimeoutSeconds", "30"),
        ("BakeSeconds", "1"),
    ];
    assert_eq!(site.stack.deploy(&parameters).await.unwrap().status, "CREATE_COMPLETE");
    let sources = || [ids(&world, "old"), ids(&world, "legacy")];
    let sizes = || ["legacy", "old", "good", "bad"].map(|name| world.group(name).sizes.desired);
    let before = sources();

    let failed = site.stack.deploy(&[("MoveTo", "bad")]).await.unwrap();
    assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE", "{failed:#?}");
    assert!(failed.failures.contains("Deployment/default/web"), "{failed:#?}");
    assert_eq!((sources(), sizes()), (before, [1, 2, 0, 0]));

    let moved = site.stack.deploy(&[("MoveTo", "good")]).await.unwrap();
    assert_eq!((&*moved.status, sizes()), ("UPDATE_COMPLETE", [0, 0, 3, 0]), "{moved:#?}");

    let back = "start --nodegroup good --move-to old --watch -o json";
    let back = site.stack.noderoll(back).await.unwrap();
    assert_eq!((back.code, sizes()), (0, [0, 3, 0, 0]), "{back:?}");
    assert_eq!(back.json()["stages"][0]["route"]["destination"]["name"], "old", "{back:?}");
    site.harness.wait_for_deployment("default", "web").await.unwrap();
    let landings = site.joined.landings();
    assert!(!landings.is_empty());
    assert!(landings.iter().all(|it| it.pods_left.is_empty()), "{landings:#?}");
}
