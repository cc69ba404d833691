//! Benchmarks. `scripts/bench NAME` builds the release binaries and runs one.

mod agreement;
mod drain;
mod functions;
mod group_move;
mod nodeevents;
mod plan;
mod rehearse;
mod roll;
mod scale;
mod signal;
mod upgrade;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Call {
    benchmark: Benchmark,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Signal,
    Functions,
    Drain,
    Plan,
    Roll,
    Move,
    Upgrade,
    Nodeevents,
    Rehearse,
    Outcomes,
    Durations,
    Scale,
}

fn main() -> anyhow::Result<()> {
    match Call::parse().benchmark {
        Benchmark::Signal => signal::run(),
        Benchmark::Functions => functions::run(),
        Benchmark::Drain => drain::run(),
        Benchmark::Plan => plan::run(),
        Benchmark::Roll => roll::run(),
        Benchmark::Move => group_move::run(),
        Benchmark::Upgrade => upgrade::run(),
        Benchmark::Rehearse => rehearse::run(),
        Benchmark::Scale => scale::run(),
        Benchmark::Outcomes => agreement::outcomes(),
        Benchmark::Durations => agreement::durations(),
        Benchmark::Nodeevents => nodeevents::run(),
    }
}
