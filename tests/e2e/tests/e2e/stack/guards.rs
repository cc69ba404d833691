//! The mix-ups that would cost the most, with the function binaries on a real control plane.

use super::site::{Site, VERSION, ids, seconds, world};
use aws_sdk_dynamodb::types::AttributeValue::S;
use noderoll_aws::stack::{CloudFormation, DynamoTable};
use noderoll_core::TemplateVersion;
use noderoll_harness::process::eventually;
use noderoll_ports::stack::Table;
use noderoll_sim::world::{Flaw, Group, TemplateSpec};

#[tokio::test(flavor = "multi_thread")]
async fn another_clusters_group_loses_no_instance() {
    let world = world();
    world.add_template("ours", &["ami-1"]);
    world.add_group(Group::new("ours", 2));
    world.add_template("theirs", &["ami-1"]);
    world.add_template_version("theirs", TemplateSpec::image("ami-2").flawed(Flaw::NeverJoins));
    world.add_group(Group::new("theirs", 3).template("theirs", 2));
    world.set_group_version("theirs", TemplateVersion::Number(1));
    let (site, before) = (Site::start(&world).await, ids(&world, "theirs"));
    let cluster = world.cluster_name();
    let first = [("EksClusterName", &*cluster), ("NodeRoleScope", "theirs*")];
    assert_eq!(site.stack.deploy(&first).await.unwrap().status, "CREATE_COMPLETE");

    let parameters = [("AutoScalingGroups", "theirs"), (VERSION, "2"), ("JoinTimeoutSeconds", "3")];
    let deployed = site.stack.deploy(&parameters).await.unwrap();
    assert_eq!(ids(&world, "theirs"), before, "{deployed:#?}");
    assert!(deployed.failures.contains("[group-not-in-cluster]"), "{deployed:#?}");
    assert_eq!(world.groups(), site.before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_loses_its_body_is_named_and_its_group_is_put_back() {
    let world = world();
    world.add_template("workers", &["ami-1", "ami-2"]);
    world.add_group(Group::new("workers", 3).bounds(3, 3));
    world.edit_timings(|timings| timings.boot = seconds(5));
    let site = Site::start(&world).await;
    let cluster = world.cluster_name();
    let first = [
        ("EksClusterName", &*cluster),
        ("AutoScalingGroups", "workers"),
        ("NodeRoleScope", "workers*"),
        ("BakeSeconds", "600"),
        (VERSION, "1"),
    ];
    assert_eq!(site.stack.deploy(&first).await.unwrap().status, "CREATE_COMPLETE");
    let config = site.stack.ministack.config();
    let table =
        CloudFormation::new(&config).outputs("noderoll").await.unwrap()["TableName"].clone();
    let only_keys = async |partition: &str, key: &str| {
        let put = aws_sdk_dynamodb::Client::new(&config).put_item().table_name(&table);
        put.item("pk", S(partition.into())).item("sk", S(key.into())).send().await.unwrap();
    };

    let damage = async {
        let moved = async || Ok(site.has_moved_a_pod().then_some(()));
        eventually("the first eviction", moved).await.unwrap();
        let open = DynamoTable::new(&config, table.clone()).list("open").await.unwrap();
        only_keys("open", &open[0].key).await;
        open[0].key.clone()
    };
    let (deployed, id) = tokio::join!(site.stack.deploy(&[(VERSION, "2")]), damage);
    let deployed = deployed.unwrap();
    assert_eq!(deployed.status, "UPDATE_ROLLBACK_COMPLETE", "{deployed:#?}");
    let names_it = deployed.failures.contains(&format!("open/{id}"));
    assert!(names_it && deployed.failures.contains("[record-unreadable]"), "{deployed:#?}");
    assert_eq!(world.group("workers").source, site.before[0].source);
    site.assert_unharmed(&[("workers", 3)]).await;
    let status = site.stack.noderoll("status -o json").await.unwrap().json();
    assert_eq!(status["rollouts"][0]["code"], "record-unreadable");

    only_keys("done", "stray").await;
    let listed = site.stack.noderoll("history").await.unwrap();
    assert!(
        listed.code == 1 && listed.out.contains("done/stray") && listed.out.contains(&id[..12])
    );
    only_keys("open", "stray").await;
    let next = site.stack.deploy(&[("WaitSlot", "b")]).await.unwrap();
    assert_eq!(next.status, "UPDATE_COMPLETE", "{next:#?}");
}
