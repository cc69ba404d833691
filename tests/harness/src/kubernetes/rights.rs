//! The API server authorises from a cache, so a change of rights takes effect a moment later.

use super::Kubernetes;
use crate::process::eventually;
use anyhow::{Context, Result};
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl Kubernetes {
    /// Deletes a RoleBinding, and returns once its rights have ended.
    pub async fn revoke(&self, namespace: &str, name: &str) -> Result<()> {
        let binding = self.get(RBAC, "RoleBinding", namespace, name).await?;
        self.delete(RBAC, "RoleBinding", namespace, name).await?;
        self.wait_for_rights(&binding.context("no such binding")?, false).await
    }

    /// Asks whether the binding's first group has its role's first right, until that is `allowed`.
    pub(super) async fn wait_for_rights(&self, binding: &Value, allowed: bool) -> Result<()> {
        let text = |pointer| binding.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (namespace, name) = (text("/metadata/namespace"), text("/roleRef/name"));
        let role = self.get(RBAC, text("/roleRef/kind"), namespace, name).await?;
        let role = role.with_context(|| format!("no role {name}"))?;
        let rule = &role["rules"][0];
        let right = json!({
            "namespace": namespace,
            "group": rule["apiGroups"][0],
            "resource": rule["resources"][0],
            "name": rule["resourceNames"][0],
            "verb": rule["verbs"][0],
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "metadata": {},
            "spec": {"groups": [text("/subjects/0/name")], "resourceAttributes": right},
        });
        eventually(&format!("the rights of the role {name} to change"), async || {
            let answer = self.create(review.clone()).await?;
            Ok((answer["status"]["allowed"] == allowed).then_some(()))
        })
        .await
    }
}
