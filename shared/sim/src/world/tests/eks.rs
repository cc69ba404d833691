use super::*;
use noderoll_core::{Amount, Minor, fleet::UpdateConfig};

fn managed(spec: Managed, images: &[&str]) -> World {
    let world = empty_world();
    world.add_template("t", images);
    world.add_managed(spec.template("t", 1));
    world
}

fn three_nodes() -> World {
    managed(Managed::new("ng", 3), &["", ""])
}

async fn refusal(world: &World, change: VersionChange) -> String {
    let error = world.cloud().eks.update_version("demo", "ng", &change, TOKEN).await.unwrap_err();
    assert_eq!(error.fault, Fault::Rejected, "{error}");
    error.message
}

#[tokio::test(start_paused = true)]
async fn an_update_surges_drains_every_node_and_puts_the_sizes_back() {
    let world = managed(Managed::new("ng", 10), &["", ""]);
    world.add_app(App::deployment("web", 20).max_unavailable(1));
    world.add_app(App::daemon_set("agent"));
    assert_eq!(run_update(&world, &to_version(&world, 2)).await.status, UpdateStatus::Successful);
    assert_eq!(world.versions("ng"), [2; 10]);
    assert_eq!((world.group("ng").members.len(), world.group("ng").sizes), (10, sizes(1, 20, 10)));
    let account = world.account();
    assert_eq!(account.harms(), [""; 0]);
    assert_eq!(account.capacity.iter().map(|sample| sample.ready_nodes).max(), Some(16));
    assert_eq!((account.lowest_ready_nodes, account.workloads[0].lowest_ready), (10, 19));
    assert_eq!((account.pods, account.pod_moves, account.most_moves), (20, 20, 1));
    assert_eq!(world.pods_of("agent").len(), 10);
}

#[tokio::test(start_paused = true)]
async fn omitted_versions_mean_the_newest() {
    let world = managed(Managed::new("ng", 1).version(Minor(33)), &["", ""]);
    run_update(&world, &to_version(&world, 2)).await;
    let group = world.node_group("ng");
    assert_eq!((group.version, &*group.release), (Minor(34), "1.34.2-20261120"));
    assert_eq!(world.nodes()[0].kubelet_minor(), Some(Minor(34)));
}

