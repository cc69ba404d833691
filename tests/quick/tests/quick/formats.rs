//! What format 1 stored opens whole. The fixtures are never regenerated.

use noderoll_core::{
    Code, GroupName, Secret, Target, TemplateVersion, drain,
    kube::{Kind, Typed, Webhooks},
    managed::Restore,
    rollout::{Control, HistoryEvent, Record, RolloutSpec, StepState, Verdict},
};
use noderoll_engine::rollout::{
    prepare,
    store::{FORMAT, decode},
};
use noderoll_files::Snapshot;
use noderoll_ports::stack::Item;
use noderoll_quick::format_1;
use noderoll_sim::{
    stack::{Function, Stack},
    world::{Managed, Settings, World},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{collections::BTreeSet, path::PathBuf, time::Duration};
use tokio::time::sleep;

/// Where format 1 kept a value, and where it is now.
const MOVED: [(&str, &str); 11] = [
    (
        "/work/self_managed/run/stage/canary/moved/ReplicaSet~1default~1web-7d9c",
        "/work/self_managed/run/counted/Deployment~1default~1web",
    ),
    ("/outcome/outcome", "/outcome/status"),
    ("/outcome/reason", "/outcome/cause/message"),
    ("/caveat", "/findings/0/message"),
    ("/stop/why", "/stop/cause/message"),
    ("/work/managed/step/restoring/outcome/outcome", "/work/managed/step/restoring/outcome/status"),
    (
        "/work/managed/step/restoring/outcome/reason",
        "/work/managed/step/restoring/outcome/cause/message",
    ),
    (
        "/work/self_managed/run/stage/rolling_back/reason",
        "/work/self_managed/run/stage/rolling_back/cause/message",
    ),
    (
        "/work/self_managed/run/stage/restoring/outcome/outcome",
        "/work/self_managed/run/stage/restoring/outcome/status",
    ),
    (
        "/work/self_managed/run/stage/restoring/outcome/reason",
        "/work/self_managed/run/stage/restoring/outcome/cause/message",
    ),
    ("/work/self_managed/outcome/reason", "/work/self_managed/outcome/cause/message"),
];

/// Today's names of format 1's fields, from the outside in.
const RENAMED: [(&str, &str, &str); 18] = [
    ("", "spec", "order"),
    ("", "steps", "stages"),
    ("", "step_state", "work"),
    ("/lease", "guarded_by", "pinned_by"),
    ("/work", "interruption", "departure"),
    ("/work/managed", "stage", "step"),
    ("/work/managed", "denied_since", "refused_since"),
    ("/work/self_managed/run", "denied_since", "refused_since"),
    ("/work/self_managed/run", "join_timed_out", "condemned"),
    ("/work/self_managed/run", "short_since", "suspects"),
    ("/work/self_managed/run", "joining_since", "laggards"),
    ("/work/self_managed/run", "missing_at_start", "shortfall"),
    ("/work/self_managed/run", "capacity", "ledger"),
    ("/work/self_managed/run/stage/restoring", "rebalancing_since", "evening"),
    ("/work/self_managed/run/stage/canary", "pod_source", "donor"),
    ("/work/self_managed/run/stage/canary", "instance", "canary"),
    ("/work/self_managed/run/ledger", "expected", "held"),
    ("/work/self_managed/run/ledger", "original", "home"),
];

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../fixtures/format-1").join(name)
}

fn items() -> Vec<Item> {
    let text = std::fs::read_to_string(fixture("table.jsonl")).unwrap();
    text.lines().map(|line| format_1::item(&serde_json::from_str(line).unwrap())).collect()
}

/// Later versions may add fields, but not lose or change one.
fn keeps(now: &Value, stored: &Value) -> bool {
    match (now, stored) {
        (Value::Object(now), Value::Object(stored)) => {
            stored.iter().all(|(name, value)| now.get(name).is_some_and(|now| keeps(now, value)))
        }
        (Value::Array(now), Value::Array(stored)) => {
            now.len() == stored.len()
                && now.iter().zip(stored).all(|(now, stored)| keeps(now, stored))
        }
        _ => now == stored,
    }
}

