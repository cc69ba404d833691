//! Serves the model of the CloudFormation registry in its wire format.

use crate::{
    model_server::{
        invalid,
        pages::Pages,
        query::{Form, Refusal, reply},
    },
    process::serve,
};
use axum::{Router, extract::State, response::Response, routing::post};
use noderoll_core::registry::{Logging, Registration, Submission, TypeId, TypeKind};
use noderoll_ports::{Call, CallError, Fault, registry::Registry};
use noderoll_sim::registry::ModelRegistry;
use serde_json::{Value, json};
use std::sync::Arc;

pub const ENDPOINT_VARIABLE: &str = "AWS_ENDPOINT_URL_CLOUDFORMATION";

/// The API reference does not say how ListTypeVersions answers for a type that is not there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AbsentType {
    ListsNothing,
    IsRefused,
}

struct Server {
    model: Arc<ModelRegistry>,
    absent: AbsentType,
    pages: Pages,
}

/// Serves `model` on loopback until the runtime ends, and gives its URL.
pub async fn start(model: Arc<ModelRegistry>, absent: AbsentType) -> anyhow::Result<String> {
    let server = Arc::new(Server { model, absent, pages: Pages::default() });
    serve(Router::new().route("/", post(answer)).with_state(server)).await
}

async fn answer(State(server): State<Arc<Server>>, body: String) -> Response {
    let form = Form::parse(&body);
    let result = call(&server, &form).await.map_err(|error| match error.fault {
        Fault::NotFound => Refusal::new(404, "TypeNotFoundException", &error.message),
        Fault::Rejected => Refusal::new(400, "CFNRegistryException", &error.message),
        _ => error.into(),
    });
    reply(&form, "http://cloudformation.amazonaws.com/doc/2010-05-15/", result)
}

async fn call(server: &Server, form: &Form) -> Call<Value> {
    let model = &server.model;
    if form.action() == "DescribeTypeRegistration" {
        return registration(model, form.required("RegistrationToken")?).await;
    }
    let kind =
        TypeKind::from_word(form.required("Type")?).ok_or_else(|| invalid("Unknown Type"))?;
    let of = TypeId { kind, name: form.required("TypeName")?.to_owned() };
    match (form.action(), form.get("VersionId")) {
        ("RegisterType", None) => return register(model, of, form).await,
        ("ListTypeVersions", None) => return versions(server, &of, form).await,
        ("DescribeType", None) => {
            let absent = || CallError::new("", Fault::NotFound, "The type cannot be found.");
            let default = model.default_version(&of).ok_or_else(absent)?;
            return Ok(json!({ "DefaultVersionId": default, "DeprecatedStatus": "LIVE" }));
        }
        ("SetTypeDefaultVersion", Some(id)) => model.set_default(&of, id).await?,
        ("DeregisterType", Some(id)) => model.deregister_version(&of, id).await?,
        ("DeregisterType", None) => model.deregister_type(&of).await?,
        (other, _) => return Err(invalid(format!("The model cannot answer this {other}"))),
    }
    Ok(json!({}))
}

async fn register(model: &ModelRegistry, of: TypeId, form: &Form) -> Call<Value> {
    let logging = form.get("LoggingConfig.LogRoleArn").zip(form.get("LoggingConfig.LogGroupName"));
    let submission = Submission {
        of,
        package: form.required("SchemaHandlerPackage")?.to_owned(),
        execution_role: form.get("ExecutionRoleArn").map(str::to_owned),
        logging: logging.map(|(role, group)| Logging { role: role.into(), group: group.into() }),
    };
    let token = form.required("ClientRequestToken")?;
    if token.len() > 128 || !token.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(invalid("ClientRequestToken is not valid"));
    }
    Ok(json!({ "RegistrationToken": model.register(&submission, token).await? }))
}

async fn registration(model: &ModelRegistry, token: &str) -> Call<Value> {
    let (status, description) = match model.registration(token).await? {
        Registration::InProgress => ("IN_PROGRESS", "Deployment is in DEPLOY_STAGE".to_owned()),
        Registration::Complete { .. } => ("COMPLETE", "Deployment is complete".to_owned()),
        Registration::Failed { reason } => ("FAILED", reason),
    };
    let arn = model.version_arn(token);
    Ok(json!({ "ProgressStatus": status, "Description": description, "TypeVersionArn": arn }))
}

async fn versions(server: &Server, of: &TypeId, form: &Form) -> Call<Value> {
    form.limit("MaxResults", 100)?;
    let listing = async {
        let live = server.model.versions(of).await?;
        if live.is_empty() && server.absent == AbsentType::IsRefused {
            return Err(invalid("No such type"));
        }
        let summaries = live.into_iter().map(|version| {
            json!({
                "TypeName": of.name,
                "VersionId": version.id,
                "Arn": version.arn,
                "IsDefaultVersion": version.is_default,
            })
        });
        Ok(summaries.collect())
    };
    let page = server.pages.page(form.get("NextToken"), listing).await?;
    Ok(json!({ "TypeVersionSummaries": page.items, "NextToken": page.next }))
}
