//! EKS's calls about the versions of a control plane and its add-ons.

use super::{
    Server,
    eks::{Reply, Served, problems, strings, token, update},
    invalid,
};
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    routing::{get, post},
};
use noderoll_core::{
    Minor, Secret,
    fleet::{Addon, Update},
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/cluster-versions", get(cluster_versions))
        .route("/addons/supported-versions", get(addon_versions))
        .route("/clusters/{cluster}/updates", post(update_cluster))
        .route("/clusters/{cluster}/addons", get(list_addons))
        .route("/clusters/{cluster}/addons/{addon}", get(describe_addon))
        .route("/clusters/{cluster}/addons/{addon}/update", post(update_addon))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    addon_name: String,
    kubernetes_version: String,
    next_token: Option<String>,
}

async fn cluster_versions(State(server): Served, Query(asked): Query<Asked>) -> Reply {
    let listing = async {
        let dates = server.cloud.versions.support_dates().await?.into_iter().map(|it| {
            json!({
                "clusterVersion": it.version.to_string(),
                "releaseDate": it.released.map(|at| at.as_second()),
                "endOfStandardSupportDate": it.standard_ends.as_second(),
                "endOfExtendedSupportDate": it.extended_ends.as_second(),
            })
        });
        Ok(dates.collect())
    };
    let page = server.pages.page(asked.next_token.as_deref(), listing).await?;
    Ok(Json(json!({ "clusterVersions": page.items, "nextToken": page.next })))
}

async fn addon_versions(State(server): Served, Query(asked): Query<Asked>) -> Reply {
    let minor: Minor = asked.kubernetes_version.parse().map_err(invalid)?;
    let listing = async {
        let offers = server.cloud.versions.addon_versions(&asked.addon_name, minor).await?;
        let offers = offers.into_iter().map(|it| {
            // Another Kubernetes version has another default.
            let fits = json!([
                {"clusterVersion": minor.next().to_string(), "defaultVersion": !it.is_default},
                {"clusterVersion": minor.to_string(), "defaultVersion": it.is_default},
            ]);
            let versions = json!([{"addonVersion": it.version, "compatibilities": fits}]);
            json!({"addonName": asked.addon_name, "addonVersions": versions})
        });
        Ok(offers.collect())
    };
    let page = server.pages.page(asked.next_token.as_deref(), listing).await?;
    Ok(Json(json!({ "addons": page.items, "nextToken": page.next })))
}

async fn list_addons(
    State(server): Served,
    Path(cluster): Path<String>,
    Query(asked): Query<Asked>,
) -> Reply {
    let listing = async { server.cloud.versions.addon_names(&cluster).await.map(strings) };
    let page = server.pages.page(asked.next_token.as_deref(), listing).await?;
    Ok(Json(json!({ "addons": page.items, "nextToken": page.next })))
}

async fn describe_addon(
    State(server): Served,
    Path((cluster, name)): Path<(String, String)>,
) -> Reply {
    let addon = server.cloud.versions.addon(&cluster, &name).await?;
    Ok(Json(json!({ "addon": {
        "addonName": name,
        "clusterName": cluster,
        "addonVersion": addon.version,
        "status": addon.status,
        "serviceAccountRoleArn": addon.role,
        "configurationValues": addon.configuration,
        "podIdentityAssociations": addon.pod_identities,
        "health": { "issues": problems(&addon.health_issues, "code", "message") },
    }})))
}

async fn update_cluster(
    State(server): Served,
    Path(cluster): Path<String>,
    Json(body): Json<Value>,
) -> Reply {
    let version = body["version"].as_str().unwrap_or_default().parse().map_err(invalid)?;
    let started = server.cloud.versions.update_cluster(
        &cluster,
        version,
        body["force"] == true,
        token(&body)?,
    );
    Ok(version_update(&started.await?))
}

async fn update_addon(
    State(server): Served,
    Path((cluster, name)): Path<(String, String)>,
    Json(body): Json<Value>,
) -> Reply {
    if body["resolveConflicts"] != "PRESERVE" || !body["podIdentityAssociations"].is_null() {
        return Err(
            invalid("The model takes no update that could lose edits or pod identities").into()
        );
    }
    let text = |field: &str| body[field].as_str().map(str::to_owned);
    let wanted = Addon {
        name,
        version: text("addonVersion").unwrap_or_default(),
        role: text("serviceAccountRoleArn"),
        configuration: text("configurationValues").map(Secret::new),
        ..Addon::default()
    };
    Ok(version_update(&server.cloud.versions.update_addon(&cluster, &wanted, token(&body)?).await?))
}

pub(super) fn version_update(found: &Update) -> Json<Value> {
    let mut reply = update(found);
    reply["update"]["type"] = json!(match found.version {
        None => "AddonUpdate",
        Some(_) if found.replaces_nodes => "VersionUpdate",
        Some(_) => "VersionRollback",
    });
    reply
}
