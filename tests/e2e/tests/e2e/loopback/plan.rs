//! `noderoll plan` on the example snapshots.

use anyhow::Result;
use noderoll_bed::{
    cli::{self, with_code},
    process::repository,
};
use noderoll_core::code::Code;
use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
};

pub const MANAGED: &str = "plan --nodegroup general --template-version 4";

pub fn example(name: &str) -> PathBuf {
    repository().join("examples/snapshots").join(name)
}

/// The exit status and the JSON document.
pub async fn offline(words: &str, folder: &Path) -> Result<(i32, Value)> {
    let mut call = cli::noderoll(&format!("{words} --output json --snapshot"))?;
    call.arg(folder);
    let ran = cli::run(call).await?;
    Ok((ran.code, ran.json()))
}

#[tokio::test]
async fn the_examples_give_their_verdicts() -> Result<()> {
    let managed = example("managed");
    let (status, plan) = offline(MANAGED, &managed).await?;
    assert_eq!((status, &plan["verdict"]), (1, &json!("refused")), "{plan:#}");
    assert_eq!(
        plan["findings"][0]["objects"],
        json!(["PodDisruptionBudget/store/billing", "Pod/store/billing-5f6b-x"])
    );
    for way_out in ["--move-single-replicas", "--waive budget-never-allows", "--preflight warn"] {
        let (status, plan) = offline(&format!("{MANAGED} {way_out}"), &managed).await?;
        assert_eq!((status, &plan["verdict"]), (0, &json!("ready")), "{way_out}: {plan:#}");
    }
    let (_, plan) = offline("plan --nodegroup general --template-version 3", &managed).await?;
    assert_eq!(plan["verdict"], "nothing-to-do");
    let (status, plan) = offline("plan --asg general", &example("self-managed")).await?;
    assert_eq!((status, &plan["verdict"]), (0, &json!("ready")), "{plan:#}");
    assert_eq!(plan["replace"], json!(["i-0a11ce0000000a001", "i-0a11ce0000000b002"]));
    Ok(())
}

#[tokio::test]
async fn absent_input_neither_passes_nor_blocks() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::copy(example("managed").join("nodegroup.json"), folder.path().join("anything"))?;
    let (status, plan) = offline(MANAGED, folder.path()).await?;
    assert_eq!((status, &plan["verdict"]), (0, &json!("ready")), "{plan:#}");
    let skipped = with_code(&plan, "not-run");
    assert!(skipped.iter().any(|it| it["message"].to_string().contains("Kubernetes checks")));
    Ok(())
}

#[tokio::test]
async fn a_wrong_call_names_its_cause_and_exits_with_2() -> Result<()> {
    for (words, cause) in [
        ("plan --nodegroup other", "no node group other"),
        ("plan --cluster shop --nodegroup general", "of cluster store"),
        ("plan --nodegroup general --set MaxSurj=1", "Did you mean MaxSurge?"),
    ] {
        let (status, printed) = offline(words, &example("managed")).await?;
        assert!(status == 2 && printed["error"].to_string().contains(cause), "{words}: {printed}");
    }
    Ok(())
}

#[test]
fn every_code_is_in_the_manual() -> Result<()> {
    let pages =
        fs::read_dir(repository().join("docs"))?.map(|entry| fs::read_to_string(entry?.path()));
    let manual: String = pages.flatten().collect();
    let missing = Code::ALL.iter().filter(|code| !manual.contains(&format!("`{code}`")));
    assert_eq!(missing.collect::<Vec<_>>(), [] as [&Code; 0]);
    Ok(())
}