#[tokio::test(start_paused = true)]
async fn documented_mistakes_are_refused() {
    let world = managed(Managed::new("ng", 1), &["", "ami-custom"]);
    let none = VersionChange::default;
    let release = |name: &str| VersionChange { release: Some(name.to_owned()), ..none() };
    for (change, words) in [
        (VersionChange { version: Some(Minor(35)), ..none() }, "above the cluster's"),
        (VersionChange { version: Some(Minor(33)), ..none() }, "earlier"),
        (release("1.33.2-20261120"), "is invalid for Kubernetes 1.34"),
        (release("1.34.9-20990101"), "is invalid"),
        (VersionChange { template: Some(("lt-other".to_owned(), 1)), ..none() }, "not the one"),
        (to_version(&world, 2), "image id"),
        (to_version(&world, 3), "no version 3"),
    ] {
        let message = refusal(&world, change).await;
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(world.updates(), []);

    let custom = managed(Managed::new("ng", 1), &["ami-1", "ami-2"]);
    let with_version = VersionChange { version: Some(Minor(34)), ..to_version(&custom, 2) };
    assert!(refusal(&custom, with_version).await.contains("custom AMIs"));
    assert!(refusal(&custom, none()).await.contains("can't be null"));

    let al2 = Managed { ami_type: "AL2_x86_64".to_owned(), ..Managed::new("ng", 1) };
    assert!(refusal(&managed(al2.version(Minor(32)), &[""]), none()).await.contains("AMI Type"));
}

#[tokio::test(start_paused = true)]
async fn a_token_repeats_its_update_and_a_busy_group_takes_no_other() {
    let world = three_nodes();
    let (eks, change) = (world.cloud().eks, to_version(&world, 2));
    let start = async |token: &str| eks.update_version("demo", "ng", &change, token).await;
    assert_eq!(fault(start("short").await), Some(Fault::Rejected));
    assert_eq!(start(TOKEN).await.unwrap().id, start(TOKEN).await.unwrap().id);
    assert_eq!(fault(start(&TOKEN.repeat(2)).await), Some(Fault::Conflict));
    assert!(refusal(&world, to_version(&world, 1)).await.contains("other parameters"));
    assert_eq!(eks.update_ids("demo", "ng").await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_configuration_update_takes_time_and_sets_the_pace() {
    let mut taken = Vec::new();
    for max_unavailable in [Amount::Count(1), Amount::Percent(100)] {
        let world = managed(Managed::new("ng", 6), &["", ""]);
        let config = UpdateConfig { max_unavailable, strategy: None };
        world.cloud().eks.update_config("demo", "ng", &config, TOKEN).await.unwrap();
        assert_eq!(world.node_group("ng").status, "UPDATING");
        wait(10).await;
        run_update(&world, &to_version(&world, 2)).await;
        taken.push(world.updates()[1].finished.unwrap().duration_since(world.started()).as_secs());
    }
    let five_more_waits = 5 * 60;
    assert_eq!(taken[0] - taken[1], five_more_waits);
}

#[tokio::test(start_paused = true)]
async fn the_minimal_strategy_terminates_before_it_launches() {
    let mut spec = Managed::new("ng", 3);
    spec.update_config.strategy = Some("MINIMAL".to_owned());
    let world = managed(spec, &["", ""]);
    run_update(&world, &to_version(&world, 2)).await;
    let mut ready: Vec<_> = world.account().capacity.iter().map(|c| c.ready_nodes).collect();
    ready.dedup();
    assert_eq!((ready, world.versions("ng")), (vec![3, 2, 3, 2, 3, 2, 3], vec![2; 3]));
}

#[tokio::test(start_paused = true)]
async fn an_update_that_ends_early_leaves_mixed_nodes_under_the_old_configuration() {
    for (script, status) in [
        (Script::fail_after(1, "Unknown", "broken"), UpdateStatus::Failed),
        (Script::cancel_after(1), UpdateStatus::Cancelled),
    ] {
        let world = three_nodes();
        let before = world.node_group("ng");
        world.script_update("ng", script);
        assert_eq!(run_update(&world, &to_version(&world, 2)).await.status, status);
        assert_eq!((world.node_group("ng"), world.versions("ng")), (before, vec![1, 1, 2]));
        run_update(&world, &to_version(&world, 2)).await;
        assert_eq!(world.versions("ng"), [2; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scripted_update_can_stall_or_leave_its_sizes_raised() {
    let world = three_nodes();
    world.script_update("ng", Script::stall_after(1, secs(5000)));
    world.script_update("ng", Script { after_nodes: 0, ending: Ending::LeavesSizesRaised });
    assert_eq!(run_update(&world, &to_version(&world, 2)).await.status, UpdateStatus::Successful);
    assert!(world.elapsed() > secs(5000));
    run_update(&world, &to_version(&world, 1)).await;
    assert_eq!((world.versions("ng"), world.group("ng").sizes), (vec![1; 3], sizes(1, 9, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_never_opens_fails_the_update_unless_it_is_forced() {
    let world = three_nodes();
    world.add_app(App::deployment("ledger", 1).min_available(1));
    let node = world.pods_of("ledger")[0].node.clone().unwrap();
    let error = run_update(&world, &to_version(&world, 2)).await.errors.remove(0);
    assert_eq!((&*error.code, error.resources), ("PodEvictionFailure", vec![node.to_string()]));
    assert!(world.node(&node).unwrap().unschedulable && world.account().harms().is_empty());

    let forced = VersionChange { force: true, ..to_version(&world, 2) };
    assert_eq!(run_update(&world, &forced).await.status, UpdateStatus::Successful);
    assert_eq!(world.account().breaches.len(), 1);
}

/// <https://github.com/kubernetes-sigs/aws-ebs-csi-driver/issues/758>
#[tokio::test(start_paused = true)]
async fn a_pod_that_keeps_returning_fails_the_update() {
    let world = three_nodes();
    world.add_app(App::deployment("driver", 1).on_node(&world.running("ng")[0].node_name));
    let update = run_update(&world, &to_version(&world, 2)).await;
    assert_eq!(update.errors[0].code, "PodEvictionFailure");
}

#[tokio::test(start_paused = true)]
async fn nodes_that_do_not_join_in_time_fail_the_update_and_cost_no_old_node() {
    let slow = TemplateSpec::default().booting_in(secs(1000));
    for spec in [TemplateSpec::default().flawed(Flaw::NeverJoins), slow] {
        let world = three_nodes();
        let version = world.add_template_version("t", spec);
        let update = run_update(&world, &to_version(&world, version)).await;
        assert_eq!(update.errors[0].code, "NodeCreationFailure");
        assert_eq!((world.versions("ng"), world.account().lowest_ready_nodes), (vec![1; 3], 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_subnet_fails_the_update() {
    let world = three_nodes();
    world.set_free_addresses(&world.node_group("ng").subnets[0], 0);
    let update = run_update(&world, &to_version(&world, 2)).await;
    assert_eq!(update.errors[0].code, "InsufficientFreeAddresses");
    assert_eq!(world.group("ng").sizes, sizes(1, 6, 3));
}

#[tokio::test(start_paused = true)]
async fn scale_in_of_a_managed_group_ignores_budgets_after_fifteen_minutes() {
    let world = managed(Managed::new("ng", 2), &[""]);
    world.add_app(App::deployment("web", 2).min_available(2));
    world.set_desired(&world.group("ng").name, 1);
    wait(890).await;
    assert_eq!(causes(&world), []);
    wait(20).await;
    assert_eq!((causes(&world), world.account().breaches.len()), (vec![Cause::ScaleIn], 1));
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays_exactly() {
    let mut timelines = Vec::new();
    for seed in [1, 1, 2] {
        let world = World::new(Settings::seeded(seed));
        world.edit_timings(|timings| timings.jitter = 0.3);
        world.add_template("t", &["", ""]);
        world.add_managed(Managed::new("ng", 8).template("t", 1));
        world.add_app(App::deployment("web", 30).max_unavailable(2));
        run_update(&world, &to_version(&world, 2)).await;
        timelines.push(world.timeline());
    }
    assert_eq!(timelines[0], timelines[1]);
    assert_ne!(timelines[0], timelines[2]);
}
