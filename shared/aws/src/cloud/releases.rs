//! The newest EKS AMI releases, from SSM's public parameters.

use super::{endpoint::Service, signed::SignedClient};
use noderoll_core::Minor;
use noderoll_ports::{Call, OrAbsent};
use serde_json::{Value, json};

pub const SSM: Service = Service { id: "SSM", host: "ssm", iam_prefix: "ssm" };

pub async fn latest(ssm: &SignedClient, ami_type: &str, version: Minor) -> Call<Option<String>> {
    let Some(name) = parameter_name(ami_type, version) else { return Ok(None) };
    let reply = ssm.json::<Value>((SSM, "AmazonSSM"), "GetParameter", json!({ "Name": name }));
    let Some(reply) = reply.await.or_absent()? else { return Ok(None) };
    let value = super::present(reply["Parameter"]["Value"].as_str(), "ssm:GetParameter", "value")?;
    if !ami_type.starts_with("WINDOWS") {
        return Ok(Some(value.to_owned()));
    }
    // Windows has the release only inside the document that describes its AMI.
    let document: Value = serde_json::from_str(value).unwrap_or_default();
    Ok(document["release_version"].as_str().map(str::to_owned))
}

fn parameter_name(ami_type: &str, version: Minor) -> Option<String> {
    let spelled = ami_type.to_ascii_lowercase().replace("arm_64", "arm64");
    let architecture = ["x86_64", "arm64"].into_iter().find(|name| spelled.contains(name))?;
    let (family, variant) = spelled.split_once(&format!("_{architecture}"))?;
    let variant = variant.replace('_', "-");
    let amazon_linux = |image: String| {
        format!("/aws/service/eks/optimized-ami/{version}/{image}/recommended/release_version")
    };
    Some(match family.split('_').collect::<Vec<_>>()[..] {
        ["al2"] if architecture == "arm64" => amazon_linux("amazon-linux-2-arm64".to_owned()),
        ["al2"] => amazon_linux(format!("amazon-linux-2{variant}")),
        ["al2023"] => {
            amazon_linux(format!("amazon-linux-2023/{architecture}/{}", variant.strip_prefix('-')?))
        }
        ["bottlerocket"] => format!(
            "/aws/service/bottlerocket/aws-k8s-{version}{variant}/{architecture}/latest/image_version"
        ),
        ["windows", edition @ ("core" | "full"), year] => {
            let edition = if edition == "core" { "Core" } else { "Full" };
            let image = format!("Windows_Server-{year}-English-{edition}-EKS_Optimized-{version}");
            format!("/aws/service/ami-windows-latest/{image}")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_family_has_its_own_parameter() {
        for (ami_type, name) in [
            ("AL2_x86_64", "eks/optimized-ami/1.32/amazon-linux-2/recommended/release_version"),
            ("AL2_x86_64_GPU", "1.32/amazon-linux-2-gpu/recommended/release_version"),
            ("AL2_ARM_64", "1.32/amazon-linux-2-arm64/recommended/release_version"),
            ("AL2023_ARM_64_NVIDIA", "amazon-linux-2023/arm64/nvidia/recommended/release_version"),
            ("BOTTLEROCKET_x86_64", "bottlerocket/aws-k8s-1.32/x86_64/latest/image_version"),
            ("BOTTLEROCKET_ARM_64_NVIDIA_FIPS", "k8s-1.32-nvidia-fips/arm64/latest/image_version"),
            ("WINDOWS_CORE_2022_x86_64", "Windows_Server-2022-English-Core-EKS_Optimized-1.32"),
            ("WINDOWS_FULL_2019_x86_64", "Windows_Server-2019-English-Full-EKS_Optimized-1.32"),
        ] {
            let found = parameter_name(ami_type, Minor(32)).unwrap();
            assert!(found.starts_with("/aws/service/") && found.ends_with(name), "{found}");
        }
    }

    #[test]
    fn every_ami_type_but_custom_has_a_parameter() {
        for ami_type in aws_sdk_eks::types::AmiTypes::values() {
            let found = parameter_name(ami_type, Minor(34));
            assert_eq!(found.is_some(), *ami_type != "CUSTOM", "{ami_type}");
        }
    }
}
