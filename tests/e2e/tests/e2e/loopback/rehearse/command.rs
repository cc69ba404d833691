//! Outcomes, figures, flags and what-ifs.

use super::{super::plan::example, number, text, with_code};
use anyhow::Result;
use noderoll_core::kube::Kind;
use noderoll_harness::rehearse::{
    call, rehearse,
    scenes::{self, ASG, GROUP, NODEGROUP, managed, saved, self_managed, shop},
};
use noderoll_sim::world::{App, Group, Managed};
use serde_json::{Value, json};
use std::time::Duration;

const MANAGED_EXAMPLE: &str = "--nodegroup general --template-version 4";

fn whole(nodes: u32) -> Value {
    json!([{"name": GROUP, "min": 1, "max": nodes * 2, "desired": nodes, "suspended": []}])
}

fn workload<'a>(rehearsal: &'a Value, name: &str) -> &'a Value {
    let mut all = rehearsal["workloads"].as_array().into_iter().flatten();
    all.find(|it| it["workload"] == name).unwrap_or_else(|| panic!("no {name}: {rehearsal:#}"))
}

#[tokio::test]
async fn a_self_managed_group_is_rolled_and_left_whole() -> Result<()> {
    let world = shop(self_managed(4));
    let folder = saved(&world).await?;
    let (status, found) = rehearse(folder.path(), ASG).await?;
    assert_eq!((status, text(&found["outcome"])), (0, "succeeded"), "{found:#}");
    assert_eq!((&found["replaced"], &found["lowest_ready_nodes"]), (&json!(4), &json!(4)));
    assert_eq!(found["groups_after"], whole(4));
    // The canary, its bake, and one wave for the other three.
    assert_eq!(found["floor_seconds"], 95 + 60 + 95);
    assert_eq!(with_code(&found, "pods-not-drained"), Vec::<&Value>::new());
    assert!(number(&found["seconds"]) >= number(&found["floor_seconds"]));
    assert!(number(&found["pod_moves"]) >= 42.0 && found["pods"] == 42, "{found:#}");
    assert_eq!(found["stall"], Value::Null);
    assert!(found["ignored"].as_array().is_some_and(|points| !points.is_empty()));

    let order = found["order"].as_array().expect("a list");
    assert!(order.is_sorted_by_key(|it| number(&it["terminated_at_seconds"])));
    let mut left: Vec<&str> = order.iter().map(|it| text(&it["instance"])).collect();
    left.sort_unstable();
    assert_eq!(left, world.machines().iter().map(|machine| &machine.id).collect::<Vec<_>>());

    assert_eq!(workload(&found, "Deployment/shop/storefront")["lowest_ready"], 22);
    assert_eq!(workload(&found, "Deployment/shop/mailer")["lowest_ready"], 1, "{found:#}");
    let (_, unmoved) =
        rehearse(folder.path(), &format!("{ASG} --move-single-replicas=false")).await?;
    assert_eq!(unmoved["workloads"][0]["workload"], "Deployment/shop/mailer");
    assert_eq!(
        with_code(&unmoved, "workload-down")[0]["objects"],
        json!(["Deployment/shop/mailer"])
    );
    Ok(())
}

#[tokio::test]
async fn the_examples_give_their_outcomes() -> Result<()> {
    let (status, found) = rehearse(&example("self-managed"), "--asg general").await?;
    assert_eq!((status, &found["replaced"]), (0, &json!(2)), "{found:#}");

    let managed = example("managed");
    let (status, found) = rehearse(&managed, MANAGED_EXAMPLE).await?;
    assert_eq!((status, &found["replaced"]), (0, &json!(2)), "{found:#}");
    let (status, found) =
        rehearse(&managed, &format!("{MANAGED_EXAMPLE} --move-single-replicas=false")).await?;
    assert_eq!((status, text(&found["outcome"])), (1, "refused"));
    assert_eq!(found["findings"][0]["objects"][0], "PodDisruptionBudget/store/billing");
    for field in ["replaced", "seconds", "pod_moves"] {
        assert_eq!(found[field], 0, "{field}");
    }
    assert_eq!(found["groups_after"][0]["name"], "general");

    let (status, found) = rehearse(&managed, "--nodegroup general --template-version 3").await?;
    assert_eq!((status, &found["replaced"], &found["seconds"]), (0, &json!(0), &json!(0)));
    Ok(())
}

