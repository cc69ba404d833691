//! The API server's own record of what noderoll asked.

use super::{AUTHMAP_GROUP, ROLLOUT_GROUP, RUN_GROUP};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::path::Path;

pub(super) const LOG: &str = "audit.log";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiCall {
    /// The group of `rbac.yaml` that the caller is in.
    pub caller: String,
    pub verb: String,
    pub api_group: String,
    /// As RBAC writes it: `pods`, `pods/eviction` or a path such as `/readyz`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// Whether RBAC let it through.
    pub allowed: bool,
    pub status: u64,
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            // Kubernetes itself lets everyone ask who they are.
            {"level": "None", "resources": [{"group": "authentication.k8s.io"}]},
            // Helm's releases are read only where someone has granted more than we ship.
            {"level": "None", "resources": [{"group": "", "resources": ["secrets"]}]},
            {"level": "Metadata", "userGroups": [ROLLOUT_GROUP, AUTHMAP_GROUP]},
        ],
    })
}

pub(super) fn read(folder: &Path) -> Result<Vec<ApiCall>> {
    let log = std::fs::read_to_string(folder.join(LOG)).context("Options::audit is off")?;
    let mut calls = Vec::new();
    for line in log.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let event: Value = serde_json::from_str(line)?;
        // A watch is logged when it starts and again when it ends.
        if event["verb"] != "watch" || event["stage"] == "ResponseStarted" {
            calls.push(call(&event));
        }
    }
    Ok(calls)
}

fn call(event: &Value) -> ApiCall {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &event["objectRef"];
    let resource = match (object["resource"].as_str(), object["subresource"].as_str()) {
        (Some(resource), Some(part)) => format!("{resource}/{part}"),
        (Some(resource), None) => resource.to_owned(),
        (None, _) => text(&event["requestURI"]).split('?').take(1).collect(),
    };
    let groups = event["user"]["groups"].as_array();
    let authmap = groups.is_some_and(|groups| groups.iter().any(|group| group == AUTHMAP_GROUP));
    let caller = match object["namespace"] == "noderoll" {
        _ if authmap => AUTHMAP_GROUP,
        true => RUN_GROUP,
        false => ROLLOUT_GROUP,
    };
    ApiCall {
        caller: caller.to_owned(),
        verb: text(&event["verb"]),
        api_group: text(&object["apiGroup"]),
        resource,
        namespace: text(&object["namespace"]),
        name: text(&object["name"]),
        allowed: event["annotations"]["authorization.k8s.io/decision"] == "allow",
        status: event["responseStatus"]["code"].as_u64().unwrap_or(0),
    }
}
