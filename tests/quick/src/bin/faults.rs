//! The full sweep and the long run of seeded faults. docs/faults.md lists the variables.

use anyhow::{Context, Result, ensure};
use noderoll_quick::faults::{self, Blow, Case, Scenario};
use std::{env, thread::available_parallelism, time::Instant};

fn main() -> Result<()> {
    if let Ok(name) = env::var("FAULTS_REPLAY") {
        return replay(&name);
    }
    let threads = number("FAULTS_THREADS", available_parallelism()?.get() as u64)? as usize;
    let (first, count) = (number("FAULTS_FIRST_SEED", 1)?, number("FAULTS_RUNS", 5000)?);
    let swept = env::var("FAULTS_SWEEP").ok();
    let mut failed = 0;
    for scenario in Scenario::ALL {
        let name = format!("{scenario:?}");
        if swept.as_ref().is_none_or(|names| names.split(',').any(|one| one == name)) {
            let report = faults::sweep(scenario, &Blow::ALL, threads, |_| true);
            print!("Sweep of {name}: {report}");
            failed += report.failed;
        }
    }
    let started = Instant::now();
    let report = faults::random_runs(first..first + count, threads);
    print!("Seeds from {first}, in {:.0?}: {report}", started.elapsed());
    failed += report.failed;
    ensure!(failed == 0, "{failed} runs failed. Set FAULTS_REPLAY to the name of one.");
    Ok(())
}

fn replay(name: &str) -> Result<()> {
    let case = Case::named(name).context("FAULTS_REPLAY takes a seed, or Scenario/Blow/write")?;
    let case = if number("FAULTS_SHRINK", 0)? > 0 { case.shrunk() } else { case };
    let run = faults::run(&case);
    println!("{:?}", case.scenario);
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
