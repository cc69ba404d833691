//! An AWS request as IAM sees it, read from the request itself and not from what the adapter calls it.

use axum::http::{HeaderMap, Method, Uri};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// In place of whichever account an emulator uses.
pub const ACCOUNT: &str = "111122223333";
/// The group of an instance that a request names alone.
pub const SOME_GROUP: &str = "workers";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IamRequest {
    pub resource: String,
    /// The condition keys that come from the request.
    pub context: BTreeMap<String, String>,
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// With its action. The forms of the ARNs are those of AWS's Service Authorization Reference.
pub(crate) fn read_request(
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> Option<(String, IamRequest)> {
    let scope: Vec<&str> = header(headers, "authorization")?.split('/').collect();
    let (region, service) = (*scope.get(2)?, *scope.get(3)?);
    let form: BTreeMap<_, _> = url::form_urlencoded::parse(body).collect();
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let field = |name: &str| json[name].as_str().or(form.get(name).map(|value| &**value));
    let by_target = header(headers, "x-amz-target").and_then(|target| target.rsplit('.').next());
    let operation = by_target.or(field("Action")).unwrap_or_else(|| eks_operation(method, uri));
    let service = if service == "monitoring" { "cloudwatch" } else { service };

    let own = |name: String| Some(format!("arn:aws:{service}:{region}:{ACCOUNT}:{name}"));
    let named = |arn: &str| own(arn.splitn(6, ':').last()?.to_owned());
    let mut context = BTreeMap::from([("aws:RequestedRegion".to_owned(), region.to_owned())]);
    let resource = match (service, operation) {
        ("autoscaling" | "ec2" | "elasticloadbalancing", _)
            if operation.starts_with("Describe") =>
        {
            None
        }
        ("autoscaling", _) => {
            let group = field("AutoScalingGroupName").unwrap_or(SOME_GROUP);
            own(format!("autoScalingGroup:id:autoScalingGroupName/{group}"))
        }
        ("cloudformation", "DescribeStacks" | "DescribeStackResources") => field("StackName")
            .and_then(|name| match name.starts_with("arn:") {
                true => named(name),
                false => own(format!("stack/{name}/id")),
            }),
        ("dynamodb", _) => own(format!("table/{}", field("TableName")?)),
        ("ec2", _) => own(format!("instance/{}", field("InstanceId.1")?)),
        ("eks", _) => eks_resource(uri).and_then(own),
        ("elasticloadbalancing", _) => named(field("TargetGroupArn")?),
        ("events", "PutEvents") => {
            let entry = &json["Entries"][0];
            context.insert("events:source".to_owned(), entry["Source"].as_str()?.to_owned());
            own(format!("event-bus/{}", entry["EventBusName"].as_str().unwrap_or("default")))
        }
        ("events", _) => own(format!("rule/{}", field("Name")?)),
        ("iam", _) => Some(format!(
            "arn:aws:iam::{ACCOUNT}:instance-profile/{}",
            field("InstanceProfileName")?
        )),
        ("secretsmanager", _) => named(field("SecretId")?),
        ("sqs", _) => own(field("QueueName").or(field("QueueUrl"))?.rsplit('/').next()?.to_owned()),
        ("ssm", _) => Some(format!("arn:aws:ssm:{region}::parameter{}", field("Name")?)),
        _ => None,
    };
    let resource = resource.unwrap_or("*".to_owned());
    Some((format!("{service}:{operation}"), IamRequest { resource, context }))
}

fn eks_resource(uri: &Uri) -> Option<String> {
    let decoded = |text: &str| {
        url::form_urlencoded::parse(text.as_bytes()).next().map(|it| it.0.into_owned())
    };
    let query: BTreeMap<_, _> =
        url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let entry = |cluster: &str| format!("access-entry/{cluster}/role/{ACCOUNT}/name/id");
    Some(match uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        ["tags", arn] => entry(decoded(arn)?.split('/').nth(1)?),
        ["clusters", cluster, "access-entries", _, ..] => entry(cluster),
        ["clusters", cluster, "addons", addon, ..] => format!("addon/{cluster}/{addon}/id"),
        ["clusters", cluster, "node-groups", group, ..] => {
            format!("nodegroup/{cluster}/{group}/id")
        }
        ["clusters", cluster, ..] => match (query.get("nodegroupName"), query.get("addonName")) {
            (Some(group), _) => format!("nodegroup/{cluster}/{group}/id"),
            (_, Some(addon)) => format!("addon/{cluster}/{addon}/id"),
            _ => format!("cluster/{cluster}"),
        },
        _ => return None,
    })
}

fn eks_operation<'a>(method: &Method, uri: &'a Uri) -> &'a str {
    let path: Vec<&str> = uri.path().split('/').skip(1).collect();
    let under_cluster = path.get(2..).filter(|_| path[0] == "clusters");
    match (method.as_str(), under_cluster) {
        ("POST", None) if path[0] == "tags" => "TagResource",
        ("DELETE", None) if path[0] == "tags" => "UntagResource",
        ("GET", None) if path[0] == "clusters" => "ListClusters",
        ("GET", None) if path == ["cluster-versions"] => "DescribeClusterVersions",
        ("GET", None) if path == ["addons", "supported-versions"] => "DescribeAddonVersions",
        ("GET", Some(["addons"])) => "ListAddons",
        ("GET", Some(["addons", _])) => "DescribeAddon",
        ("GET", Some(["node-groups"])) => "ListNodegroups",
        ("GET", Some([])) => "DescribeCluster",
        ("POST", Some(["insights"])) => "ListInsights",
        ("POST", Some(["addons", _, "update"])) => "UpdateAddon",
        ("POST", Some(["updates"])) => "UpdateClusterVersion",
        ("GET", Some(["updates"])) => "ListUpdates",
        ("GET", Some(["updates", _])) => "DescribeUpdate",
        ("GET", Some(["node-groups", _])) => "DescribeNodegroup",
        ("POST", Some(["node-groups", _, "update-version"])) => "UpdateNodegroupVersion",
        ("POST", Some(["node-groups", _, "update-config"])) => "UpdateNodegroupConfig",
        ("GET", Some(["access-entries"])) => "ListAccessEntries",
        ("POST", Some(["access-entries"])) => "CreateAccessEntry",
        ("GET", Some(["access-entries", _])) => "DescribeAccessEntry",
        ("POST", Some(["access-entries", _])) => "UpdateAccessEntry",
        ("DELETE", Some(["access-entries", _])) => "DeleteAccessEntry",
        ("GET", Some(["access-entries", _, "access-policies"])) => "ListAssociatedAccessPolicies",
        ("POST", Some(["access-entries", _, "access-policies"])) => "AssociateAccessPolicy",
        ("DELETE", Some(["access-entries", _, "access-policies", _])) => "DisassociateAccessPolicy",
        // No policy grants this, so an unknown route fails the comparison.
        _ => uri.path(),
    }
}
