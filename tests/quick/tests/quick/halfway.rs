//! A rollout that format 1's release left halfway, in any phase, is finished by today's handlers.
//!
//! `scripts/make-halfway-fixtures` made the cases, with that release's own handlers and model.

use jiff::Timestamp;
use noderoll_core::{Amount, Status, fleet::VersionChange, rollout::Steer};
use noderoll_files::Snapshot;
use noderoll_ports::{Clock, cluster::Lease};
use noderoll_sim::{
    stack::{Function, Stack},
    world::{App, Flaw, Inventory, Managed, Settings, World, WorldEvent},
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::sleep;

const GROUP: &str = "workers";

#[derive(Deserialize)]
struct Case {
    scene: String,
    phase: String,
    at: Timestamp,
    items: Vec<Value>,
    leases: Vec<HeldLease>,
    /// The stack had its verdict already.
    signalled: bool,
    /// By file name. A snapshot cannot hold an EKS update, so a managed group is replayed from
    /// `updates` and `max_unavailable` instead.
    #[serde(default)]
    snapshot: BTreeMap<String, Value>,
    #[serde(default)]
    updates: Vec<Started>,
    max_unavailable: Option<Amount>,
}

#[derive(Deserialize)]
struct HeldLease {
    name: String,
    holder: Option<String>,
    renewed: Timestamp,
    seconds: u32,
}

#[derive(Deserialize)]
struct Started {
    id: String,
    created: Timestamp,
}

fn cases(scenes: &[&str]) -> Vec<Case> {
    let lines = include_str!("../../../fixtures/format-1/halfway.jsonl").lines();
    let mut files = BTreeMap::new();
    let cases = lines.map(|line| {
        // A line holds only the files that have changed.
        let mut case: Case = serde_json::from_str(line).unwrap();
        files.append(&mut case.snapshot);
        Case { snapshot: files.clone(), ..case }
    });
    cases.filter(|case| scenes.contains(&case.scene.as_str()) && case.phase != "closed").collect()
}

impl Case {
    fn world_from_snapshot(&self) -> World {
        let folder = tempfile::tempdir().unwrap();
        for (name, document) in &self.snapshot {
            std::fs::write(folder.path().join(name), document.to_string()).unwrap();
        }
        let mut snapshot = Arc::unwrap_or_clone(Snapshot::load(folder.path()).unwrap());
        let is_bad = self.scene.starts_with("bad");
        // The model boots only pending instances, and good ones are still on their way to the cluster.
        let nodes = self.snapshot["nodes.json"].to_string();
        let members = snapshot.scaling_groups.values_mut().flat_map(|group| &mut group.members);
        for member in members.filter(|it| !is_bad && it.holds_capacity() && !nodes.contains(&it.id))
        {
            member.state = "Pending".into();
        }
        let inventory = Inventory {
            objects: snapshot.objects.into_values().flatten().collect(),
            aws_auth: snapshot.aws_auth,
            cluster: snapshot.clusters.into_values().next(),
            scaling_groups: snapshot.scaling_groups.into_values().collect(),
            templates: snapshot.templates.into_values().collect(),
            instances: snapshot.instances.into_values().collect(),
            subnets: snapshot.subnets.into_values().collect(),
            ..Inventory::default()
        };
        let world =
            World::from_inventory(Settings { epoch: self.at, ..Settings::default() }, inventory);
        world.set_flaw("ami-2", is_bad.then_some(Flaw::NeverJoins));
        world
    }

    /// The same scene, with the update started at the same moment. Its id is another.
    async fn replayed_world(&mut self, flaw: Option<Flaw>) -> World {
        let world = World::new(Settings::default());
        let template = world.add_template(GROUP, &["", ""]);
        let managed = Managed::new(GROUP, 3).template(GROUP, 1);
        world.add_managed(managed.max_unavailable(self.max_unavailable.unwrap()));
        world.add_app(App::deployment("web", 3));
        for Started { id, created } in &self.updates {
            sleep(world.until(*created)).await;
            let group = world.node_group(GROUP);
            world.set_flaw(&world.running(GROUP)[0].image, flaw);
            let (version, release) = (Some(group.version), Some(group.release));
            let change = VersionChange {
                template: Some((template.clone(), 2)),
                version,
                release,
                force: false,
            };
            let update = world.start_update(GROUP, &change).unwrap();
            self.items =
                serde_json::from_str(&json!(self.items).to_string().replace(id, &update.id))
                    .unwrap();
        }
        sleep(world.until(self.at)).await;
        world
    }

    /// Upgrades the functions under the rollout, and lets two hours pass. A node event's record
    /// is not kept, so it leaves no status.
    async fn finish(&self, world: &World) -> (Stack, Option<Status>) {
        let stack = Stack::new(world);
        self.items.iter().for_each(|item| stack.insert_item(noderoll_quick::format_1::item(item)));
        for HeldLease { name, holder, renewed, seconds } in &self.leases {
            let (namespace, name, holder) =
                ("kube-system".to_owned(), name.clone(), holder.clone());
            let lease = Lease {
                namespace,
                name,
                holder,
                renewed: *renewed,
                seconds: *seconds,
                ..Lease::default()
            };
            world.cluster().put_lease(&lease).await.unwrap();
        }
        let id = stack.open_records().pop().map(|record| record.id);
        if let Some(id) = id.filter(|_| self.scene == "paused") {
            stack.host("operator").engine.store.steer(&id, Steer::Resume, "ada").await.unwrap();
        }
        stack.invoke(Function::Status, json!({}));
        sleep(Duration::from_secs(7200)).await;
        assert_eq!((stack.open_records(), stack.schedule_is_on()), (vec![], false), "{self}");
        let outcome = stack.closed_records().pop().and_then(|record| record.outcome);
        (stack, outcome.map(|it| it.status))
    }

    /// The stack hears the verdict, and the group is whole, with nothing of ours left on it.
    #[track_caller]
    fn assert_ended(&self, stack: &Stack, verdict: &str, version: u64) {
        let (world, closed) = (stack.world(), stack.closed_records());
        let heard: Vec<_> =
            stack.received().into_iter().filter(|put| put.url.contains("/handle")).collect();
        assert!(heard.iter().all(|put| put.body["Status"] == verdict), "{self}: {heard:?}");
        assert!(self.signalled || !heard.is_empty(), "{self}");
        assert_eq!(closed[0].outcome.as_ref().unwrap().left_behind, [], "{self}");
        assert_eq!(world.versions(GROUP), [version; 3], "{self}");
        let group = world.group(GROUP);
        assert_eq!(
            (group.sizes.desired, group.sizes.max, group.suspended.len()),
            (3, 6, 0),
            "{self}"
        );
        for node in world.nodes() {
            let keys = node
                .meta
                .annotations
                .iter()
                .map(|(key, _)| key)
                .chain(node.taints.iter().map(|it| &*it.key));
            let marks: Vec<_> =
                keys.filter(|key| key.contains("noderoll") || key.contains("autoscaler")).collect();
            assert_eq!((node.unschedulable, marks), (false, vec![]), "{self}");
        }
        assert!(world.leases().iter().all(|lease| lease.holder.is_none()), "{self}");
        assert_eq!(world.pods_of("web").iter().filter(|pod| pod.ready).count(), 3, "{self}");
        assert_eq!(world.account().harms(), [""; 0], "{self}");
        assert!(world.timeline().iter().all(|it| it.what != WorldEvent::ApiDown), "{self}");
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.scene, self.phase)
    }
}

