//! `run` on moto and a real control plane: plain, killed, aborted, interrupted and twice at once.

use super::{
    kill_between_writes,
    site::{NODES, REPLICAS, Site},
};
use anyhow::{Context, Result};
use noderoll_harness::{
    cli,
    process::{Process, Signal, eventually},
    terminal::Terminal,
};
use serde_json::{Value, json};

const ROLL: &str = "run --asg workers:2 --set BakeSeconds=1";
/// It stays with its canary until someone ends it.
const BAKE: &str = "run --asg workers:2 --set BakeSeconds=3600";

#[tokio::test]
async fn a_group_is_rolled_in_ci_with_plain_lines_and_a_summary() -> Result<()> {
    let site = Site::start().await?;
    site.during(async {
        let unasked = site.ask(ROLL).await?;
        assert!(unasked.code == 2 && unasked.err.contains("--yes"), "{unasked:?}");
        assert_eq!(site.rollouts().await?, [] as [Value; 0]);

        let pod = site.harness.list("v1", "Pod", "default").await?.remove(0);
        let mut inside = site.noderoll(&format!("{ROLL} --yes"))?;
        inside
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("HOSTNAME", pod["metadata"]["name"].as_str().context("a name")?);
        let inside = cli::run(inside).await?;
        assert!(inside.code == 1 && inside.out.contains("[runs-on-old-node]"), "{inside:?}");

        let (summary, mut call) =
            (tempfile::NamedTempFile::new()?, site.noderoll(&format!("{ROLL} --yes -o json"))?);
        call.env("GITHUB_STEP_SUMMARY", summary.path());
        let ran = cli::run(call).await?;
        let rollout = ran.json();
        assert_eq!(
            (ran.code, &rollout["code"], &rollout["replaced"]),
            (0, &json!("replaced"), &json!(NODES)),
            "{ran:?}"
        );
        assert_eq!(
            (&rollout["acts_on"]["account"], &rollout["started_by"]),
            (&json!("123456789012"), &json!("runner"))
        );
        assert!(ran.err.contains("nodes, canary") && !ran.err.contains(['\x1b', '\r']), "{ran:?}");
        let summary = std::fs::read_to_string(summary)?;
        for words in
            ["### noderoll run: succeeded", "| ` launch template workers version 2 ` | 3 |"]
        {
            assert!(summary.contains(words), "{summary}");
        }
        site.assert_whole_at(2).await?;

        let again = site.ask(&format!("{ROLL} --yes")).await?;
        assert!(again.code == 0 && again.out.contains("Nothing to do"), "{again:?}");
        let history = site
            .ask(&format!("history --rollout {}", rollout["id"].as_str().context("an id")?))
            .await?;
        assert!(
            history.err.starts_with("Using account 123456789012, region us-east-1,"),
            "{history:?}"
        );
        assert_eq!(history.out.matches(" terminated ").count(), NODES, "{history:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn after_a_kill_halfway_the_same_command_says_how_long_it_waits_and_carries_on() -> Result<()>
{
    let site = Site::start().await?;
    site.during(async {
        let mut first = Process::start(&mut site.noderoll(&format!("{ROLL} --yes"))?)?;
        let halfway = async || Ok((site.terminations() > 0).then_some(()));
        eventually("the first old node to go", halfway).await.with_context(|| first.log())?;
        kill_between_writes(&site.harness, &mut first).await?;
        assert!(site.terminations() < NODES);

        let mut second = Process::start(&mut site.noderoll(&format!("{ROLL} --yes"))?)?;
        for (more, cause) in
            [("--force", "with other settings"), ("--region eu-west-1", "region us-east-1")]
        {
            let refused = site.ask(&format!("{ROLL} --yes {more}")).await?;
            assert!(refused.code == 1 && refused.err.contains(cause), "{refused:?}");
        }
        assert_eq!(second.exit_status().await?, 0, "{}", second.log());
        assert!(second.log().contains("this one must wait "), "{}", second.log());
        site.assert_whole_at(2).await?;
        assert_eq!((site.rollouts().await?.len(), site.terminations()), (1, NODES));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_second_process_pauses_resumes_and_aborts_it_and_finishes_for_one_that_is_gone()
-> Result<()> {
    let site = Site::start().await?;
    site.during(async {
        let mut first = Process::start(&mut site.noderoll(&format!("{BAKE} --yes"))?)?;
        first.wait_for_log("baking").await?;
        let mut watch = Process::start(&mut site.noderoll("watch")?)?;
        watch.wait_for_log("baking").await?;
        for (steer, state) in [("pause", "paused"), ("resume", "running"), ("abort", "stopped")] {
            let steered = site.ask(&format!("{steer} -o json")).await?;
            assert_eq!((steered.code, &steered.json()["state"]), (0, &json!(state)), "{steered:?}");
        }
        assert_eq!((first.exit_status().await?, watch.exit_status().await?), (1, 1));
        assert!(first.log().contains("It was aborted by runner."), "{}", first.log());
        let history = site.ask("history").await?.out;
        for who in ["Started", "Paused", "Resumed", "Aborted"] {
            assert!(history.contains(&format!("{who} by runner")), "{history}");
        }
        site.assert_whole_at(1).await?;

        let mut doomed = Process::start(&mut site.noderoll(&format!("{BAKE} --yes"))?)?;
        doomed.wait_for_log("baking").await?;
        kill_between_writes(&site.harness, &mut doomed).await?;
        let aborted = site.ask("abort -o json").await?;
        assert_eq!((aborted.code, &aborted.json()["code"]), (0, &json!("aborted")), "{aborted:?}");
        site.assert_whole_at(1).await
    })
    .await
}

#[tokio::test]
async fn twice_at_once_is_one_rollout_and_both_give_its_result() -> Result<()> {
    let site = Site::start().await?;
    site.during(async {
        let words = format!("{ROLL} --yes -o json");
        let (one, other) = tokio::try_join!(site.ask(&words), site.ask(&words))?;
        assert_eq!(
            (one.code, other.code, &one.json()["id"]),
            (0, 0, &other.json()["id"]),
            "{one:?} {other:?}"
        );
        assert_eq!(site.rollouts().await?.len(), 1);
        site.assert_whole_at(2).await?;
        assert_eq!(site.terminations(), NODES);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_blocker_is_shown_whole_at_80_columns_and_either_signal_puts_settings_back() -> Result<()>
{
    let site = Site::start().await?;
    super::close_a_budget(&site.harness, REPLICAS as u64).await?;
    site.during(async {
        let mut terminal = Terminal::start(site.noderoll(&format!("{ROLL} --yes"))?)?;
        terminal.wait_for("with 6 healthy and 6 needed, because Pod/default/sick-").await?;
        let screen = terminal.wait_for("is not ready. Gives up at").await?;
        assert!(terminal.is_coloured("Waiting:") && !screen.contains("min left"), "{screen}");
        let status = site.ask("status -o json").await?.json();
        assert!(status["rollouts"][0]["gives_up_at"].is_string(), "{status}");

        let mut onlooker = Process::start(&mut site.noderoll(&format!("{ROLL} --yes"))?)?;
        onlooker.wait_for_log("only watches").await?;
        onlooker.signal(Signal::INT)?;
        assert_eq!(onlooker.exit_status().await?, 1);
        assert_eq!(site.ask("status -o json").await?.json()["rollouts"][0]["state"], "running");

        terminal.process.signal(Signal::INT)?;
        let (status, screen) = terminal.end().await?;
        assert!(status == 1 && screen.contains("[aborted]"), "{screen}");
        site.assert_whole_at(1).await?;

        let mut job = Process::start(&mut site.noderoll(&format!("{ROLL} --yes"))?)?;
        job.wait_for_log("allows no disruption").await?;
        job.signal(Signal::TERM)?;
        job.wait_for_log("Stopping").await?;
        job.signal(Signal::TERM)?;
        assert!(job.exit_status().await? == 1 && job.log().contains("[aborted]"), "{}", job.log());
        site.assert_whole_at(1).await
    })
    .await
}
