//! Removes pods, and gives each of the server's answers its meaning.

use super::{
    paths,
    transport::{Api, Reply},
};
use http::Method;
use noderoll_core::kube::Kind;
use noderoll_ports::{
    Call, CallError, Fault,
    cluster::{Eviction, Removal},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::task::JoinError;

const EVICT: &str = "create pods/eviction";
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn evict(api: &Api, pod: &Removal) -> Call<Eviction> {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": options(pod),
    });
    let path = format!("{}/eviction", paths::object(Kind::Pod, &pod.namespace, &pod.name));
    // It runs on if the caller is dropped. A server that loses its client after charging the
    // budget, and before deleting the pod, holds that disruption back for two minutes.
    let api = api.clone();
    let asked = tokio::spawn(async move { api.write(EVICT, Method::POST, &path, &body).await });
    let lost = |error: JoinError| CallError::new(EVICT, Fault::Unavailable, error.to_string());
    meaning(asked.await.map_err(lost)??)
}

pub(super) async fn delete(api: &Api, pod: &Removal) -> Call<()> {
    let path = paths::object(Kind::Pod, &pod.namespace, &pod.name);
    let reply = api.write("delete pods", Method::DELETE, &path, &options(pod)).await?;
    if is_gone(&reply) { Ok(()) } else { reply.success().map(drop) }
}

fn options(pod: &Removal) -> Value {
    json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": pod.grace_seconds})
}

fn is_gone(reply: &Reply) -> bool {
    reply.code == 404 || (reply.code == 409 && reply.status().message.contains("UID in"))
}

fn meaning(reply: Reply) -> Call<Eviction> {
    let status = reply.status();
    let causes = status.details.as_ref().map_or(&[][..], |details| &details.causes);
    let cause = |reason: &str| causes.iter().find(|cause| cause.reason == reason);
    let says = |words: &str| status.message.contains(words);
    if let Some(budget) = cause("DisruptionBudget") {
        return Ok(Eviction::Blocked(budget.message.clone()));
    }
    Ok(match reply.code {
        200..300 => Eviction::Accepted,
        // A webhook chooses its own status code.
        400..500 if says("admission webhook") || says("ValidatingAdmissionPolicy") => {
            Eviction::Refused(status.message)
        }
        // A webhook that is down also gives 500, but the server then does not say "denied".
        500.. if says("admission webhook") && says("denied the request") => {
            Eviction::Refused(status.message)
        }
        _ if is_gone(&reply) => Eviction::Gone,
        429 if says("disruption budget") => Eviction::Blocked(status.message),
        429 => Eviction::SlowDown(reply.retry_after.unwrap_or(DEFAULT_PAUSE)),
        500 if says("more than one PodDisruptionBudget") => Eviction::SeveralBudgets,
        403 if cause("NamespaceTerminating").is_some() => Eviction::NamespaceTerminating,
        // Its count is negative, or it holds too many evictions that are not yet confirmed.
        403 if says("poddisruptionbudget") && reply.error().fault != Fault::Denied => {
            Eviction::Blocked(status.message)
        }
        _ => return Err(reply.error()),
    })
}
