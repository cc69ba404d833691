//! Input past a stated limit is refused, by the real command under a memory cap.

use noderoll_harness::process::{binary, command};
use serde_json::{Value, json};
use std::fs;

const DATA_CAP_BYTES: u64 = 256 << 20;

/// Runs the command on one file. `{file}` and `{folder}` stand for it and for where it is.
#[track_caller]
fn assert_refused(words: &str, contents: &str, limit: &str) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input.yaml");
    fs::write(&file, contents).unwrap();
    let words = words.split(' ').map(|word| match word {
        "{file}" => file.as_os_str(),
        "{folder}" => folder.path().as_os_str(),
        word => word.as_ref(),
    });
    let mut capped = command("prlimit");
    let output = capped
        .arg(format!("--data={DATA_CAP_BYTES}"))
        .arg(binary("noderoll").unwrap())
        .args(words)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr).replace(',', "");
    assert!(output.status.code() == Some(2) && said.contains(limit), "{}: {said}", output.status);
}

fn many(kind: &str, count: usize) -> String {
    let item = |n| format!(r#"{{"apiVersion":"v1","kind":"{kind}","metadata":{{"name":"n{n}"}}}}"#);
    format!(r#"{{"kind":"List","items":[{}]}}"#, (0..count).map(item).collect::<Vec<_>>().join(","))
}

#[test]
fn too_many_nodes_pods_and_mappings() {
    assert_refused("plan --asg a --snapshot {folder}", &many("Node", 10_001), "10000");
    assert_refused("plan --asg a --snapshot {folder}", &many("Pod", 300_001), "300000");
    let role =
        |n| json!({"arn": format!("arn:aws:iam::111122223333:role/r{n}"), "groups": ["view"]});
    let mappings =
        json!({"ClusterName": "shop", "RoleMappings": (0..2001).map(role).collect::<Vec<Value>>()});
    assert_refused("access plan {file}", &mappings.to_string(), "2000");
}

#[test]
fn yaml_that_nests_or_expands_without_end() {
    let deep = format!("a: {}", "[".repeat(1_000_000));
    let level = |n: u32| format!("l{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 10].join(", "));
    let bomb = format!("l0: &l0 laugh\n{}", (1..20).map(level).collect::<String>());
    for words in ["access plan {file}", "plan --asg a --snapshot {folder}"] {
        assert_refused(words, &deep, "input.yaml");
        assert_refused(words, &bomb, "input.yaml");
    }
}