#[track_caller]
fn assert_covers(cases: &[Case], phases: &[&str]) {
    for phase in phases {
        assert!(cases.iter().any(|case| case.phase.contains(phase)), "no case is {phase}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_managed_group_is_finished_with_one_update_and_its_setting_put_back() {
    let cases = cases(&["managed"]);
    assert_covers(
        &cases,
        &["starting", "requesting", "following", "verifying", "restoring", "decided"],
    );
    for mut case in cases {
        let world = case.replayed_world(None).await;
        case.assert_ended(&case.finish(&world).await.0, "SUCCESS", 2);
        assert_eq!(world.updates().iter().filter(|it| it.change.is_some()).count(), 1, "{case}");
        assert_eq!(
            world.node_group(GROUP).update_config.max_unavailable,
            Amount::Count(1),
            "{case}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_managed_update_that_began_without_a_baseline_still_gets_the_health_check() {
    let mut case =
        cases(&["managed"]).into_iter().find(|it| it.phase.contains("following")).unwrap();
    let world = case.replayed_world(Some(Flaw::BreaksPods)).await;
    let (stack, _) = case.finish(&world).await;
    assert!(stack.closed_records()[0].reason().unwrap().contains("[pod-not-ready]"));
}

#[tokio::test(start_paused = true)]
async fn self_managed_windows_and_control_plane_groups_are_finished() {
    for scenes in [&["self-managed", "paused"][..], &["windows"], &["control-plane"]] {
        let cases = cases(scenes);
        assert_covers(
            &cases,
            &["pending", "canary", "baking", "replacing", "cordoned", "restoring", "decided"],
        );
        for case in cases {
            case.assert_ended(&case.finish(&case.world_from_snapshot()).await.0, "SUCCESS", 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_version_is_taken_back() {
    let cases = cases(&["bad-canary", "bad-later"]);
    assert_covers(&cases, &["canary", "rolling_back", "restoring"]);
    for case in cases {
        let (stack, status) = case.finish(&case.world_from_snapshot()).await;
        let status = status.expect("a closed record");
        assert_eq!(status, Status::RolledBack, "{case}");
        case.assert_ended(&stack, "FAILURE", 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_events_drain_is_finished() {
    let cases = cases(&["node-event"]);
    assert_covers(&cases, &["pending", "replacing"]);
    for case in cases {
        let world = case.world_from_snapshot();
        case.finish(&world).await;
        let closed: Vec<_> = world.nodes().into_iter().filter(|node| node.unschedulable).collect();
        assert_eq!(closed.len(), 1, "{case}");
        assert_eq!(world.pods_on(&closed[0].meta.name), [], "{case}");
        assert_eq!(world.pods_of("web").iter().filter(|pod| pod.ready).count(), 3, "{case}");
    }
}
