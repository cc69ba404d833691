//! `noderoll plan` on the example snapshots.

use anyhow::Result;
use noderoll_core::Code;
use noderoll_harness::{
    cli::{self, with_code},
    process::repository,
};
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
async fn a_refusal_prints_the_waiver_that_lifts_it() -> Result<()> {
    let (managed, unmoved) =
        (example("managed"), format!("{MANAGED} --move-single-replicas=false"));
    let (status, plan) = offline(&unmoved, &managed).await?;
    assert_eq!((status, &plan["verdict"]), (1, &json!("refused")), "{plan:#}");
    assert_eq!(
        plan["findings"][0]["objects"],
        json!(["PodDisruptionBudget/store/billing", "Pod/store/billing-5f6b-x"])
    );
    let waiver =
        format!("--waive {}", plan["findings"][0]["waivers"][0].as_str().unwrap_or_default());
    let mut text = cli::noderoll(&format!("{unmoved} --snapshot"))?;
    text.arg(&managed);
    assert!(cli::run(text).await?.out.contains(&waiver));
    for (way_out, expected) in [
        (&*waiver, 0),
        (&waiver.replace("billing", "other"), 1),
        ("--waive budget-never-allows", 0),
        ("--preflight warn", 0),
    ] {
        assert_eq!(
            offline(&format!("{unmoved} {way_out}"), &managed).await?.0,
            expected,
            "{way_out}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn every_example_is_ready_with_no_flags() -> Result<()> {
    let managed = example("managed");
    let (status, plan) = offline(MANAGED, &managed).await?;
    assert_eq!((status, &plan["verdict"]), (0, &json!("ready")), "{plan:#}");
    let (status, plan) = offline(&format!("{MANAGED} --asg apps"), &example("eks-addons")).await?;
    assert_eq!((status, &plan["verdict"]), (0, &json!("ready")), "{plan:#}");
    assert_eq!(with_code(&plan, "not-run"), [] as [&Value; 0]);
    let rehearsal = "rehearse --nodegroup general --asg apps --template-version 4";
    let (status, rehearsed) = offline(rehearsal, &example("eks-addons")).await?;
    assert_eq!((status, &rehearsed["code"]), (0, &json!("replaced")), "{rehearsed:#}");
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
