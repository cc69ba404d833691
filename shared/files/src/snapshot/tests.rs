use super::*;
use noderoll_core::{
    Code, Severity,
    kube::{Pdb, Pod, Text, Typed},
};
use serde_json::{Value, json};
use std::{fs, path::Path, sync::Arc};

fn load(files: &[&[u8]]) -> Result<Arc<Snapshot>, String> {
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("file{index}")), bytes).unwrap();
    }
    Snapshot::load(folder.path()).map_err(|error| error.cause)
}

fn objects(text: impl AsRef<[u8]>) -> BTreeMap<Kind, Vec<Object>> {
    load(&[text.as_ref()]).unwrap().objects.clone()
}

fn pod(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"a": "é"}}})
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)})
}

#[test]
fn every_way_of_saving_the_same_pods_reads_alike() {
    let (a, b) = (pod("a"), pod("b"));
    let pretty = format!("{:#}", list([a.clone(), b.clone()]));
    let expected = objects(&pretty);
    assert_eq!(expected[&Kind::Pod].len(), 2);
    let bare = json!([{"metadata": a["metadata"]}, {"metadata": b["metadata"]}]);
    let utf16 = format!("\u{feff}{pretty}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", pretty.replace('\n', "\r\n")),
        format!("{b}\n{a}\n{a}"),
        format!("[{a},{b}]"),
        format!("# pods\n---\n{a}\n---\n---\n{b}\n"),
        format!("apiVersion: v1\nitems:\n- {a}\n- {b}\nkind: List\n"),
        format!(r#"{{"kind":"PodList","apiVersion":"v1","items":{bare}}}"#),
        format!(r#"{{"apiVersion":"v1","items":{bare},"kind":"PodList"}}"#),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(objects(&bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn only_an_ephemeral_volume_ends_with_its_pod_whatever_a_claim_is_called() {
    let mut db = pod("db-0");
    db["spec"] = json!({"volumes": [
        {"name": "scratch", "ephemeral": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "db-0-data"}},
    ]});
    let read = objects(db.to_string());
    let db = Pod::of(&read[&Kind::Pod][0]).unwrap();
    assert_eq!(db.claims, ["db-0-data".into(), Text::from("db-0-scratch")]);
    assert_eq!(noderoll_core::scheduling::Shape::of(&db).claims, db.claims[..1]);
}

#[test]
fn a_file_cut_short_anywhere_is_refused() {
    let text = list([pod("a")]).to_string();
    for end in 1..text.len() {
        assert!(load(&[&text.as_bytes()[..end]]).is_err(), "cut at {end}");
    }
}

#[test]
fn an_error_far_into_a_file_names_its_line_object_and_field() {
    let mut bad = pod("bad");
    bad["spec"] = json!({"priority": "7"});
    let items: Vec<_> = (0..30_000).map(|n| pod(&format!("p{n}")).to_string()).collect();
    let error = load(&[format!("[{},\n{bad}]", items.join(",\n")).as_bytes()]).unwrap_err();
    assert_eq!(error, r#"line 30001: Pod/bad: priority: invalid type: string "7", expected i32"#);
}

#[test]
fn only_a_typed_list_says_that_there_are_none() {
    assert!(objects(list([]).to_string()).is_empty());
    let typed = r#"{"apiVersion":"policy/v1","kind":"PodDisruptionBudgetList","items":null}"#;
    assert_eq!(objects(typed), [(Kind::Pdb, Vec::new())].into());
}

#[test]
fn what_is_ignored_or_partial_is_said() {
    let page = json!({"Subnets": [], "NextToken": "more"}).to_string();
    let snapshot = load(&[page.as_bytes(), b"", b"NAME READY\nweb 1/1\n"]).unwrap();
    let codes: Vec<_> = snapshot.remarks.iter().map(|remark| remark.code).collect();
    assert_eq!(
        codes,
        [Code::SnapshotIncomplete, Code::SnapshotFileIgnored, Code::SnapshotFileIgnored]
    );
}

#[test]
fn a_newer_format_and_too_many_nodes_are_refused() {
    let error = load(&[br#"{"noderollSnapshot": {"format": 3}}"#]).unwrap_err();
    assert!(error.contains("has format 3"), "{error}");
    let node =
        |n| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("n{n}")}});
    let most = list((0..MOST_NODES).map(node)).to_string();
    assert!(load(&[most.as_bytes(), most.as_bytes()]).is_ok());
    let error = load(&[most.as_bytes(), node(MOST_NODES).to_string().as_bytes()]).unwrap_err();
    assert!(error.contains("limit of 10000 nodes"), "{error}");
}

#[test]
fn requests_are_summed_as_the_scheduler_sums_them() {
    let asks = |cpu: Value, policy: &str| {
        let resources = json!({"requests": {"cpu": cpu}});
        json!({"restartPolicy": policy, "resources": resources})
    };
    let mut it = pod("a");
    it["spec"] = json!({
        "initContainers": [asks(json!("100m"), "Always"), asks(json!(2), "")],
        "containers": [asks(json!(0.5), ""), asks(json!("250m"), "")],
        "overhead": {"cpu": "1e-2", "memory": "1.5Ki"},
    });
    let requests = Pod::of(&objects(it.to_string())[&Kind::Pod][0]).unwrap().spec.requests;
    assert_eq!((requests.cpu_millis, requests.memory_bytes), (2110, 1536));
}

#[test]
fn an_empty_selector_matches_everything_only_in_the_current_api() {
    let selects = |version| {
        let text = format!(
            "apiVersion: {version}\nkind: PodDisruptionBudget\nmetadata: {{name: b}}\nspec: {{selector: {{}}}}"
        );
        Pdb::of(&objects(text)[&Kind::Pdb][0]).unwrap().selector.is_some()
    };
    assert_eq!((selects("policy/v1"), selects("policy/v1beta1")), (true, false));
}

#[test]
fn the_examples_survive_saving_and_nothing_is_overwritten() {
    for name in ["managed", "self-managed"] {
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/snapshots");
        let original = Snapshot::load(&examples.join(name)).unwrap();
        let folder = tempfile::tempdir().unwrap();
        original.save(folder.path()).unwrap();
        assert!(Snapshot::default().save(folder.path()).unwrap_err().cause.contains("not empty"));
        assert_eq!(Snapshot::load(folder.path()).unwrap(), original);
    }
}

#[test]
fn a_mistyped_kind_is_refused_and_a_foreign_one_is_skipped() {
    let object =
        |version, kind| format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a}}");
    for kind in ["node", "Node.", "Ｎｏｄｅ"] {
        assert!(load(&[object("v1", kind).as_bytes()]).unwrap_err().contains("is not a kind"));
    }
    assert!(objects(object("longhorn.io/v1", "Node")).is_empty());
    let pool = object("karpenter.sh/v1", "Nodepool");
    assert!(load(&[pool.as_bytes()]).unwrap_err().contains("is not a kind"));
}

