//! New nodes that are wrong in quiet ways, and an autoscaler that writes a stale size.

use super::site::{Site, VERSION, ids, world};
use noderoll_harness::{kubernetes::objects, process::eventually};
use noderoll_sim::world::{Flaw, Group, TemplateSpec, World};
use serde_json::json;

/// Workers with the label `pool=general`, which version 2 of their template loses.
fn losing_a_label(workers: u32) -> World {
    let world = world();
    world.add_template("workers", &["ami-1"]);
    world.add_template_version(
        "workers",
        TemplateSpec::image("ami-2").flawed(Flaw::LosesLabel("pool")),
    );
    world.add_group(Group::new("workers", workers).label("pool", "general"));
    world
}

impl Site {
    /// A Deployment that needs the label. Three of its pods fill a node.
    async fn add_shop(&self, replicas: u32) {
        let mut shop = objects::deployment("default", "shop", replicas);
        let spec = &mut shop["spec"]["template"]["spec"];
        spec["nodeSelector"] = json!({"pool": "general"});
        spec["containers"][0]["resources"] = json!({"requests": {"cpu": "5"}});
        self.harness.apply(shop).await.unwrap();
        self.harness.wait_for_deployment("default", "shop").await.unwrap();
    }

    async fn create(&self) {
        let parameters = [
            ("EksClusterName", &*self.world.cluster_name()),
            ("AutoScalingGroups", "workers"),
            ("PodReadyTimeoutSeconds", "30"),
            ("MaxSurge", "5"),
            ("NodeRoleScope", "workers"),
            (VERSION, "1"),
        ];
        assert_eq!(self.stack.deploy(&parameters).await.unwrap().status, "CREATE_COMPLETE");
    }

    async fn shop_pods(&self) -> Vec<String> {
        let pods = self.harness.list("v1", "Pod", "default").await.unwrap();
        let shop = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "shop");
        shop.map(|pod| format!("{} {}", pod["metadata"]["name"], pod["status"]["phase"])).collect()
    }

    async fn assert_rolls_back_untouched(&self) {
        self.create().await;
        let (nodes, pods) = (ids(&self.world, "workers"), self.shop_pods().await);
        let failed = self.stack.deploy(&[(VERSION, "2")]).await.unwrap();
        assert_eq!(self.shop_pods().await, pods, "{failed:#?}");
        assert_eq!(ids(&self.world, "workers"), nodes);
        assert_eq!(failed.status, "UPDATE_ROLLBACK_COMPLETE");
        for words in ["pod-pinned", "Deployment/default/shop", "lacks the label pool=general"] {
            assert!(failed.failures.contains(words), "{failed:#?}");
        }
        let (before, after) = (&self.before, self.world.groups());
        assert!(
            before
                .iter()
                .zip(after)
                .all(|(was, is)| (&was.source, was.sizes) == (&is.source, is.sizes))
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_that_loses_a_label_costs_no_node_and_no_pod() {
    let site = Site::start(&losing_a_label(4)).await;
    site.add_shop(4).await;
    site.assert_rolls_back_untouched().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_in_another_group_does_not_turn_a_lost_label_green() {
    let world = losing_a_label(3);
    world.add_group(Group::new("others", 1).template("workers", 1).label("pool", "general"));
    let site = Site::start(&world).await;
    let mut filler = objects::pod("default", "filler", &world.running("others")[0].node_name);
    filler["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "10"}});
    site.harness.apply(filler).await.unwrap();
    site.add_shop(3).await;
    site.assert_rolls_back_untouched().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_autoscalers_stale_size_stops_no_node_undrained_and_is_kept() {
    let world = world();
    world.add_template("workers", &["ami-1", "ami-2"]);
    let group = Group::new("workers", 8).bounds(1, 20).label("pool", "general");
    world.add_group(group.tag("k8s.io/cluster-autoscaler/enabled", "true"));
    let site = Site::start(&world).await;
    site.add_shop(8).await;
    site.create().await;
    let autoscaler = async {
        let surged = async || Ok((world.running("workers").len() == 13).then_some(()));
        eventually("the whole surge", surged).await.unwrap();
        world.autoscale("workers", 10);
    };
    let (deployed, ()) = tokio::join!(site.stack.deploy(&[(VERSION, "2")]), autoscaler);
    let deployed = deployed.unwrap();
    let landings = site.joined.landings();
    assert!(landings.iter().all(|it| it.pods_left.is_empty()), "{landings:#?}");
    assert_eq!(
        (world.group("workers").sizes.desired, world.versions("workers")),
        (10, vec![2; 10])
    );
    assert_eq!(deployed.status, "UPDATE_COMPLETE", "{deployed:#?}");
    site.harness.wait_for_deployment("default", "shop").await.unwrap();
}
