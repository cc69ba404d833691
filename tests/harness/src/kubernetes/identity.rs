//! Who the API server takes a caller to be.

use crate::process::serve;
use anyhow::Result;
use axum::{Json, Router, extract::State, routing::post};
use serde_json::{Value, json};
use std::sync::{Arc, RwLock};

/// The groups that `rbac.yaml` and `rbac-run.yaml` bind.
pub const ROLLOUT_GROUP: &str = "noderoll";
pub const RUN_GROUP: &str = "noderoll-run";
pub const AUTHMAP_GROUP: &str = "noderoll-authmap";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    Admin,
    /// Has only what `rbac.yaml` gives to rollouts and node events.
    Noderoll,
    /// Has only what `rbac.yaml` gives to authmap.
    AuthMap,
    /// Has also what `rbac-run.yaml` gives, once a test has applied that.
    Runner,
    /// Has only what `rbac-plan.yaml` gives, once a test has applied that.
    Planner,
    /// Is known, and may do nothing.
    Nobody,
}

impl User {
    pub(super) const ALL: [Self; 6] =
        [Self::Admin, Self::Runner, Self::Noderoll, Self::AuthMap, Self::Planner, Self::Nobody];

    pub fn identity(self) -> Identity {
        let (username, groups): (_, &[&str]) = match self {
            Self::Admin => ("admin", &["system:masters"]),
            Self::Noderoll => ("noderoll", &[ROLLOUT_GROUP]),
            Self::AuthMap => ("authmap", &[AUTHMAP_GROUP]),
            Self::Runner => ("runner", &[ROLLOUT_GROUP, RUN_GROUP]),
            Self::Planner => ("planner", &["noderoll-plan"]),
            Self::Nobody => ("nobody", &["nobody"]),
        };
        Identity {
            username: username.to_owned(),
            groups: groups.iter().map(|it| (*it).to_owned()).collect(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub username: String,
    pub groups: Vec<String>,
}

/// The token webhook, which is where EKS puts its IAM authenticator. Any EKS token is this user.
#[derive(Clone)]
pub(super) struct Authenticator(Arc<RwLock<User>>);

impl Default for Authenticator {
    fn default() -> Self {
        Self(Arc::new(RwLock::new(User::Noderoll)))
    }
}

impl Authenticator {
    pub fn replace(&self, user: User) {
        *self.0.write().unwrap() = user;
    }

    pub async fn serve(self) -> Result<String> {
        serve(Router::new().route("/", post(review)).with_state(self)).await
    }
}

async fn review(State(user): State<Authenticator>, Json(asked): Json<Value>) -> Json<Value> {
    let token = asked["spec"]["token"].as_str().unwrap_or_default();
    let identity = user.0.read().unwrap().identity();
    let status = match token.starts_with("k8s-aws-v1.").then_some(identity) {
        Some(Identity { username, groups }) => {
            json!({"authenticated": true, "user": {"username": username, "groups": groups}})
        }
        None => json!({"authenticated": false}),
    };
    Json(json!({"apiVersion": asked["apiVersion"], "kind": "TokenReview", "status": status}))
}
