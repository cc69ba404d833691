//! The full sweep and the long run of seeded faults. docs/faults.md lists the variables.

use anyhow::{Context, Result, ensure};
use noderoll_quick::faults::{
    self, Blow, Case, FIRST_MOVE_SEED, FIRST_UPGRADE_SEED, Hosts, Scenario,
};
use std::{env, thread::available_parallelism, time::Instant};

fn main() -> Result<()> {
    if let Ok(name) = env::var("FAULTS_REPLAY") {
        return replay(&name);
    }
    let threads = number("FAULTS_THREADS", available_parallelism()?.get() as u64)? as usize;
    let (first, count) = (number("FAULTS_FIRST_SEED", 1)?, number("FAULTS_RUNS", 5000)?);
    let moves = number("FAULTS_MOVES", count / 4)?;
    let upgrades = number("FAULTS_UPGRADES", count / 4)?;
    let is_chosen = |variable, name: &str| {
        env::var(variable).ok().is_none_or(|names| names.split(',').any(|one| one == name))
    };
    let mut failed = 0;
    for hosts in Hosts::ALL.into_iter().filter(|it| is_chosen("FAULTS_HOSTS", &format!("{it:?}"))) {
        // Which of two hosts comes first can change with any blow, so there is no usual end.
        for scenario in Scenario::by_hand().filter(|it| hosts != Hosts::Both && hosts.can_play(*it))
        {
            if is_chosen("FAULTS_SWEEP", &format!("{scenario:?}")) {
                let report = faults::sweep((scenario, hosts), &Blow::ALL, threads, |_| true);
                print!("{hosts:?}, sweep of {scenario:?}: {report}");
                failed += report.failed;
            }
        }
        for (kind, offset, count) in [
            ("", 0, count),
            (" of moves", FIRST_MOVE_SEED, moves),
            (" of upgrades", FIRST_UPGRADE_SEED, upgrades),
        ] {
            let (started, first) =
                (Instant::now(), hosts.first_seed() + offset + first.saturating_sub(1));
            let report = faults::random_runs(first..first + count, threads);
            print!("{hosts:?}, seeds{kind} from {first}, in {:.0?}: {report}", started.elapsed());
            failed += report.failed;
        }
    }
    ensure!(failed == 0, "{failed} runs failed. Set FAULTS_REPLAY to the name of one.");
    Ok(())
}

fn replay(name: &str) -> Result<()> {
    let case = Case::named(name).context("FAULTS_REPLAY takes a seed, or Scenario/Blow/write")?;
    let case = if number("FAULTS_SHRINK", 0)? > 0 { case.shrunk() } else { case };
    let run = faults::run(&case);
    println!("{:?}, {:?}", case.scenario, case.hosts);
    case.scenario.plot().inspect(|plot| println!("{plot:?}"));
    print!("{}", run.story(number("FAULTS_READS", 0)? > 0));
    println!("{}", run.end);
    ensure!(run.violations.is_empty(), "{} violations", run.violations.len());
    Ok(())
}

fn number(variable: &str, default: u64) -> Result<u64> {
    env::var(variable).map_or(Ok(default), |text| {
        text.parse().with_context(|| format!("{variable} must be a whole number"))
    })
}