#[tokio::test]
async fn past_preflight_it_shows_where_a_budget_stalls_either_kind_of_group() -> Result<()> {
    for (world, target) in [(self_managed(3), ASG), (managed(3), NODEGROUP)] {
        world.add_app(App::deployment("ledger", 1).recreate().min_available(1));
        let folder = saved(&world).await?;
        for mode in ["warn", "off"] {
            let flags = format!("{target} --preflight {mode}");
            let (status, found) = rehearse(folder.path(), &flags).await?;
            assert_eq!((status, text(&found["outcome"])), (1, "failed"), "{found:#}");
            assert!(text(&found["stall"]["reason"]).contains("default/ledger"), "{found:#}");
            assert!(number(&found["stall"]["seconds"]) > 840.0, "{found:#}");
            assert_eq!(workload(&found, "Deployment/default/ledger")["lowest_ready"], 1);
        }
        let flags = format!("{target} --preflight warn --force");
        let (status, forced) = rehearse(folder.path(), &flags).await?;
        assert_eq!(status, 0, "{forced:#}");
        let broken = &with_code(&forced, "budget-broken")[0]["objects"];
        assert_eq!(*broken, json!(["PodDisruptionBudget/default/ledger"]));
    }
    Ok(())
}

#[tokio::test]
async fn each_kind_of_bad_image_is_rolled_back() -> Result<()> {
    let world = scenes::empty();
    let balancer = world.add_target_group("web", Duration::from_secs(30));
    world.add_group(Group::new(GROUP, 3).template(GROUP, 1).behind(&balancer));
    let folder = saved(&shop(world)).await?;
    for flaw in ["bad-image", "not-ready", "broken-pods", "broken-daemons", "unhealthy-targets"] {
        let (status, found) = rehearse(folder.path(), &format!("{ASG} --what-if {flaw}")).await?;
        assert_eq!((status, text(&found["outcome"])), (1, "rolled-back"), "{flaw}: {found:#}");
        assert_eq!((&found["replaced"], &found["groups_after"]), (&json!(0), &whole(3)), "{flaw}");
        assert!(found["stall"].is_object(), "{flaw}: {found:#}");
    }
    let flags = format!("{ASG} --what-if bad-image --set OnFailure=halt");
    assert_eq!(rehearse(folder.path(), &flags).await?.1["outcome"], "failed");
    Ok(())
}

