//! EC2, whose XML differs from the other query services'.

use super::{
    ACCOUNT, Server, invalid,
    query::{Form, REQUEST_ID, document},
};
use axum::response::Response;
use noderoll_core::fleet::Instance;
use noderoll_ports::{Call, CallError, Fault};
use serde_json::{Value, json};

pub const VERSION: &str = "2016-11-15";

pub async fn answer(server: &Server, form: &Form) -> Response {
    match call(server, form).await {
        Ok(mut body) => {
            body["requestId"] = REQUEST_ID.into();
            let namespace = Some("http://ec2.amazonaws.com/doc/2016-11-15/");
            document(200, &format!("{}Response", form.action()), namespace, &body, "item")
        }
        Err(error) => refusal(form, &error),
    }
}

fn refusal(form: &Form, error: &CallError) -> Response {
    let (status, code) = match error.fault {
        Fault::Throttled => (503, "RequestLimitExceeded"),
        Fault::Unavailable => (500, "InternalError"),
        Fault::Denied => (403, "UnauthorizedOperation"),
        Fault::NotFound if form.get("LaunchTemplateName").is_some() => {
            (400, "InvalidLaunchTemplateName.NotFoundException")
        }
        Fault::NotFound if form.get("LaunchTemplateId").is_some() => {
            (400, "InvalidLaunchTemplateId.NotFound")
        }
        Fault::NotFound if form.action() == "DescribeSubnets" => (400, "InvalidSubnetID.NotFound"),
        Fault::NotFound => (400, "InvalidInstanceID.NotFound"),
        _ => (400, "InvalidParameterValue"),
    };
    let errors = json!([{ "Code": code, "Message": super::words(error) }]);
    let body = json!({ "Errors": errors, "RequestID": REQUEST_ID });
    document(status, "Response", None, &body, "Error")
}

async fn call(server: &Server, form: &Form) -> Call<Value> {
    let compute = &server.cloud.compute;
    let token = form.get("NextToken");
    match form.action() {
        "DescribeLaunchTemplateVersions" => template_version(server, form).await,
        "DescribeInstances" => {
            let named = form.list("InstanceId");
            let ids = if named.is_empty() { filter(form, "instance-id")? } else { named.clone() };
            let listing = async {
                let found = compute.instances(&ids).await?;
                let unknown = named.iter().filter(|id| !found.iter().any(|it| it.id == **id));
                let unknown = unknown.map(String::as_str).collect::<Vec<_>>().join(", ");
                if !unknown.is_empty() {
                    let message = format!("The instance IDs '{unknown}' do not exist");
                    return Err(CallError::new("ec2:DescribeInstances", Fault::NotFound, message));
                }
                Ok(found.iter().map(instance).collect())
            };
            let page = server.pages.page(token, listing).await?;
            let reservations = page.items.chunks(2).map(|instances| {
                json!({ "reservationId": "r-1", "ownerId": ACCOUNT, "instancesSet": instances })
            });
            Ok(json!({ "reservationSet": reservations.collect::<Value>(), "nextToken": page.next }))
        }
        "DescribeSubnets" => {
            let ids = filter(form, "subnet-id")?;
            let listing = async {
                let subnets = compute.subnets(&ids).await?.into_iter().map(|subnet| {
                    json!({
                        "subnetId": subnet.id,
                        "availabilityZone": subnet.zone,
                        "availableIpAddressCount": subnet.free_addresses,
                    })
                });
                Ok(subnets.collect())
            };
            let page = server.pages.page(token, listing).await?;
            Ok(json!({ "subnetSet": page.items, "nextToken": page.next }))
        }
        "TerminateInstances" => {
            let id = form.required("InstanceId.1")?;
            compute.terminate_instance(id).await?;
            let state = json!({ "code": 32, "name": "shutting-down" });
            Ok(json!({ "instancesSet": [{ "instanceId": id, "currentState": state }] }))
        }
        other => Err(invalid(format!("The model has no {other}"))),
    }
}

fn filter(form: &Form, name: &str) -> Call<Vec<String>> {
    let values = form.list("Filter.1.Value");
    if form.get("Filter.1.Name") != Some(name) || !(1..=200).contains(&values.len()) {
        return Err(invalid(format!("The model takes one {name} filter with 1 to 200 values")));
    }
    Ok(values)
}

async fn template_version(server: &Server, form: &Form) -> Call<Value> {
    let template = match (form.get("LaunchTemplateId"), form.get("LaunchTemplateName")) {
        (Some(template), None) | (None, Some(template)) => template,
        _ => return Err(invalid("Specify either the launch template's id or its name")),
    };
    let version = form.required("LaunchTemplateVersion.1")?.parse().map_err(invalid)?;
    let found = server.cloud.compute.template_version(template, version).await?;
    let image = match found.image_from_ssm && form.get("ResolveAlias") != Some("true") {
        true => Some("resolve:ssm:/images/node".to_owned()),
        false => found.image,
    };
    Ok(json!({ "launchTemplateVersionSet": [{
        "launchTemplateId": found.id,
        "launchTemplateName": found.name,
        "versionNumber": found.number,
        "defaultVersion": found.is_default,
        "launchTemplateData": { "imageId": image, "instanceType": found.instance_type },
    }]}))
}

fn instance(instance: &Instance) -> Value {
    let tags = instance.tags.iter().map(|(key, value)| json!({ "key": key, "value": value }));
    json!({
        "instanceId": instance.id,
        "imageId": instance.image,
        "instanceState": { "name": instance.state },
        "launchTime": instance.launched,
        "platform": instance.windows.then_some("windows"),
        "privateDnsName": instance.private_dns_name.as_deref().unwrap_or_default(),
        "iamInstanceProfile": instance.instance_profile.as_ref().map(|arn| json!({ "arn": arn })),
        "tagSet": (!instance.tags.is_empty()).then(|| tags.collect::<Value>()),
    })
}
