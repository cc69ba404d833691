//! DescribeCluster and access entries, with the refusals that EKS documents.

use super::{Account, CLUSTERS, Shared};
use axum::{
    Json,
    extract::State,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use url::form_urlencoded::parse;

/// Small, so that every listing has several pages.
const PAGE: usize = 2;

struct Refusal(StatusCode, &'static str, String);
type Reply = Result<Value, Refusal>;

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, "InvalidParameterException", message.into())
}

fn missing(what: &str) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, "ResourceNotFoundException", format!("No {what} found."))
}

pub(super) async fn answer(
    State(account): State<Shared>,
    method: Method,
    uri: Uri,
    body: String,
) -> Response {
    let decode = |part: &str| parse(part.as_bytes()).map(|(text, _)| text).collect::<String>();
    let path: Vec<String> = uri.path().split('/').skip(1).map(decode).collect();
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    let query: Vec<_> = parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let body = serde_json::from_str(&body).unwrap_or_default();
    match account.lock().unwrap().route(method.as_str(), &path, &query, &body) {
        Ok(reply) => Json(reply).into_response(),
        Err(Refusal(status, code, message)) => {
            (status, [("x-amzn-errortype", code)], Json(json!({"message": message})))
                .into_response()
        }
    }
}

impl Account {
    fn route(
        &mut self,
        method: &str,
        path: &[&str],
        query: &[(String, String)],
        body: &Value,
    ) -> Reply {
        if let Some(left) = self.writes_left.as_mut().filter(|_| method != "GET") {
            *left = left.checked_sub(1).ok_or_else(|| invalid("This write was made to fail."))?;
        }
        match path {
            ["tags", arn] => self.retag(arn, query, body),
            ["clusters", name, ..] if !CLUSTERS.contains(name) => Err(missing("cluster")),
            ["clusters", name] => Ok(json!({"cluster": {
                "name": name,
                "version": "1.34",
                "status": "ACTIVE",
                "endpoint": self.endpoint,
                "certificateAuthority": {"data": self.certificate_authority},
                "accessConfig": {"authenticationMode": self.authentication_mode},
            }})),
            _ if self.authentication_mode == "CONFIG_MAP" => {
                Err(invalid("Entries are not enabled."))
            }
            ["clusters", name, "access-entries"] if method == "POST" => self.create(name, body),
            ["clusters", name, "access-entries"] => {
                let ours = self.entries.keys().filter(|(cluster, _)| cluster == name);
                Ok(page("accessEntries", ours.map(|(_, arn)| json!(arn)), query))
            }
            ["clusters", name, "access-entries", arn, rest @ ..] => {
                self.one(method, ((*name).to_owned(), (*arn).to_owned()), rest, query, body)
            }
            _ => Err(missing("operation")),
        }
    }

    pub fn add_entry(&mut self, cluster: &str, request: &Value) {
        assert!(self.create(cluster, request).is_ok(), "EKS would refuse {request}");
    }

    fn create(&mut self, cluster: &str, body: &Value) -> Reply {
        let principal = body["principalArn"].as_str().unwrap_or_default();
        let key = (cluster.to_owned(), principal.to_owned());
        if self.entries.contains_key(&key) {
            return Err(Refusal(StatusCode::CONFLICT, "ResourceInUseException", "In use.".into()));
        }
        let kind = body["type"].as_str().unwrap_or("STANDARD");
        let (username, groups) = match kind {
            "STANDARD" => (format!("{principal}/{{{{SessionName}}}}"), json!([])),
            _ => ("system:node:{{EC2PrivateDNSName}}".to_owned(), json!(["system:nodes"])),
        };
        let mut entry = json!({
            "principalArn": principal,
            "accessEntryArn": format!("arn:aws:eks:::access-entry/{cluster}/{}", fastrand::u64(..)),
            "type": kind,
            "username": username,
            "kubernetesGroups": groups,
            "tags": {},
        });
        edit(&mut entry, body)?;
        tag(&mut entry, body)?;
        self.entries.insert(key, entry.clone());
        Ok(json!({"accessEntry": entry}))
    }

