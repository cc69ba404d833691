//! SSM's public parameters for EKS AMIs.

use super::{Server, query::REQUEST_ID};
use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use noderoll_core::Minor;
use noderoll_ports::Fault;
use serde_json::{Value, json};

pub async fn answer(server: &Server, body: &str) -> Response {
    let request: Value = serde_json::from_str(body).unwrap_or_default();
    let name = request["Name"].as_str().unwrap_or_default();
    let release = match image_named(name) {
        Some((ami_type, version)) => server.cloud.eks.latest_release(&ami_type, version).await,
        None => Ok(None),
    };
    let (status, body) = match release {
        Ok(Some(release)) => {
            let value = match name.contains("Windows") {
                true => json!({ "image_id": "ami-1", "release_version": release }).to_string(),
                false => release,
            };
            let parameter = json!({ "Name": name, "Type": "String", "Value": value, "Version": 1 });
            (StatusCode::OK, json!({ "Parameter": parameter }))
        }
        Ok(None) => (StatusCode::BAD_REQUEST, json!({ "__type": "ParameterNotFound" })),
        Err(error) => {
            let (status, code) = match error.fault {
                Fault::Throttled => (StatusCode::BAD_REQUEST, "ThrottlingException"),
                Fault::Unavailable => (StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError"),
                Fault::Denied => (StatusCode::BAD_REQUEST, "AccessDeniedException"),
                Fault::NotFound => (StatusCode::BAD_REQUEST, "ParameterNotFound"),
                _ => (StatusCode::BAD_REQUEST, "ValidationException"),
            };
            (status, json!({ "__type": code, "message": super::words(&error) }))
        }
    };
    let headers =
        [("content-type", "application/x-amz-json-1.1"), ("x-amzn-requestid", REQUEST_ID)];
    (status, headers, body.to_string()).into_response()
}

/// The AMI type and Kubernetes version that a parameter describes.
fn image_named(name: &str) -> Option<(String, Minor)> {
    let architecture = |name: &str| if name == "arm64" { "ARM_64" } else { "x86_64" };
    let path: Vec<&str> = name.strip_prefix("/aws/service/")?.split('/').collect();
    let (ami_type, version) = match path[..] {
        ["eks", "optimized-ami", version, ref image @ .., "recommended", "release_version"] => {
            let ami_type = match image {
                ["amazon-linux-2"] => "AL2_x86_64".to_owned(),
                ["amazon-linux-2-gpu"] => "AL2_x86_64_GPU".to_owned(),
                ["amazon-linux-2-arm64"] => "AL2_ARM_64".to_owned(),
                ["amazon-linux-2023", machine, variant] => {
                    format!("AL2023_{}_{}", architecture(machine), variant.to_uppercase())
                }
                _ => return None,
            };
            (ami_type, version)
        }
        ["bottlerocket", variant, machine, "latest", "image_version"] => {
            let mut words = variant.strip_prefix("aws-k8s-")?.split('-');
            let version = words.next()?;
            let flavour: String = words.flat_map(|word| ["_", word]).collect();
            (format!("BOTTLEROCKET_{}{}", architecture(machine), flavour.to_uppercase()), version)
        }
        ["ami-windows-latest", image] => match image.split('-').collect::<Vec<_>>()[..] {
            ["Windows_Server", year, "English", edition, "EKS_Optimized", version] => {
                (format!("WINDOWS_{}_{year}_x86_64", edition.to_uppercase()), version)
            }
            _ => return None,
        },
        _ => return None,
    };
    Some((ami_type, version.parse().ok()?))
}
