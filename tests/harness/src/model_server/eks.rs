//! EKS, in REST and JSON.

use super::{ACCOUNT, Server, invalid, query::REQUEST_ID};
use crate::process::REGION;
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use noderoll_core::{
    Amount,
    fleet::{EksProblem, NodeGroup, SizeChange, Update, UpdateConfig, UpdateStatus, VersionChange},
};
use noderoll_ports::{Call, CallError, Fault};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

pub(super) type Served = State<Arc<Server>>;
pub(super) type Reply = Result<Json<Value>, Refusal>;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/clusters/{cluster}", get(describe_cluster))
        .route("/clusters/{cluster}/insights", post(list_insights))
        .route("/clusters/{cluster}/updates", get(list_updates))
        .route("/clusters/{cluster}/updates/{id}", get(describe_update))
        .route("/clusters/{cluster}/node-groups", get(list_groups))
        .route("/clusters/{cluster}/node-groups/{group}", get(describe_group))
        .route("/clusters/{cluster}/node-groups/{group}/update-version", post(update_version))
        .route("/clusters/{cluster}/node-groups/{group}/update-config", post(update_config))
}

pub(super) struct Refusal(CallError);

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut message = super::words(&self.0);
        let (status, code) = match self.0.fault {
            // The form of throttling that no SDK retries: https://github.com/aws/aws-sdk/issues/652
            Fault::Throttled => {
                message = "Request limit exceeded.";
                (StatusCode::BAD_REQUEST, "InvalidRequestException")
            }
            Fault::Unavailable => (StatusCode::INTERNAL_SERVER_ERROR, "ServerException"),
            Fault::Credentials => (StatusCode::FORBIDDEN, "ExpiredTokenException"),
            Fault::Denied => (StatusCode::FORBIDDEN, "AccessDeniedException"),
            Fault::NotFound => (StatusCode::NOT_FOUND, "ResourceNotFoundException"),
            Fault::Conflict => (StatusCode::CONFLICT, "ResourceInUseException"),
            Fault::Rejected | Fault::Unreadable | Fault::NotInSnapshot => {
                (StatusCode::BAD_REQUEST, "InvalidParameterException")
            }
        };
        let headers = [("x-amzn-errortype", code), ("x-amzn-requestid", REQUEST_ID)];
        (status, headers, Json(json!({ "message": message }))).into_response()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Asked {
    nodegroup_name: Option<String>,
    addon_name: Option<String>,
    next_token: Option<String>,
}

async fn describe_cluster(State(server): Served, Path(name): Path<String>) -> Reply {
    let cluster = server.cloud.eks.cluster(&name).await?;
    Ok(Json(json!({ "cluster": {
        "name": cluster.name,
        "arn": format!("arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{name}"),
        "version": cluster.version.to_string(),
        "status": cluster.status,
        "endpoint": cluster.endpoint,
        "certificateAuthority": { "data": cluster.certificate_authority },
        "accessConfig": { "authenticationMode": cluster.authentication_mode },
        "resourcesVpcConfig": { "subnetIds": cluster.subnets, "endpointPublicAccess": true },
        "upgradePolicy": { "supportType": if cluster.takes_extended_support { "EXTENDED" } else { "STANDARD" } },
    }})))
}

async fn list_groups(
    State(server): Served,
    Path(cluster): Path<String>,
    Query(asked): Query<Asked>,
) -> Reply {
    let listing = async { server.cloud.eks.node_group_names(&cluster).await.map(strings) };
    let page = server.pages.page(asked.next_token.as_deref(), listing).await?;
    Ok(Json(json!({ "nodegroups": page.items, "nextToken": page.next })))
}

async fn describe_group(
    State(server): Served,
    Path((cluster, name)): Path<(String, String)>,
) -> Reply {
    let found = server.cloud.eks.node_group(&cluster, &name).await?;
    Ok(Json(json!({ "nodegroup": group(&cluster, &found) })))
}

/// Without a group's name EKS lists the cluster's own updates.
async fn list_updates(
    State(server): Served,
    Path(cluster): Path<String>,
    Query(asked): Query<Asked>,
) -> Reply {
    let listing = async {
        match &asked.nodegroup_name {
            Some(group) => server.cloud.eks.update_ids(&cluster, group).await.map(strings),
            None => server.cloud.versions.update_ids(&cluster).await.map(strings),
        }
    };
    let page = server.pages.page(asked.next_token.as_deref(), listing).await?;
    Ok(Json(json!({ "updateIds": page.items, "nextToken": page.next })))
}

async fn describe_update(
    State(server): Served,
    Path((cluster, id)): Path<(String, String)>,
    Query(asked): Query<Asked>,
) -> Reply {
    let Some(group) = asked.nodegroup_name else {
        let addon = asked.addon_name.as_deref();
        return Ok(super::versions::version_update(
            &server.cloud.versions.update(&cluster, addon, &id).await?,
        ));
    };
    Ok(update(&server.cloud.eks.update(&cluster, &group, &id).await?))
}

async fn update_version(
    State(server): Served,
    Path((cluster, group)): Path<(String, String)>,
    Json(body): Json<Value>,
) -> Reply {
    let template = &body["launchTemplate"];
    let number = template["version"].as_str().and_then(|number| number.parse().ok());
    let template = match (template["id"].as_str(), template["name"].as_str(), number) {
        (Some(id), None, Some(number)) => Some((id.to_owned(), number)),
        _ if template.is_null() => None,
        _ => return Err(invalid("The model takes a template's id and a version number").into()),
    };
    let change = VersionChange {
        template,
        version: body["version"].as_str().map(str::parse).transpose().map_err(invalid)?,
        release: body["releaseVersion"].as_str().map(str::to_owned),
        force: body["force"] == true,
    };
    Ok(update(&server.cloud.eks.update_version(&cluster, &group, &change, token(&body)?).await?))
}

