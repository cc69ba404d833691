//! The real command: steering a stack on ministack.

use super::{add_workers, site::VERSION};
use noderoll_aws::stack::{CloudFormation, DynamoTable};
use noderoll_harness::{process::eventually, stack::DeployedStack};
use noderoll_ports::stack::Table;
use noderoll_sim::world::{Managed, Script, Settings, World};
use serde_json::{Value, json};
use std::time::Duration;

#[tokio::test(flavor = "multi_thread")]
async fn a_deployed_stack_is_started_watched_paused_resumed_and_aborted() {
    let world = World::new(Settings::real_time());
    add_workers(&world);
    world.add_managed(Managed::new("more", 1).template("workers", 1));
    let stack = DeployedStack::start(world.cloud()).await.unwrap();
    let run = async |words: &str| stack.noderoll(words).await.unwrap();
    let latest = async || run("status -o json").await.json()["rollouts"][0].clone();
    let deployed = stack
        .deploy(&[
            ("EksClusterName", &world.cluster_name()),
            ("ClusterAccess", "none"),
            ("BakeSeconds", "7"),
            ("MaxSurge", "2"),
            ("Force", "true"),
        ])
        .await
        .unwrap();
    assert_eq!(deployed.status, "CREATE_COMPLETE", "{deployed:?}");
    let nothing = run("status -o json").await.json();
    assert_eq!(
        (&nothing["rollouts"], &nothing["acts_on"]["cluster"]),
        (&json!([]), &json!(world.cluster_name()))
    );

    let refused = run("start --nodegroup workers --template-version 99").await;
    assert!(
        refused.code == 1 && refused.out.contains("does not exist"),
        "{}{}",
        refused.out,
        refused.err
    );
    assert_eq!(run("start --cluster other --nodegroup workers").await.code, 2);

    world.script_update("workers", Script::stall_after(1, Duration::from_secs(20)));
    let id = run("start --nodegroup workers:2 --nodegroup more --template-version 2 -o json")
        .await
        .json()["id"]
        .clone();
    eventually("EKS to begin", async || Ok(world.updates().pop())).await.unwrap();
    assert!(run("pause").await.out.contains("EKS cannot pause"));
    eventually("the pause", async || Ok((latest().await["phase"] == "paused").then_some(())))
        .await
        .unwrap();
    assert_eq!((world.versions("workers"), world.versions("more")), (vec![2; 3], vec![1]));
    assert_eq!(run("resume -o json").await.json()["state"], "running");
    let watched = run("watch -o json").await;
    assert_eq!(
        (watched.code, &watched.json()["id"], &watched.json()["replaced"]),
        (0, &id, &json!(4))
    );
    assert!(watched.err.contains("min left"), "{}", watched.err);
    assert_eq!(run("pause").await.code, 1);
    let stages = &watched.json()["stages"];
    for (end, version) in [("from", "template version 1,"), ("to", "template version 2,")] {
        assert!(stages[1][end].as_str().unwrap().starts_with(version), "{stages}");
    }

    let page = tempfile::NamedTempFile::with_suffix(".html").unwrap();
    let one = run(&format!(
        "history --rollout {} --report {}",
        &id.as_str().unwrap()[..6],
        page.path().display()
    ))
    .await;
    assert!(one.out.contains("Nodegroup/more paused"), "{}{}", one.out, one.err);
    let page = std::fs::read_to_string(page.path()).unwrap();
    assert!(page.contains("All 2 groups are at the target"));
    for shown in [&page, &one.out, &run("history").await.out] {
        assert!(shown.contains("Nodegroup/more from template version 1,"), "{shown}");
    }

    world.script_update("workers", Script::stall_after(0, Duration::from_secs(3600)));
    let third = "start --nodegroup workers --template-version 3 -o json";
    let (one, other) = tokio::join!(run(third), run(third));
    assert_eq!((one.code, &one.json()["id"]), (0, &other.json()["id"]), "{one:?} {other:?}");
    assert!(one.err.contains("From the stack: BakeSeconds=7.\n"), "{one:?}");
    let hasty = run(&format!("{third} --set BakeSeconds=0")).await;
    assert!(hasty.code == 1 && hasty.err.contains("with other settings"), "{hasty:?}");
    assert_eq!(run("abort -o json").await.json()["state"], "stopping");
    assert_eq!(run("watch").await.code, 1);
    let listed = run("history -o json").await.json();
    let states: Vec<&Value> =
        listed["rollouts"].as_array().unwrap().iter().map(|rollout| &rollout["state"]).collect();
    assert_eq!(states, ["stopped", "succeeded", "failed"]);
    let people = run("history").await.out;
    for who in ["Started", "Paused", "Resumed", "Aborted"] {
        assert!(people.contains(&format!("{who} by arn:aws:")), "{people}");
    }
    stack.wait_for_schedule_off().await.unwrap();
    assert_history_shows_the_rollouts_of_format_1(&stack).await;
}

