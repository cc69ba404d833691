//! Asks before anything is changed.

use crate::{output::Problem, terminal::tell};
use std::io::{IsTerminal, Write, stderr, stdin};
use tokio::sync::oneshot;

pub struct Consent {
    is_given: bool,
}

impl Consent {
    pub fn new(is_given: bool) -> Result<Self, Problem> {
        if is_given || (stdin().is_terminal() && stderr().is_terminal()) {
            return Ok(Self { is_given });
        }
        let fix = "There is no terminal to ask on. Pass --yes to go ahead, or see the plan with noderoll plan.";
        Err(Problem::BadInput(fix.to_owned()))
    }

    /// Shows `lines` either way, so that a log has them too.
    pub async fn ask(&self, lines: Vec<String>, question: &str) -> Result<(), Problem> {
        lines.iter().for_each(|line| tell(line));
        if self.is_given {
            return Ok(());
        }
        drop(write!(stderr(), "{question} [y/N] "));
        // The runtime would wait for a blocking task of its own, even after Ctrl-C.
        let (sender, answer) = oneshot::channel();
        std::thread::spawn(|| sender.send(stdin().lines().next()));
        match answer.await {
            Ok(Some(Ok(answer))) if matches!(&*answer.trim().to_lowercase(), "y" | "yes") => Ok(()),
            _ => Err(Problem::Failed("The answer was not yes, so nothing was changed.".to_owned())),
        }
    }
}