#[test]
fn a_respelled_status_is_refused() {
    let with = |status: &str| {
        let addon = json!({"addonName": "coredns", "addonVersion": "v1", "status": status});
        load(&[json!({"addon": addon}).to_string().as_bytes()])
    };
    assert!(with("UPDATE_FAILED").is_ok());
    assert!(with("Degraded").unwrap_err().contains("is not a status"));
}

fn load_named(files: &[(&str, &[u8])]) -> Result<Arc<Snapshot>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("subnets.json"), r#"{"Subnets": []}"#).unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    Snapshot::load(folder.path()).map_err(|error| error.to_string())
}

#[test]
fn a_stray_file_is_passed_over_with_a_note() {
    for (name, text) in [
        ("notes.txt", "to do: ask: who owns this?\n\t- {the} rest"),
        ("desktop.ini", "[.ShellClassInfo]\r\nIconIndex=0\r\n"),
        ("pods.json:Zone.Identifier", "[ZoneTransfer]\r\nZoneId=3\r\n"),
        ("report.html", "<!DOCTYPE html><style>a: {b: c}\nd: e: f</style>"),
        ("groups.txt", "AUTOSCALINGGROUPS\tarn:aws:autoscaling\tworkers\n"),
    ] {
        let snapshot = load_named(&[(name, text.as_bytes())]).unwrap();
        let remarks: Vec<_> = snapshot.remarks.iter().map(|it| (it.severity, it.code)).collect();
        assert_eq!(remarks, [(Severity::Note, Code::SnapshotFileIgnored)], "{name}");
        assert!(snapshot.ignored_files().is_some_and(|said| said.contains(name)));
    }
}