async fn update_config(
    State(server): Served,
    Path((cluster, group)): Path<(String, String)>,
    Json(body): Json<Value>,
) -> Reply {
    if let Some(sizes) = body.get("scalingConfig") {
        let [min, max, desired] =
            ["minSize", "maxSize", "desiredSize"].map(|it| sizes[it].as_u64().map(|it| it as u32));
        let change = SizeChange { min, max, desired };
        return Ok(update(
            &server.cloud.eks.resize(&cluster, &group, change, token(&body)?).await?,
        ));
    }
    let wanted = &body["updateConfig"];
    let number = |name: &str| wanted[name].as_u64().map(|number| number as u32);
    let max_unavailable = match (number("maxUnavailable"), number("maxUnavailablePercentage")) {
        (Some(count @ 1..=100), None) => Amount::Count(count),
        (None, Some(percent @ 1..=100)) => Amount::Percent(percent),
        _ => return Err(invalid("Give maxUnavailable or its percentage, from 1 to 100").into()),
    };
    let strategy = wanted["updateStrategy"].as_str().map(str::to_owned);
    let config = UpdateConfig { max_unavailable, strategy };
    Ok(update(&server.cloud.eks.update_config(&cluster, &group, &config, token(&body)?).await?))
}

async fn list_insights(
    State(server): Served,
    Path(cluster): Path<String>,
    Json(body): Json<Value>,
) -> Reply {
    let listing = async {
        let category = body["filter"]["categories"][0].as_str().unwrap_or("UPGRADE_READINESS");
        let insights = match category {
            "ROLLBACK_READINESS" => server.cloud.versions.rollback_insights(&cluster).await?,
            _ => server.cloud.eks.upgrade_insights(&cluster).await?,
        };
        let insights = insights.into_iter().map(|one| {
            json!({
                "name": one.name,
                "category": category,
                "kubernetesVersion": one.kubernetes_version.map(|version| version.to_string()),
                "insightStatus": { "status": one.status, "reason": one.reason },
            })
        });
        Ok(insights.collect())
    };
    let page = server.pages.page(body["nextToken"].as_str(), listing).await?;
    Ok(Json(json!({ "insights": page.items, "nextToken": page.next })))
}

pub(super) fn token(body: &Value) -> Call<&str> {
    let token = body["clientRequestToken"].as_str().filter(|t| (33..=126).contains(&t.len()));
    token.ok_or_else(|| invalid("The client request token must be between 33 and 126 characters"))
}

pub(super) fn strings(names: Vec<String>) -> Vec<Value> {
    names.into_iter().map(Value::from).collect()
}

fn group(cluster: &str, group: &NodeGroup) -> Value {
    let scaling_groups = group.scaling_groups.iter().map(|name| json!({ "name": name }));
    let taints = (group.nodes.taints.iter())
        .map(|it| json!({ "key": it.key, "value": it.value, "effect": it.effect.in_eks() }));
    let (limit, amount) = match group.update_config.max_unavailable {
        Amount::Count(count) => ("maxUnavailable", count),
        Amount::Percent(percent) => ("maxUnavailablePercentage", percent),
    };
    json!({
        "nodegroupName": group.name,
        "clusterName": cluster,
        "status": group.status,
        "version": group.version.to_string(),
        "releaseVersion": group.release,
        "amiType": group.ami_type,
        "nodeRole": group.node_role,
        "launchTemplate": group.template.as_ref().map(|template| {
            json!({ "id": template.id, "name": template.name, "version": template.version.to_string() })
        }),
        "scalingConfig": {
            "minSize": group.sizes.min,
            "maxSize": group.sizes.max,
            "desiredSize": group.sizes.desired,
        },
        "resources": { "autoScalingGroups": scaling_groups.collect::<Value>() },
        "subnets": group.subnets,
        "labels": group.nodes.labels,
        "taints": taints.collect::<Value>(),
        "instanceTypes": group.nodes.instance_types,
        "capacityType": group.nodes.capacity_type,
        "updateConfig": { limit: amount, "updateStrategy": group.update_config.strategy },
        "health": { "issues": problems(&group.health_issues, "code", "message") },
    })
}

pub(super) fn update(update: &Update) -> Json<Value> {
    let parameters = [
        ("LaunchTemplateVersion", update.template_version.map(|number| number.to_string())),
        ("Version", update.version.map(|version| version.to_string())),
        ("ReleaseVersion", update.release.clone()),
    ];
    let parameters = parameters
        .into_iter()
        .filter_map(|(kind, value)| Some(json!({ "type": kind, "value": value? })));
    let status = match update.status {
        UpdateStatus::InProgress => "InProgress",
        UpdateStatus::Successful => "Successful",
        UpdateStatus::Failed => "Failed",
        UpdateStatus::Cancelled => "Cancelled",
    };
    Json(json!({ "update": {
        "id": update.id,
        "status": status,
        "type": if update.replaces_nodes { "VersionUpdate" } else { "ConfigUpdate" },
        "params": parameters.collect::<Value>(),
        "createdAt": update.created.as_millisecond() as f64 / 1000.0,
        "errors": problems(&update.errors, "errorCode", "errorMessage"),
    }}))
}

pub(super) fn problems(problems: &[EksProblem], code: &str, message: &str) -> Value {
    problems
        .iter()
        .map(|one| json!({ code: one.code, message: one.message, "resourceIds": one.resources }))
        .collect()
}