    fn one(
        &mut self,
        method: &str,
        key: (String, String),
        rest: &[&str],
        query: &[(String, String)],
        body: &Value,
    ) -> Reply {
        let entry = self.entries.get_mut(&key).ok_or_else(|| missing("access entry"))?;
        let policy_key = |policy: &str| (key.0.clone(), key.1.clone(), policy.to_owned());
        let is_ours =
            |(cluster, arn, _): &(String, String, String)| (cluster, arn) == (&key.0, &key.1);
        match (method, rest) {
            ("GET", []) => return Ok(json!({"accessEntry": entry})),
            ("POST", []) => edit(entry, body)?,
            ("DELETE", []) => {
                self.entries.remove(&key);
                self.policies.retain(|policy, _| !is_ours(policy));
            }
            ("GET", ["access-policies"]) => {
                let ours = self.policies.iter().filter(|(policy, _)| is_ours(policy));
                let ours =
                    ours.map(|(key, scope)| json!({"policyArn": key.2, "accessScope": scope}));
                return Ok(page("associatedAccessPolicies", ours, query));
            }
            ("POST", ["access-policies"]) => {
                let policy = body["policyArn"].as_str().unwrap_or_default();
                if entry["type"] != "STANDARD"
                    || !policy.contains(":cluster-access-policy/AmazonEKS")
                {
                    return Err(invalid("The policy cannot be associated."));
                }
                self.policies.insert(policy_key(policy), body["accessScope"].clone());
            }
            ("DELETE", ["access-policies", policy]) => {
                self.policies.remove(&policy_key(policy)).ok_or_else(|| missing("policy"))?;
            }
            _ => return Err(missing("operation")),
        }
        Ok(json!({}))
    }

    fn retag(&mut self, arn: &str, removed: &[(String, String)], body: &Value) -> Reply {
        let entry = self.entries.values_mut().find(|entry| entry["accessEntryArn"] == arn);
        let entry = entry.ok_or_else(|| missing("resource"))?;
        if let Some(tags) = entry["tags"].as_object_mut() {
            tags.retain(|key, _| !removed.iter().any(|(_, removed)| removed == key));
        }
        tag(entry, body).map(|()| json!({}))
    }
}

fn edit(entry: &mut Value, body: &Value) -> Result<(), Refusal> {
    for field in ["username", "kubernetesGroups"].into_iter().filter(|f| !body[f].is_null()) {
        if entry["type"] != "STANDARD" || body[field].to_string().contains("\"system:") {
            return Err(invalid(format!("The {field} is invalid.")));
        }
        entry[field] = body[field].clone();
    }
    Ok(())
}

fn tag(entry: &mut Value, body: &Value) -> Result<(), Refusal> {
    let fits = |text: &str, most| {
        text.len() <= most && text.chars().all(|c| c.is_alphanumeric() || " +-=._:/@".contains(c))
    };
    for (key, value) in body["tags"].as_object().into_iter().flatten() {
        entry["tags"][key] = value.clone();
        let count = entry["tags"].as_object().map_or(0, |tags| tags.len());
        if count > 50 || !fits(key, 128) || !value.as_str().is_some_and(|text| fits(text, 256)) {
            return Err(invalid("The tags are invalid."));
        }
    }
    Ok(())
}

fn page(name: &str, all: impl Iterator<Item = Value>, query: &[(String, String)]) -> Value {
    let token = query.iter().find(|(name, _)| name == "nextToken");
    let start: usize = token.and_then(|(_, token)| token.parse().ok()).unwrap_or(0);
    let items: Vec<Value> = all.skip(start).take(PAGE).collect();
    let next = (items.len() == PAGE).then(|| (start + PAGE).to_string());
    json!({name: items, "nextToken": next})
}
