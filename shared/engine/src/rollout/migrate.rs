//! Brings an item that an earlier release stored to today's format, as it is read.
//!
//! Nothing else knows of earlier formats. Fields that were only added have serde defaults.

use super::store::{CONTROL, DONE, OPEN};
use noderoll_core::Code;
use serde_json::{Value, json};

/// Everywhere that a format 1 record can hold an outcome.
const OUTCOMES: [&str; 4] = [
    "/outcome",
    "/work/managed/step/restoring/outcome",
    "/work/self_managed/outcome",
    "/work/self_managed/run/stage/restoring/outcome",
];

/// The fields of a format 1 record that have other names now: the parent, and the two names.
const RENAMED: [(&str, &str, &str); 18] = [
    ("/work/self_managed/run/ledger", "home", "original"),
    ("/work/self_managed/run/ledger", "held", "expected"),
    ("/work/self_managed/run/stage/canary", "canary", "instance"),
    ("/work/self_managed/run/stage/canary", "donor", "pod_source"),
    ("/work/self_managed/run/stage/restoring", "evening", "rebalancing_since"),
    ("/work/self_managed/run", "ledger", "capacity"),
    ("/work/self_managed/run", "shortfall", "missing_at_start"),
    ("/work/self_managed/run", "laggards", "joining_since"),
    ("/work/self_managed/run", "suspects", "short_since"),
    ("/work/self_managed/run", "condemned", "join_timed_out"),
    ("/work/self_managed/run", "refused_since", "denied_since"),
    ("/work/managed", "refused_since", "denied_since"),
    ("/work/managed", "step", "stage"),
    ("/work", "departure", "interruption"),
    ("/lease", "pinned_by", "guarded_by"),
    ("", "work", "step_state"),
    ("", "stages", "steps"),
    ("", "order", "spec"),
];

/// Format 1 had no code for a rollout without access to its cluster.
const BLIND_CAVEAT: &str = "The Kubernetes checks were not run";

const MERGED_CODES: [(&str, Code); 3] = [
    ("no-such-version", Code::NoSuchTemplateVersion),
    ("group-is-managed", Code::ManagedByEks),
    ("group-deleting", Code::GroupNotUpdatable),
];

/// A body that is not what its format promises comes out just as unreadable.
pub(super) fn migrate(format: u32, partition: &str, mut body: Value) -> Value {
    match (format, partition) {
        (1, OPEN | DONE) => record(&mut body),
        (1, CONTROL) => rewrite(
            &mut body,
            "/stop",
            |stop| json!({"by": stop["by"], "cause": cause(Code::Stopped, &stop["why"])}),
        ),
        _ => {}
    }
    body
}

/// Format 1 counted the canary's workloads by ReplicaSet, and format 2 counts them by Deployment.
fn moved_workloads(run: &mut Value) {
    let moved = run.pointer("/stage/canary/moved").and_then(Value::as_object).into_iter().flatten();
    let counted = moved.map(|(name, ready)| {
        let deployment = name.strip_prefix("ReplicaSet/").and_then(|rest| rest.rsplit_once('-'));
        (deployment.map_or(name.clone(), |(own, _hash)| format!("Deployment/{own}")), ready.clone())
    });
    run["counted"] = Value::Object(counted.collect());
}

fn record(body: &mut Value) {
    if let Some(run) = body.pointer_mut("/work/self_managed/run").filter(|run| run.is_object()) {
        moved_workloads(run);
    }
    // A success has its caveat in its reason already.
    let caveat = body["caveat"].as_str().filter(|_| body["outcome"]["outcome"] != "succeeded");
    let caveat = caveat.map(|message| {
        let code = if message.starts_with(BLIND_CAVEAT) { Code::RolledBlind } else { Code::NotRun };
        json!({"severity": "warning", "code": code, "objects": [], "message": message, "fix": ""})
    });
    if let Some(Value::Array(findings)) = body.get_mut("findings") {
        for code in findings.iter_mut().filter_map(|finding| finding.get_mut("code")) {
            if let Some((_, kept)) = MERGED_CODES.iter().find(|(twin, _)| code == twin) {
                *code = json!(kept);
            }
        }
        findings.splice(..0, caveat);
    }
    for place in OUTCOMES {
        rewrite(body, place, |old| {
            let cause = cause(Code::Unclassified, &old["reason"]);
            json!({"status": old["outcome"], "cause": cause, "left_behind": []})
        });
    }
    rewrite(
        body,
        "/work/self_managed/run/stage/rolling_back",
        |old| json!({"cause": cause(Code::Unclassified, &old["reason"])}),
    );
    for (parent, old, new) in RENAMED {
        if let Some(Value::Object(fields)) = body.pointer_mut(parent) {
            fields.remove(old).map(|value| fields.insert(new.to_owned(), value));
        }
    }
}

fn cause(code: Code, message: &Value) -> Value {
    json!({"code": code, "objects": [], "message": message})
}

fn rewrite(body: &mut Value, pointer: &str, anew: impl Fn(&Value) -> Value) {
    if let Some(old) = body.pointer_mut(pointer).filter(|old| old.is_object()) {
        *old = anew(old);
    }
}