#[track_caller]
fn opens_whole<T: Serialize + DeserializeOwned>(item: &Item) -> T {
    let opened: T = decode(item).unwrap().value;
    let mut stored: Value = serde_json::from_str(item.body.expose()).unwrap();
    let mut now = json!(opened);
    for (parent, new, old) in RENAMED {
        if let Some(Value::Object(fields)) = now.pointer_mut(parent) {
            fields.remove(new).map(|value| fields.insert(old.to_owned(), value));
        }
    }
    for (from, to) in MOVED {
        if let Some(value) = stored.pointer(from).filter(|value| !value.is_null()) {
            assert_eq!(now.pointer(to), Some(value), "{}/{}", item.partition, item.key);
        }
        let (parent, field) = from.rsplit_once('/').unwrap();
        let field = field.replace("~1", "/");
        stored
            .pointer_mut(parent)
            .and_then(Value::as_object_mut)
            .map(|parent| parent.remove(&field));
    }
    // What is now read from the cluster in each turn, and a map that is empty by now.
    for (parent, field) in
        [("/work/self_managed/run", "proven"), ("/work/self_managed/run/stage/canary", "moved")]
    {
        let gone = stored.pointer_mut(parent).and_then(|it| it.as_object_mut()?.remove(field));
        assert!(gone.is_none_or(|it| it.is_boolean() || it == json!({})));
    }
    if stored["findings"] == json!([]) {
        // A caveat has become a finding.
        stored["findings"] = now["findings"].clone();
    }
    assert!(keeps(&now, &stored), "{}/{}", item.partition, item.key);
    opened
}

#[test]
fn every_kind_of_item_opens_whole() {
    let mut kinds = BTreeSet::new();
    for item in items() {
        let partition = item.partition.split('/').next().unwrap();
        kinds.insert(match partition {
            "open" | "done" => match opens_whole::<Record>(&item).step_state {
                Some(StepState::Managed(_)) => "managed",
                Some(StepState::SelfManaged(_)) => "self-managed",
                Some(StepState::Interruption(_)) => "departure",
                Some(StepState::Move(_) | StepState::Upgrade(_)) => {
                    panic!("format 1 had no such step")
                }
                None => "finished",
            },
            "control" => (opens_whole::<Control>(&item), "control").1,
            "history" => (opens_whole::<Vec<HistoryEvent>>(&item), "history").1,
            "leftovers" => (opens_whole::<Restore>(&item), "leftover").1,
            "orders" => (opens_whole::<RolloutSpec>(&item), "order").1,
            other => panic!("{other} has no reader"),
        });
    }
    assert_eq!(kinds.len(), 8, "{kinds:?}");
}

/// Parts of format 1 that the stored records do not happen to hold, as that release wrote them.
#[test]
fn every_stage_that_holds_a_result_opens_whole() {
    let outcome = json!({"outcome": "failed", "reason": "It broke. Left behind: a cordon."});
    let restoring = json!({"restoring": {
        "outcome": outcome, "distrust_new": true, "await_capacity": false,
        "evening": null, "stuck": null, "closing": null,
    }});
    let managed = json!({"restoring": {"outcome": outcome, "until": "2026-12-01T09:30:00Z"}});
    for (place, value) in [
        ("/work/self_managed/run/stage", json!({"rolling_back": {"reason": "It never joined."}})),
        ("/work/self_managed/run/stage", restoring),
        ("/work/managed/step", managed),
        ("/caveat", json!("The Kubernetes checks were not run.")),
    ] {
        opens_whole::<Record>(&open_record_with(place, value));
    }
    let finding = json!({"severity": "blocker", "code": "no-such-version", "objects": [], "message": "m", "fix": "f"});
    let record: Record = decode(&open_record_with("/findings", json!([finding]))).unwrap().value;
    assert_eq!(record.findings[0].code, Code::NoSuchTemplateVersion);
}

