//! Many runs, and one report of all that they found.

use super::{Case, Check, Hosts, Mishap, Run, Scenario, Violation, mishap::Cue, run, seconds};
use noderoll_sim::world::{CallRecord, Side, Trouble};
use std::{
    collections::BTreeMap,
    fmt,
    ops::Range,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

/// Long enough for the next tick to take the lease and go on.
const STALL: Duration = seconds(100);
const EXAMPLES: usize = 6;

static USUAL: LazyLock<BTreeMap<Scenario, Duration>> = LazyLock::new(|| {
    Scenario::by_hand().map(|scenario| (scenario, run(&Case::undisturbed(scenario)).took)).collect()
});

/// What a sweep does to one write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blow {
    CrashBefore,
    CrashAfter,
    LostReply,
    /// The write arrives long after the lease would have run out.
    StallBefore,
    StallAfter,
}

impl Blow {
    pub const ALL: [Self; 5] =
        [Self::CrashBefore, Self::CrashAfter, Self::LostReply, Self::StallBefore, Self::StallAfter];

    /// Writes are counted from 1.
    pub fn case(self, scenario: Scenario, write: u64) -> Case {
        let mishap = match self {
            Self::CrashBefore => Mishap::Crash(Cue::Write(write, Side::Before)),
            Self::CrashAfter => Mishap::Crash(Cue::Write(write, Side::After)),
            Self::LostReply => {
                Mishap::Trouble(Trouble::lose_reply("*").skip(write as u32 - 1).times(1))
            }
            Self::StallBefore => Mishap::Stall(Cue::Write(write, Side::Before), STALL),
            Self::StallAfter => Mishap::Stall(Cue::Write(write, Side::After), STALL),
        };
        Case { mishaps: vec![(Duration::ZERO, mishap)], ..Case::undisturbed(scenario) }
    }
}

impl Case {
    pub fn of_seed(seed: u64) -> Self {
        Self::seeded(seed, |scenario| {
            scenario.plot().map_or_else(|| USUAL[&scenario], |plot| plot.usual_time())
        })
    }

    /// Reads a name from a report: a seed, or `Scenario/Blow/write`, or a scenario alone. Those
    /// two may begin with `Terminal/`.
    pub fn named(name: &str) -> Option<Self> {
        fn find<T: fmt::Debug>(all: impl IntoIterator<Item = T>, name: &str) -> Option<T> {
            all.into_iter().find(|one| format!("{one:?}") == name)
        }
        match name.split('/').collect::<Vec<_>>()[..] {
            ["Terminal", ..] => {
                Some(Self { hosts: Hosts::Terminal, ..Self::named(name.split_once('/')?.1)? })
            }
            [scenario, blow, write] => {
                let write = write.parse().ok().filter(|write| *write > 0)?;
                Some(find(Blow::ALL, blow)?.case(find(Scenario::by_hand(), scenario)?, write))
            }
            _ => (name.parse().ok().map(Self::of_seed))
                .or_else(|| find(Scenario::by_hand(), name).map(Self::undisturbed)),
        }
    }

    /// Leaves out each mishap that the first violation does not need.
    pub fn shrunk(mut self) -> Self {
        let sorts = |case: &Self| run(case).violations.iter().map(sort_of).collect::<Vec<_>>();
        let Some(sort) = sorts(&self).into_iter().min() else { return self };
        for index in (0..self.mishaps.len()).rev() {
            let mut smaller = self.clone();
            smaller.mishaps.remove(index);
            if sorts(&smaller).contains(&sort) {
                self = smaller;
            }
        }
        self
    }
}

/// The check, and the kind.
type Sort = (Check, &'static str);

fn sort_of(violation: &Violation) -> Sort {
    (violation.check, violation.kind)
}

#[derive(Default)]
pub struct Report {
    pub runs: u64,
    pub calls: u64,
    pub failed: u64,
    /// For drawn clusters: by what was drawn, how many runs ended in each way.
    pub outcomes: BTreeMap<&'static str, BTreeMap<String, u64>>,
    /// By sort, and then in the order of the runs: each run's name and first detail.
    found: BTreeMap<Sort, BTreeMap<u64, (String, String)>>,
}

impl Report {
    fn add(&mut self, order: u64, name: &str, run: &Run) {
        self.runs += 1;
        self.calls += run.calls.len() as u64;
        self.failed += u64::from(!run.violations.is_empty());
        if let Some((drawn, outcome)) = &run.outcome {
            *self.outcomes.entry(drawn).or_default().entry(outcome.clone()).or_default() += 1;
        }
        for violation in &run.violations {
            let example = || (name.to_owned(), violation.detail.clone());
            self.found.entry(sort_of(violation)).or_default().entry(order).or_insert_with(example);
        }
    }

    /// Runs `one` for each number, on `threads` threads.
    fn gather(
        numbers: Range<u64>,
        threads: usize,
        one: impl Fn(u64) -> (String, Run) + Sync,
    ) -> Self {
        let (next, report) = (AtomicU64::new(numbers.start), Mutex::new(Self::default()));
        let work = || {
            while let Some(number) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|n| numbers.contains(n))
            {
                let (name, run) = one(number);
                report.lock().unwrap().add(number, &name, &run);
            }
        };
        thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(scope.spawn(work))));
        report.into_inner().unwrap()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, calls, failed, outcomes, found } = self;
        writeln!(f, "{runs} runs, {calls} calls: {failed} failed")?;
        for (drawn, ends) in outcomes {
            let list: Vec<_> = ends.iter().map(|(end, runs)| format!("{runs} {end}")).collect();
            writeln!(f, "  {drawn}: {}", list.join(", "))?;
        }
        for ((check, kind), runs) in found {
            writeln!(f, "  {check:?}, {kind}, in {} runs", runs.len())?;
            for (name, detail) in runs.values().take(EXAMPLES) {
                writeln!(f, "      {name}: {detail}")?;
            }
        }
        Ok(())
    }
}

/// Deals each blow to each write that `chosen` picks, and compares the end with an undisturbed run.
pub fn sweep(
    (scenario, hosts): (Scenario, Hosts),
    blows: &[Blow],
    threads: usize,
    mut chosen: impl FnMut(&CallRecord) -> bool,
) -> Report {
    let usual = run(&Case { hosts, ..Case::undisturbed(scenario) });
    let name = if hosts == Hosts::Stack {
        format!("{scenario:?}")
    } else {
        format!("{hosts:?}/{scenario:?}")
    };
    let writes = (1..).zip(usual.calls.iter().filter(|call| call.is_write));
    let cases: Vec<(Blow, u64)> = (writes.filter(|(_, call)| chosen(call)))
        .flat_map(|(write, _)| blows.iter().map(move |blow| (*blow, write)))
        .collect();
    let mut report = Report::gather(1..cases.len() as u64 + 1, threads, |number| {
        let (blow, write) = cases[number as usize - 1];
        let mut run = run(&Case { hosts, ..blow.case(scenario, write) });
        if run.end != usual.end {
            run.violations.push(Violation {
                at: run.began + run.took,
                check: Check::SameEnd,
                kind: "it ended otherwise",
                detail: format!("{} instead of {}", run.end, usual.end),
            });
        }
        (format!("{name}/{blow:?}/{write}"), run)
    });
    report.add(0, &name, &usual);
    report
}

pub fn random_runs(seeds: Range<u64>, threads: usize) -> Report {
    Report::gather(seeds, threads, |seed| {
        let case = Case::of_seed(seed);
        (format!("{seed} ({:?})", case.scenario), run(&case))
    })
}