#[test]
fn a_file_that_may_hold_objects_is_never_passed_over() {
    let gzip = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3, 0xab, 0xae, 5, 0];
    for (name, bytes, cause) in [
        ("pods.json.gz", &gzip[..], "not UTF-8"),
        ("pods.txt", b"# caf\xe9\nkind: List\n", "not UTF-8"),
        ("pods.txt", b"apiVersion: v1\nkind: a: b\n", "line 2"),
        ("pods.yaml", b"kind: a: b\n", "line 1"),
    ] {
        let error = load_named(&[(name, bytes)]).unwrap_err();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}

#[test]
fn documents_that_jq_has_gathered_are_read() {
    let subnet = json!({"Subnets": [{"SubnetId": "s", "AvailableIpAddressCount": 1}]});
    let gathered = json!([list([pod("a")]), subnet, list([pod("b")])]).to_string();
    let snapshot = load(&[gathered.as_bytes()]).unwrap();
    assert_eq!((snapshot.objects[&Kind::Pod].len(), snapshot.subnets.len()), (2, 1));
}

#[test]
fn a_cut_off_list_and_a_budget_without_its_namespace_are_caveats() {
    let said = |text: String| load(&[text.as_bytes()]).unwrap().caveats().concat();
    assert!(said(format!("apiVersion: v1\nitems:\n- {}\n", pod("a"))).contains("only part"));
    let mut web = pod("web");
    web["metadata"]["namespace"] = "shop".into();
    let mut budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"a": "é"}}, "maxUnavailable": 0},
    });
    assert!(said(format!("{web}{budget}")).contains("PodDisruptionBudget/default/web"));
    budget["metadata"]["namespace"] = "shop".into();
    assert!(!said(format!("{web}{budget}")).contains("PodDisruptionBudget"));
}

#[test]
fn a_call_that_failed_while_saving_is_still_said_after_loading() {
    let remarks = vec![Finding::warning(Code::SnapshotIncomplete, "list pods was denied.", "")];
    let folder = tempfile::tempdir().unwrap();
    Snapshot { remarks, ..Snapshot::default() }.save(folder.path()).unwrap();
    assert!(Snapshot::load(folder.path()).unwrap().caveats().concat().contains("was denied"));
}

#[test]
fn two_different_aws_auths_are_refused_in_yaml_lists_too() {
    let listed = |roles: &str| {
        let (metadata, data) = (json!({"name": "aws-auth"}), json!({"mapRoles": roles}));
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        format!("apiVersion: v1\nitems:\n- {map}\nkind: List\n")
    };
    let (one, other) = (listed("a"), listed("b"));
    assert!(load(&[one.as_bytes(), one.as_bytes()]).is_ok());
    assert!(load(&[one.as_bytes(), other.as_bytes()]).unwrap_err().contains("two different"));
}

#[test]
fn a_list_in_a_list_is_read_whichever_field_comes_first_and_a_deeper_one_is_refused() {
    let within = |inner: &str| format!(r#"{{"apiVersion":"v1","kind":"List","items":[{inner}]}}"#);
    let pods = list([pod("a")]).to_string();
    assert_eq!(objects(within(&pods)), objects(&pods));
    assert!(load(&[within(&within(&pods)).as_bytes()]).unwrap_err().contains("three deep"));
}

#[test]
fn an_add_on_that_is_listed_but_not_described_is_missed() {
    use futures::FutureExt;
    let addon = json!({"addonName": "coredns", "addonVersion": "v1", "status": "ACTIVE"});
    let files = [json!({"addon": addon}), json!({"addons": ["coredns", "vpc-cni"]})];
    let [described, listed] = files.map(|it| it.to_string());
    let versions = load(&[described.as_bytes(), listed.as_bytes()]).unwrap().cloud().versions;
    assert_eq!(versions.addon_names("").now_or_never().unwrap().unwrap(), ["coredns", "vpc-cni"]);
    assert!(versions.addon("", "vpc-cni").now_or_never().unwrap().is_err());
}