async fn assert_history_shows_the_rollouts_of_format_1(stack: &DeployedStack) {
    let config = stack.ministack.config();
    let outputs = CloudFormation::new(&config).outputs("noderoll").await.unwrap();
    let table = DynamoTable::new(&config, outputs["TableName"].clone());
    let lines = include_str!("../../../../fixtures/format-1/halfway.jsonl").lines();
    let cases = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut states = Vec::new();
    for case in cases.filter(|case| case["phase"] == "closed" && case["scene"] != "node-event") {
        // Every scene's rollout has the same id.
        let (items, id) = (case["items"].as_array().unwrap(), case["scene"].as_str().unwrap());
        let old_id =
            items.iter().find(|item| item["pk"] == "done").unwrap()["sk"].as_str().unwrap();
        for item in items
            .iter()
            .filter(|item| item["pk"] == "done" || item["pk"].to_string().contains(old_id))
        {
            let renamed = serde_json::from_str(&item.to_string().replace(old_id, id)).unwrap();
            let item = noderoll_quick::format_1::item(&renamed);
            table.put(&item, None).await.unwrap();
        }
        let one = stack.noderoll(&format!("history --rollout {id} -o json")).await.unwrap().json();
        assert!(one["happenings"].as_array().unwrap().len() > 3, "{one}");
        states.push((id.to_owned(), one["rollouts"][0]["state"].clone()));
    }
    let listed = stack.noderoll("history").await.unwrap();
    assert_eq!((listed.code, states.len()), (0, 6), "{listed:?}");
    assert!(listed.out.contains("AutoScalingGroup/workers to template version 2"), "{listed:?}");
    for (id, state) in states {
        assert_eq!(state, if id.starts_with("bad") { "rolled-back" } else { "succeeded" });
        assert!(listed.out.lines().any(|line| line.starts_with(&id[..id.len().min(12)])), "{id}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn watch_beside_a_deploy_reports_that_deploy_and_never_the_one_before() {
    let world = World::new(Settings::real_time());
    add_workers(&world);
    let stack = DeployedStack::start(world.cloud()).await.unwrap();
    let cluster = world.cluster_name();
    let first = [
        ("EksClusterName", &*cluster),
        ("EksNodeGroup", "workers"),
        ("ClusterAccess", "none"),
        (VERSION, "2"),
    ];
    assert_eq!(stack.deploy(&first).await.unwrap().status, "CREATE_COMPLETE");

    world.script_update(
        "workers",
        Script::fail_after(1, "PodEvictionFailure", "Reached max retries"),
    );
    let beside = async |version| {
        tokio::join!(stack.noderoll("watch -o json"), async {
            stack.deploy(&[(VERSION, version)]).await
        })
        .0
        .unwrap()
    };
    let failed = beside("3").await;
    assert_eq!(
        (failed.code, &failed.json()["code"]),
        (1, &json!("eks-update-failed")),
        "{failed:?}"
    );
    let rolled = beside("4").await;
    assert_eq!(
        (rolled.code, &rolled.json()["findings"][0]["code"]),
        (0, &json!("rolled-blind")),
        "{rolled:?}"
    );
    let refused = beside("99").await;
    assert!(refused.code == 1 && refused.err.contains("started no rollout"), "{refused:?}");
    let idle = stack.noderoll("watch --start-timeout 1s").await.unwrap();
    assert!(idle.code == 1 && idle.err.contains("--rollout"), "{idle:?}");
}
