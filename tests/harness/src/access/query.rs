//! DescribeStacks, DescribeInstances and GetInstanceProfile.

use super::Shared;
use crate::model_server::query::{Form, Refusal, document, reply};
use axum::{extract::State, response::Response};
use serde_json::json;

const IAM: &str = "arn:aws:iam::111122223333";
const TIME: &str = "2026-01-01T00:00:00Z";

pub(super) async fn answer(State(account): State<Shared>, body: String) -> Response {
    let (account, form) = (account.lock().unwrap(), Form::parse(&body));
    let result = match (form.action(), account.stack_status) {
        ("DescribeStacks", Some(status)) => {
            Ok(json!({"Stacks": [{"StackName": "a", "CreationTime": TIME, "StackStatus": status}]}))
        }
        ("DescribeInstances", _) => {
            let asked = form.list("InstanceId");
            let known = account.instance_roles.iter().filter(|(id, _)| asked.contains(id));
            let instances = known.map(|(id, role)| {
                let profile = json!({"arn": format!("{IAM}:instance-profile/path/of-{role}")});
                let state = json!({"name": "running"});
                json!({"instanceId": id, "instanceState": state, "launchTime": TIME, "iamInstanceProfile": profile})
            });
            let body = json!({"reservationSet": [{"instancesSet": instances.collect::<Vec<_>>()}]});
            return document(200, "DescribeInstancesResponse", None, &body, "item");
        }
        ("GetInstanceProfile", _) => {
            let role =
                form.get("InstanceProfileName").unwrap_or_default().trim_start_matches("of-");
            Ok(json!({"InstanceProfile": {"Roles": [{"Arn": format!("{IAM}:role/path/{role}")}]}}))
        }
        _ => Err(Refusal::new(403, "AccessDenied", "not allowed")),
    };
    reply(&form, "urn:harness", result)
}
