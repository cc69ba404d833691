//! The real command, where it needs no server.

use noderoll_harness::{
    cli::{self, Ran},
    process::serve,
};
use serde_json::json;

async fn run(words: &str) -> Ran {
    let ran = cli::run(cli::noderoll(words).unwrap()).await.unwrap();
    assert!(!ran.out.contains('\x1b') && !ran.err.contains('\x1b'), "{ran:?}");
    ran
}

#[tokio::test]
async fn the_demo_shows_a_failure_that_names_its_budget_and_ends_with_the_whole_cluster() {
    let ran = run("demo --output json").await;
    let (summary, signals) = (ran.json(), ran.json()["signals"].as_array().unwrap().clone());
    assert_eq!(
        signals.iter().map(|signal| &signal["status"]).collect::<Vec<_>>(),
        ["SUCCESS", "SUCCESS", "FAILURE"]
    );
    assert_eq!(summary["stacks"][3], "UPDATE_COMPLETE");
    assert!(signals[2]["reason"].as_str().unwrap().contains("PodDisruptionBudget/default/ledger"));
    assert!(signals.iter().all(|signal| signal["lag_seconds"].as_f64().unwrap() > 0.0));
    assert_eq!((ran.code, &summary["status_invocations_per_idle_day"]), (0, &json!(1)));
    for words in
        ["2/3 nodes, replacing", "ControlPlane/demo 1.33, updating", "The cluster runs 1.34"]
    {
        assert!(ran.err.contains(words), "{}", ran.err);
    }
}

#[tokio::test]
async fn every_subcommand_has_an_example_and_a_completion() {
    let completions = run("completions fish").await.out;
    for name in [
        "demo",
        "init",
        "inventory",
        "plan",
        "rehearse",
        "run",
        "snapshot",
        "drain",
        "access plan",
        "start",
        "status",
        "watch",
        "pause",
        "resume",
        "abort",
        "history",
    ] {
        assert!(
            run(&format!("{name} --help")).await.out.contains(&format!("  noderoll {name}")),
            "{name}"
        );
        assert!(
            completions.contains(&format!("-a \"{}\"", name.split(' ').next().unwrap())),
            "{name}"
        );
    }
    assert_eq!(run("start").await.code, 2);
}

#[tokio::test]
async fn a_named_profile_wins_over_the_environment_and_must_exist() {
    let (signed, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let record = move |headers: axum::http::HeaderMap| {
        signed.send(headers["authorization"].to_str().unwrap().to_owned()).unwrap();
        async { axum::http::StatusCode::FORBIDDEN }
    };
    let url = serve(axum::Router::new().fallback(record)).await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        "[prod]\r\naws_access_key_id = PRODKEY\r\naws_secret_access_key = fake\r\n",
    )
    .unwrap();
    let with = async |words: &str| {
        let mut call = cli::noderoll(words).unwrap();
        call.env("AWS_ENDPOINT_URL", &url).env("AWS_SHARED_CREDENTIALS_FILE", file.path());
        cli::run(call).await.unwrap()
    };

    with("status --stack noderoll --profile prod").await;
    assert!(!seen.is_empty());
    while let Ok(signature) = seen.try_recv() {
        assert!(signature.contains("Credential=PRODKEY/"), "{signature}");
    }
    for (words, cause) in [
        ("status --stack noderoll --profile nope", "no AWS profile nope"),
        ("drain old --profile prod", "--context"),
    ] {
        let ran = with(words).await;
        assert!(ran.code == 2 && ran.err.contains(cause) && seen.is_empty(), "{ran:?}");
    }
}

#[tokio::test]
async fn a_line_separator_in_a_name_reaches_the_terminal_by_no_way() {
    let (name, snapshot) = ("work\u{2028}ers", crate::loopback::plan::example("self-managed"));
    for (words, shown) in [("drain", r"work\u{2028}ers"), ("plan -o json --asg", r"work\u2028ers")]
    {
        let mut call = cli::noderoll(words).unwrap();
        call.arg(name);
        if words != "drain" {
            call.arg("--snapshot").arg(&snapshot);
        }
        let ran = cli::run(call).await.unwrap();
        let printed = format!("{}{}", ran.out, ran.err);
        assert!(ran.code == 2 && printed.contains(shown) && !printed.contains(name), "{ran:?}");
    }
}

#[tokio::test]
async fn a_plan_is_added_to_the_jobs_summary() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for group in ["general", "`[a](b)`"] {
        let mut call = cli::noderoll(&format!("plan --asg {group} --snapshot")).unwrap();
        call.arg(crate::loopback::plan::example("self-managed"))
            .env("GITHUB_STEP_SUMMARY", file.path());
        cli::run(call).await.unwrap();
    }
    expect_test::expect_file!["../golden/plan-summary.md"]
        .assert_eq(&std::fs::read_to_string(file).unwrap());
}

#[tokio::test]
async fn help_fits_a_terminal_of_80_columns() {
    for words in ["--help", "run --help", "rehearse --help", "start --help"] {
        let mut call = cli::noderoll(words).unwrap();
        call.env("COLUMNS", "80");
        let help = cli::run(call).await.unwrap().out;
        let widest = help.lines().map(|line| line.chars().count()).max();
        assert!(widest.is_some_and(|columns| columns <= 80), "{help}");
    }
}
