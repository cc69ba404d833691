//! `noderoll access plan`.

use super::{FOREIGN, mapping, role, succeeded};
use anyhow::Result;
use noderoll_harness::{
    access::AccessHarness,
    process::{binary, command},
};
use serde_json::{Value, json};
use std::{fs, path::Path};

/// The exit status and the document.
async fn plan(mappings: &[u8], options: &[&str], endpoint: Option<&str>) -> Result<(i32, Value)> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, mappings)?;
    let mut call = command(binary("noderoll")?);
    call.args(["access", "plan", "--output", "json"]).arg(file.path()).args(options);
    call.envs(endpoint.map(|url| ("AWS_ENDPOINT_URL", url)));
    let output = tokio::process::Command::from(call).output().await?;
    Ok((output.status.code().unwrap_or(-1), serde_json::from_slice(&output.stdout)?))
}

fn in_shop(mut properties: Value) -> Vec<u8> {
    properties["ClusterName"] = "shop".into();
    properties.to_string().into_bytes()
}

fn save(folder: &Path, map_roles: &str) -> Result<()> {
    let metadata = json!({"namespace": "kube-system", "name": "aws-auth"});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"mapRoles": map_roles}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "ip-1"}, "spec": {"providerID": "aws:///a/i-1"}});
    Ok(fs::write(
        folder.join("objects.json"),
        json!({"kind": "List", "items": [map, node]}).to_string(),
    )?)
}

#[tokio::test]
async fn a_live_plan_shows_what_the_function_then_writes() -> Result<()> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    harness.set_aws_auth(json!({"mapRoles": FOREIGN})).await?;
    let mut resource = harness.resource("a", &[]).await?;
    succeeded(resource.deploy(mapping("old", &["dev"])).await?);
    let id = resource.physical_id.as_str().unwrap_or_default().to_owned();

    let (before, file) = (harness.aws_auth().await?, in_shop(mapping("new", &["dev"])));
    let (status, planned) = plan(&file, &["--resource", &id], Some(&harness.url)).await?;
    assert_eq!((status, &planned["verdict"]), (0, &json!("ready")), "{planned}");
    assert_eq!(planned["changes"].as_array().map(Vec::len), Some(2));
    assert_eq!(harness.aws_auth().await?, before);

    succeeded(resource.deploy(mapping("new", &["dev"])).await?);
    assert_eq!(harness.aws_auth().await?["data"], planned["data"]);
    assert_eq!(
        plan(&file, &["--resource", &id], Some(&harness.url)).await?.1["verdict"],
        "nothing-to-do"
    );
    Ok(())
}

#[tokio::test]
async fn a_snapshot_plan_reads_files_as_people_save_them() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let options = ["--snapshot", folder.path().to_str().unwrap_or_default()];
    save(folder.path(), FOREIGN)?;
    let clean = format!(
        "ClusterName: shop\nAccounts: [012345670123]\nRoleMappings:\n- arn: {}\n  groups: dev\n",
        role("dev")
    );
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = json!({
        "mapAccounts": "- \"012345670123\"\n",
        "mapRoles": format!("{FOREIGN}- rolearn: {}\n  groups:\n    - dev\n", role("dev")),
    });
    for file in [
        clean.clone().into_bytes(),
        format!("\u{feff}{clean}").replace('\n', "\r\n").into_bytes(),
        utf16,
    ] {
        let (status, planned) = plan(&file, &options, None).await?;
        assert_eq!((status, &planned["data"]), (0, &expected), "{planned}");
    }

    let renamed = in_shop(json!({"RoleMappings": [{"arn": role("nodes"), "username": "other"}]}));
    let (status, planned) = plan(&renamed, &options, None).await?;
    assert_eq!((status, &planned["findings"][0]["code"]), (1, &json!("role-in-use")));
    assert_eq!(planned["data"]["mapRoles"], FOREIGN);
    assert_eq!(plan(b"RoleMapping: []", &options, None).await?.0, 2);

    save(folder.path(), "- rolearn: [\n")?;
    let (status, planned) = plan(clean.as_bytes(), &options, None).await?;
    assert_eq!((status, &planned["verdict"]), (1, &json!("refused")));
    Ok(())
}