#[tokio::test]
async fn no_capacity_halts_and_a_spot_loss_does_not() -> Result<()> {
    for (world, target) in [(self_managed(6), ASG), (managed(6), NODEGROUP)] {
        let folder = saved(&shop(world)).await?;
        let (_, found) =
            rehearse(folder.path(), &format!("{target} --what-if no-capacity")).await?;
        assert_eq!((text(&found["outcome"]), &found["pod_moves"]), ("failed", &json!(0)));
        assert!(text(&found["reason"]).contains("sufficient capacity"), "{found:#}");

        let flags = format!("{target} --what-if spot-loss --spot-loss-after 0 --boot-time 3m");
        let (status, found) = rehearse(folder.path(), &flags).await?;
        assert_eq!((status, &found["lowest_ready_nodes"]), (0, &json!(5)), "{found:#}");
        assert!(text(&with_code(&found, "pods-not-drained")[0]["message"]).contains("Spot"));

        let flags = format!("{target} --what-if spot-loss --spot-loss-after 5h");
        let (_, found) = rehearse(folder.path(), &flags).await?;
        assert_eq!(with_code(&found, "what-if-too-late").len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn no_setting_gets_below_the_floor_and_each_moves_it() -> Result<()> {
    const BAKE: u32 = 60;
    let world = self_managed(9);
    world.add_app(App::deployment("web", 36).max_unavailable(4));
    let folder = saved(&world).await?;
    for (flags, floor) in [
        ("", 4 * 95 + BAKE),
        ("--max-surge 1", 9 * 95 + BAKE),
        ("--boot-time 4m", 4 * 245 + BAKE),
        ("--pod-stop-time 20", 4 * 110 + BAKE),
        ("--pod-stop-time 10m", 4 * 120 + BAKE),
        ("--max-surge 4", 3 * 95 + BAKE),
        ("--max-surge 100% --set BakeSeconds=600", 2 * 95 + 600),
        ("--max-surge 100% --pod-start-time 1m", 90 + 8 * 60 + 5),
        ("--max-surge 0 --max-unavailable 2", 5 * 95 + BAKE),
        ("--max-surge 2 --max-unavailable 2", 95 + 190 + BAKE),
        ("--boot-time 0 --pod-start-time 0 --pod-stop-time 0", BAKE),
    ] {
        let (status, found) = rehearse(folder.path(), &format!("{ASG} {flags}")).await?;
        assert_eq!((status, &found["floor_seconds"]), (0, &json!(floor)), "{flags}: {found:#}");
        assert!(number(&found["seconds"]) >= floor.into(), "{flags}: {}", found["seconds"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_seed_replays_exactly() -> Result<()> {
    let folder = saved(&shop(self_managed(4))).await?;
    let with =
        async |seed| rehearse(folder.path(), &format!("{ASG} --jitter 30% --seed {seed}")).await;
    let first = with(1).await?;
    assert_eq!(first, with(1).await?);
    assert_ne!(first.1["order"], with(2).await?.1["order"]);
    Ok(())
}

#[tokio::test]
async fn groups_of_both_kinds_are_rolled_in_turn_even_under_one_name() -> Result<()> {
    let world = scenes::empty();
    world.add_managed(Managed::new(GROUP, 2).template(GROUP, 1));
    world.add_group(Group::new(GROUP, 3).template(GROUP, 1));
    let folder = saved(&shop(world)).await?;
    let (status, found) = rehearse(folder.path(), &format!("{NODEGROUP} --asg {GROUP}")).await?;
    assert_eq!((status, &found["replaced"]), (0, &json!(5)), "{found:#}");
    assert_eq!(found["order"].as_array().map(Vec::len), Some(5));
    assert_eq!([0, 1].map(|group| &found["groups_after"][group]["desired"]), [2, 3]);
    assert!(number(&found["seconds"]) >= number(&found["floor_seconds"]));
    Ok(())
}

#[tokio::test]
async fn checks_without_input_stay_not_run_although_the_model_would_answer() -> Result<()> {
    let mut snapshot = scenes::snapshot(&shop(managed(3))).await?;
    snapshot.objects.remove(&Kind::Pdb);
    snapshot.templates.clear();
    snapshot.scaling_groups.clear();
    let folder = tempfile::tempdir()?;
    snapshot.save(folder.path())?;
    let (status, found) = rehearse(folder.path(), NODEGROUP).await?;
    assert_eq!((status, &found["replaced"]), (0, &json!(3)), "{found:#}");
    let not_run = json!(with_code(&found, "not-run")).to_string().to_lowercase();
    assert!(not_run.contains("budget") && not_run.contains("launch template"), "{not_run}");
    Ok(())
}

#[tokio::test]
async fn a_rollout_longer_than_any_wait_is_only_a_warning() -> Result<()> {
    let folder = saved(&self_managed(5)).await?;
    let flags = format!("{ASG} --max-surge 1 --boot-time 140m --set JoinTimeoutSeconds=10000");
    let (status, found) = rehearse(folder.path(), &flags).await?;
    assert_eq!(status, 0, "{found:#}");
    assert_eq!(with_code(&found, "wait-too-short")[0]["severity"], "warning");
    Ok(())
}

#[tokio::test]
async fn a_wrong_call_names_its_cause() -> Result<()> {
    for (flags, cause) in [
        ("--asg general --boot-time soon", "such as 45s"),
        ("--asg general --boot-time=-5s", "such as 45s"),
        ("--asg general --pod-start-time 13h", "up to 12h"),
        ("--asg general --jitter 101", "0 to 100"),
        ("--asg general --what-if meteor", "no-capacity"),
        ("--asg general --what-if bad-image,broken-pods", "one at a time"),
        ("--asg general --report no/such/folder.html", "no/such/folder.html"),
        ("--asg other", "other"),
    ] {
        let output = call(flags)?.arg("--snapshot").arg(example("self-managed")).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(2) && said.contains(cause), "{flags}: {said}");
    }
    Ok(())
}

#[tokio::test]
async fn the_text_gives_the_stall_and_only_the_limits_that_bear_on_it() -> Result<()> {
    let mut call = call(&format!(
        "{MANAGED_EXAMPLE} --move-single-replicas=false --preflight warn --snapshot"
    ))?;
    let printed = String::from_utf8(call.arg(example("managed")).output()?.stdout)?;
    let line = |start: &str| printed.lines().find(|line| line.starts_with(start)).unwrap_or("");
    assert!(line("Stalls").contains("store/billing"), "{printed}");
    assert!(line("Would fail after").contains("PodEvictionFailure"), "{printed}");
    assert!(printed.contains("EKS follows") && !printed.contains("target group"), "{printed}");
    assert!(!printed.contains("Force"), "{printed}");
    Ok(())
}