fn open_record_with(place: &str, value: Value) -> Item {
    let edited = items().into_iter().filter(|item| item.partition == "open").find_map(|item| {
        let mut body: Value = serde_json::from_str(item.body.expose()).unwrap();
        *body.pointer_mut(place)? = value.clone();
        Some(Item { body: Secret::new(body.to_string()), ..item })
    });
    edited.unwrap()
}

#[test]
fn a_stored_webhook_whose_selectors_were_not_kept_is_not_taken_to_select_every_pod() {
    let folder = tempfile::tempdir().unwrap();
    let webhooks = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "policy"}, "webhooks": [{"name": "a", "failurePolicy": "Fail"}],
    });
    std::fs::write(folder.path().join("webhooks.json"), webhooks.to_string()).unwrap();
    let is_conditional = || {
        let snapshot = Snapshot::load(folder.path()).unwrap();
        Webhooks::of(&snapshot.objects[&Kind::ValidatingWebhooks][0]).unwrap().hooks[0].conditional
    };
    assert!(!is_conditional());
    std::fs::copy(fixture("snapshot/noderoll.json"), folder.path().join("noderoll.json")).unwrap();
    assert!(is_conditional());
}

fn world_with(format: u32) -> (World, Stack, Item) {
    let world = World::new(Settings::default());
    world.add_template("workers", &["", ""]);
    world.add_managed(Managed::new("workers", 3).template("workers", 1));
    let is_managed =
        |item: &Item| item.partition == "open" && item.body.expose().contains("\"starting\"");
    let item = Item { format, ..items().into_iter().find(is_managed).unwrap() };
    let stack = Stack::new(&world);
    stack.insert_item(item.clone());
    stack.invoke(Function::Status, json!({}));
    (world, stack, item)
}

#[tokio::test(start_paused = true)]
async fn a_stored_rollout_is_carried_to_its_end() {
    let (world, stack, _) = world_with(1);
    sleep(Duration::from_secs(3600)).await;
    assert_eq!(world.versions("workers"), [2, 2, 2]);
    assert_eq!(
        stack.received().iter().map(|put| &put.body["Status"]).collect::<Vec<_>>(),
        ["SUCCESS"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_newer_record_is_refused_and_left_untouched() {
    let (world, stack, item) = world_with(FORMAT + 1);
    sleep(Duration::from_secs(3600)).await;
    let refusal = stack.host("the test").store.find(&item.key).await.unwrap_err();
    assert!(refusal.message.contains("Deploy the newer noderoll"), "{refusal}");
    assert_eq!((stack.items(), world.updates()), (vec![item], vec![]));
}

#[tokio::test]
async fn a_stored_snapshot_gives_the_plan_that_it_gave() {
    let snapshot = Snapshot::load(&fixture("snapshot")).unwrap();
    let spec = RolloutSpec {
        cluster: snapshot.cluster_name().map(str::to_owned),
        groups: vec![GroupName::Managed("general".to_owned())],
        target: Target { template_version: Some(TemplateVersion::Latest), ..Target::default() },
        drain: drain::Options { move_single_replicas: false, ..drain::Options::default() },
        ..RolloutSpec::default()
    };
    let plan = prepare(&snapshot.cloud(), snapshot.cluster().as_ref(), &spec).await.unwrap();
    let named = |object: &str| {
        plan.findings.iter().any(|finding| finding.objects.iter().any(|o| o == object))
    };
    assert_eq!((plan.verdict, snapshot.objects[&Kind::Pod].len()), (Verdict::Refused, 3));
    assert!(named("PodDisruptionBudget/default/agent") && named("Deployment/default/csi"));
}
