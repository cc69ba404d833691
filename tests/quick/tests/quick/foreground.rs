//! `noderoll run`'s host: alone, twice, after long absences, and beside a stack.

use noderoll_core::{
    Amount, Code, Phase, Secret, Status, TemplateVersion,
    rollout::{Overlap, Record, RolloutSpec, Steer},
};
use noderoll_engine::foreground::Earlier;
use noderoll_ports::{Clock, Fault};
use noderoll_quick::command::{self, run};
use noderoll_sim::{
    stack::Stack,
    world::{App, Flaw, Group, Managed, Settings, TemplateSpec, Trouble, World},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

struct Site {
    world: World,
    stack: Stack,
    spec: RolloutSpec,
    properties: Value,
}

/// Version 2 works, and version 3 breaks every pod.
fn site(mut properties: Value) -> Site {
    let world = World::new(Settings::default());
    world.add_template("pool", &["ami-1", "ami-2"]);
    world.add_template_version("pool", TemplateSpec::image("ami-3").flawed(Flaw::BreaksPods));
    if properties["NodeGroups"].is_null() {
        world.add_group(Group::new("pool", 3).template("pool", 1).bounds(3, 3));
        properties["AutoScalingGroups"] = json!("pool");
    } else {
        world.add_managed(Managed::new("pool", 3).template("pool", 1));
    }
    world.add_app(App::deployment("web", 6).max_unavailable(1));
    Site {
        stack: Stack::new(&world),
        spec: command::spec(&world, properties.clone()),
        world,
        properties,
    }
}

impl Site {
    async fn run(&self, name: &str) -> Record {
        run(&self.stack.terminal(name), &self.spec).await.unwrap()
    }

    async fn until(&self, holds: impl Fn(&Record) -> bool) -> Record {
        for _ in 0..HOUR.as_secs() {
            sleep(SECOND).await;
            if let Some(record) = self.stack.open_records().into_iter().find(&holds) {
                return record;
            }
        }
        panic!("it never came to that: {:#?}", self.stack.open_records());
    }

    async fn kill_when(&self, holds: impl Fn(&Record) -> bool) -> Record {
        tokio::select! {
            biased;
            record = self.until(holds) => record,
            ended = self.run("killed") => panic!("{ended:#?}"),
        }
    }

    #[track_caller]
    fn assert_as_at_first(&self, version: u64) {
        let group = self.world.group("pool");
        assert_eq!((group.sizes.desired, group.sizes.max, group.protects_new), (3, 3, false));
        assert!(
            group.suspended.is_empty() && self.world.nodes().iter().all(|it| !it.unschedulable)
        );
        assert_eq!(group.source.own_template().unwrap().version, TemplateVersion::Number(version));
        assert_eq!(self.world.versions("pool"), [version; 3]);
        assert_eq!(self.world.account().harms(), [] as [String; 0]);
    }
}

fn ending(record: &Record) -> (Status, Code) {
    record.outcome.as_ref().map(|it| (it.status, it.cause.code)).unwrap()
}

fn is_baking(record: &Record) -> bool {
    record.progress.phase == Phase::Baking
}

#[tokio::test(start_paused = true)]
async fn two_commands_at_once_make_one_rollout_and_share_its_result() {
    let site = site(json!({"LaunchTemplateVersion": 2}));
    let (first, second) = tokio::join!(site.run("first"), site.run("second"));
    assert_eq!((ending(&first), &first.id), ((Status::Succeeded, Code::Replaced), &second.id));
    assert_eq!((site.stack.closed_records().len(), site.world.machines().len()), (1, 6));
    sleep(HOUR).await;
    site.assert_as_at_first(2);
}

#[tokio::test(start_paused = true)]
async fn an_open_rollout_is_told_from_one_with_other_settings_or_another_target() {
    let site = site(json!({"LaunchTemplateVersion": 2}));
    site.kill_when(is_baking).await;
    for (name, value, expected) in [
        ("LaunchTemplateVersion", "2", Some(Overlap::Same)),
        ("Force", "true", Some(Overlap::OtherSettings)),
        ("LaunchTemplateVersion", "3", Some(Overlap::OtherGoal)),
        ("AutoScalingGroups", "other", None),
    ] {
        let mut properties = site.properties.clone();
        properties[name] = value.into();
        let spec = command::spec(&site.world, properties);
        let overlap = match site.stack.terminal("later").earlier(&spec, &spec.groups).await.unwrap()
        {
            Some(Earlier::Going(_, overlap)) => Some(overlap),
            _ => None,
        };
        assert_eq!(overlap, expected, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn hours_away_use_up_no_drain_time_so_force_deletes_nothing() {
    let site = site(json!({"LaunchTemplateVersion": 2, "Force": true}));
    site.world.add_app(App::deployment("slow", 6).max_unavailable(1).starts_in(60 * SECOND));
    site.kill_when(|it| it.progress.gives_up_at.is_some()).await;
    sleep(3 * HOUR).await;
    assert_eq!(ending(&site.run("next morning").await).0, Status::Succeeded);
    assert_eq!(site.world.count("delete pods"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_bake_that_nobody_watched_is_done_again() {
    for group in ["NodeGroups", "AutoScalingGroups"] {
        let site = site(json!({group: "pool", "LaunchTemplateVersion": 2, "BakeSeconds": 1800}));
        site.kill_when(is_baking).await;
        sleep(HOUR).await;
        let back = site.world.now();
        let ended = site.run("later").await;
        assert!(
            ended.finished >= Some(back + HOUR / 2) && ending(&ended).0 == Status::Succeeded,
            "{ended:#?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_that_nobody_carried_out_for_hours_still_puts_everything_back() {
    let site = site(json!({"LaunchTemplateVersion": 2}));
    let id = site.kill_when(is_baking).await.id;
    site.stack.terminal("abort").engine.store.steer(&id, Steer::Abort, "grace").await.unwrap();
    sleep(HOUR).await;
    let ended = site.run("later").await;
    assert_eq!(ending(&ended), (Status::Stopped, Code::Aborted));
    assert_eq!((&*ended.starter(), &*ended.steering[0].by), ("ada", "grace"));
    sleep(HOUR).await;
    site.assert_as_at_first(1);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_is_ended_from_its_copy() {
    let site = site(json!({"LaunchTemplateVersion": 2}));
    site.kill_when(is_baking).await;
    site.stack.edit_config_maps(|item| {
        if item.partition == "open" {
            item.body = Secret::new("{".to_owned());
        }
    });
    assert_eq!(ending(&site.run("later").await), (Status::Failed, Code::RecordUnreadable));
    sleep(HOUR).await;
    site.assert_as_at_first(1);
}

#[tokio::test(start_paused = true)]
async fn expired_credentials_end_the_process_and_not_the_rollout() {
    for (group, service) in [("NodeGroups", "eks:*"), ("AutoScalingGroups", "autoscaling:*")] {
        let site = site(json!({group: "pool", "LaunchTemplateVersion": 2}));
        let expire = async {
            site.until(|it| it.progress.replaced == 1).await;
            site.world.inject(Trouble::fail(service, Fault::Credentials));
            site.world.now()
        };
        let host = site.stack.terminal("first");
        let (ended, expired) = tokio::join!(run(&host, &site.spec), expire);
        assert_eq!(ended.unwrap_err().fault, Fault::Credentials);
        assert!(site.world.now() < expired + 60 * SECOND);
        site.world.heal();
        let (next, open) = (site.stack.terminal("renewed"), site.stack.open_records().remove(0));
        assert!(
            next.free_at(&open) <= Some(site.world.now() + 10 * SECOND),
            "it hands its lease back"
        );
        let ended = run(&next, &site.spec).await.unwrap();
        assert_eq!((ending(&ended).0, ended.id), (Status::Succeeded, open.id));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stack_waits_for_a_run_on_either_kind_of_group() {
    for group in ["NodeGroups", "AutoScalingGroups"] {
        let site = site(json!({group: "pool", "LaunchTemplateVersion": 2}));
        let deploy = async {
            site.until(|it| it.progress.phase != Phase::Pending).await;
            let waits = site.until(|it| {
                it.progress.blocker.as_ref().is_some_and(|it| it.contains("holds Lease/"))
            });
            tokio::join!(site.stack.deploy(site.properties.clone()), waits).0
        };
        let (ran, deployed) = tokio::join!(site.run("first"), deploy);
        assert!(deployed.succeeded() && Some(deployed.decided) >= ran.finished, "{deployed:#?}");
        assert_eq!(site.world.machines().iter().filter(|it| it.is_running()).count(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stack_undoes_what_a_lost_run_left_and_the_run_then_touches_nothing() {
    let site = site(json!({"LaunchTemplateVersion": 3}));
    site.kill_when(|it| it.progress.blocker.as_ref().is_some_and(|it| it.contains("Pod/"))).await;
    assert_eq!(site.world.group("pool").sizes.desired, 4);
    let deployed = site
        .stack
        .deploy(
            json!({"AutoScalingGroups": "pool", "LaunchTemplateVersion": 3, "Preflight": "warn"}),
        )
        .await;
    assert!(deployed.reason.contains("Rolled back"), "{deployed:#?}");
    sleep(HOUR).await;
    site.assert_as_at_first(1);

    let changes = || site.world.count("autoscaling:Update*") + site.world.count("patch *");
    let before = changes();
    assert_eq!(ending(&site.run("too late").await), (Status::Stopped, Code::Superseded));
    assert_eq!(changes(), before);
}

#[tokio::test(start_paused = true)]
async fn a_stack_puts_back_the_max_unavailable_of_a_lost_run() {
    let site = site(json!({"NodeGroups": "pool", "LaunchTemplateVersion": 2, "MaxUnavailable": 2}));
    site.kill_when(|it| it.eks_update.is_some()).await;
    sleep(HOUR).await;
    let setting = || site.world.node_group("pool").update_config.max_unavailable;
    assert_eq!(setting(), Amount::Count(2));
    assert!(
        site.stack
            .deploy(json!({"NodeGroups": "pool", "LaunchTemplateVersion": 1}))
            .await
            .succeeded()
    );
    assert_eq!(setting(), Amount::Count(1));
    assert_eq!(ending(&site.run("too late").await), (Status::Stopped, Code::Superseded));
    assert_eq!(site.world.versions("pool"), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_nodes_are_all_new_is_not_at_the_target_while_a_run_still_checks_it() {
    for group in ["NodeGroups", "AutoScalingGroups"] {
        let site = site(
            json!({group: "pool", "LaunchTemplateVersion": 2, "MaxSurge": if group == "NodeGroups" { "" } else { "0" }}),
        );
        let deploy = async {
            site.until(|_| site.world.versions("pool").iter().all(|version| *version == 2)).await;
            site.stack.deploy(site.properties.clone()).await
        };
        let (ran, deployed) = tokio::join!(site.run("first"), deploy);
        assert!(deployed.succeeded() && Some(deployed.decided) >= ran.finished, "{deployed:#?}");
    }
}
