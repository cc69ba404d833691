//! Writes decisions down, and compares them with the golden report.

use crate::step::Decision;
use jiff::Timestamp;

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    last_progress: String,
    pub has_ended: bool,
}

impl Report {
    pub fn note(&mut self, what: &str) {
        self.lines.push(format!("# {what}"));
    }

    /// Progress is listed only where it changes.
    pub fn add<A>(&mut self, now: Timestamp, decision: &Decision<A>, show: fn(&A) -> String) {
        self.has_ended = decision.outcome.is_some();
        let it = &decision.progress;
        let blocker = it.blocker.as_deref().unwrap_or_default();
        let progress = format!("{} {}/{} {blocker}", it.phase, it.replaced, it.total);
        let is_new = std::mem::replace(&mut self.last_progress, progress.clone()) != progress;
        let actions = decision.actions.iter().map(|action| format!("-> {}", show(action)));
        let end = decision.outcome.iter().map(|outcome| format!("== {outcome}"));
        let lines = is_new.then_some(progress).into_iter().chain(actions).chain(end);
        self.lines.extend(lines.map(|line| format!("{:>4}s {}", now.as_second(), line.trim_end())));
    }

    pub fn assert_is(&self, name: &str) {
        let path = format!("{}/src/planner_tests/reports/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        expect_test::expect_file![path].assert_eq(&(self.lines.join("\n") + "\n"));
    }
}

/// A planner and the scene that it acts on.
pub trait Script: Sized {
    fn has_ended(&self) -> bool;

    /// Lets a second pass, decides, and carries out every action.
    fn decide(&mut self);

    fn wait(&mut self, seconds: u32) -> &mut Self {
        for _ in 0..seconds {
            if !self.has_ended() {
                self.decide();
            }
        }
        self
    }
}
