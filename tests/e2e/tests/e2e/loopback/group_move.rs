//! `plan` and `rehearse` with `--move-to`, on an example snapshot with one more, empty, group.

use super::plan::{example, offline};
use anyhow::Result;
use noderoll_harness::cli::with_code;
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

const MOVE: &str = "--nodegroup general --move-to next";

/// The destination is only described, as by `aws eks describe-nodegroup`.
fn snapshot(change: impl FnOnce(&mut Value)) -> Result<TempDir> {
    let folder = TempDir::new()?;
    for file in fs::read_dir(example("managed"))? {
        let file = file?;
        fs::copy(file.path(), folder.path().join(file.file_name()))?;
    }
    let mut next = json!({
        "nodegroupName": "next", "clusterName": "store", "status": "ACTIVE", "version": "1.33",
        "releaseVersion": "1.49.0-713f44ce", "amiType": "BOTTLEROCKET_x86_64",
        "nodeRole": "arn:aws:iam::111122223333:role/general", "instanceTypes": ["m7i.xlarge"],
        "subnets": ["subnet-0aa1", "subnet-0bb2"],
        "scalingConfig": {"minSize": 0, "maxSize": 4, "desiredSize": 0},
        "resources": {"autoScalingGroups": [{"name": "eks-next-77aa"}]},
    });
    change(&mut next);
    fs::write(folder.path().join("next.json"), json!({"nodegroup": next}).to_string())?;
    Ok(folder)
}

#[tokio::test]
async fn an_empty_destination_is_judged_by_its_description_and_rehearsed() -> Result<()> {
    let folder = snapshot(|_| ())?;
    let (status, plan) = offline(&format!("plan {MOVE}"), folder.path()).await?;
    assert_eq!((status, &plan["verdict"]), (0, &json!("ready")), "{plan:#}");
    for code in ["destination-empty", "os-changes"] {
        assert_ne!(with_code(&plan, code), [] as [&Value; 0], "{plan:#}");
    }
    let (status, rehearsed) = offline(&format!("rehearse {MOVE}"), folder.path()).await?;
    assert_eq!((status, &rehearsed["code"]), (0, &json!("moved")), "{rehearsed:#}");
    Ok(())
}

#[tokio::test]
async fn a_taint_in_the_description_refuses_the_move() -> Result<()> {
    let taints = json!([{"key": "team", "value": "ml", "effect": "NO_SCHEDULE"}]);
    let folder = snapshot(|next| next["taints"] = taints)?;
    let (status, plan) = offline(&format!("plan {MOVE}"), folder.path()).await?;
    let pinned = with_code(&plan, "pod-pinned");
    assert!(
        status == 1 && pinned.iter().any(|it| it["message"].to_string().contains("team")),
        "{plan:#}"
    );
    Ok(())
}
