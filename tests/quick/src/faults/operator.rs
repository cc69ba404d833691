//! Whoever gives `noderoll run`, and gives it again until it has a result.

use super::{Scenario, seconds};
use crate::command;
use fastrand::Rng;
use noderoll_core::rollout::{Record, Steer};
use noderoll_engine::foreground::OWNER;
use noderoll_sim::stack::Stack;
use std::{
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::time::sleep;

/// Every process of the command has a name that starts so.
pub(super) const PROCESS: &str = "Run";
/// The absence after a crash in a sweep. It outlasts the group's Lease and every deadline.
const LONG_ABSENCE: Duration = seconds(7200);

#[derive(Clone)]
pub(super) struct Operator {
    stack: Stack,
    scenario: Scenario,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Absent in a sweep.
    rng: Option<Rng>,
    processes: usize,
    away: Duration,
}

impl Operator {
    pub fn new(stack: &Stack, scenario: Scenario, seed: u64) -> Self {
        let state = State {
            rng: (seed != 0).then(|| Rng::with_seed(seed)),
            processes: 0,
            away: Duration::ZERO,
        };
        Self { stack: stack.clone(), scenario, state: Arc::new(Mutex::new(state)) }
    }

    fn next_name(&self) -> String {
        let mut state = self.state.lock().unwrap();
        state.processes += 1;
        format!("{PROCESS}-{}", state.processes)
    }

    /// How long nobody has been there, which no rollout answers for.
    pub fn time_away(&self) -> Duration {
        self.state.lock().unwrap().away
    }

    /// Counts an absence, and gives its length, which the scenario may have cut short.
    pub fn stay_away(&self, length: Duration) -> Duration {
        // EKS goes on by itself, and rightly fails if nobody moves the single replica in time.
        let length =
            if self.scenario == Scenario::ManagedMove { length.min(seconds(60)) } else { length };
        self.state.lock().unwrap().away += length;
        length
    }

    fn own(records: Vec<Record>) -> impl Iterator<Item = Record> {
        records.into_iter().filter(|record| record.owner == OWNER)
    }

    pub async fn run(&self) -> Record {
        let spec =
            command::spec(self.stack.world(), self.scenario.properties(self.scenario.version()));
        let earlier: Vec<String> = Self::own(self.stack.closed_records()).map(|it| it.id).collect();
        loop {
            let name = self.next_name();
            let (host, away) = (self.stack.terminal(&name), self.time_away());
            let ended =
                self.stack.run_process(&name, seconds(86_400), command::run(&host, &spec)).await;
            // A plan that a sleep cut in two compares readings of different hours.
            let is_sound = |record: &Record| record.finished.is_some() || self.time_away() == away;
            if let Some(record) = ended.and_then(Result::ok).filter(is_sound) {
                return record;
            }
            let absence = self.state.lock().unwrap().rng.as_mut().map_or(LONG_ABSENCE, absence);
            sleep(self.stay_away(absence)).await;
            // They look at the history first, and do not begin again what has ended.
            let ended = Self::own(self.stack.closed_records()).find(|it| !earlier.contains(&it.id));
            if let Some(record) =
                ended.filter(|_| Self::own(self.stack.open_records()).next().is_none())
            {
                return record;
            }
        }
    }

    /// A second process on the open rollout: the same command again, or else `noderoll abort`.
    pub async fn join(self, aborts: bool) {
        let mut is_done = false;
        while let Some(record) = Self::own(self.stack.open_records()).next().filter(|_| !is_done) {
            let name = self.next_name();
            let host = self.stack.terminal(&name);
            let work = async {
                if aborts {
                    host.engine.store.steer(&record.id, Steer::Abort, "ada").await?;
                }
                host.finish(&record.id).await
            };
            is_done =
                matches!(self.stack.run_process(&name, seconds(86_400), work).await, Some(Ok(_)))
                    || !aborts;
        }
    }
}

fn absence(rng: &mut Rng) -> Duration {
    seconds(match rng.u8(0..4) {
        0 | 1 => rng.u64(1..20),
        2 => rng.u64(20..600),
        _ => rng.u64(600..7200),
    })
}
