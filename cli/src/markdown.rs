//! A command's result in Markdown, for a pull request or a CI job's page.

use crate::{
    output::{Globals, Problem},
    terminal::tell,
};
use noderoll_core::{printable, rollout::Step, span};
use std::{fs::File, io::Write, path::PathBuf};

#[derive(clap::Args)]
pub struct SummaryArgs {
    /// Also add the result to this file, in Markdown
    #[arg(long, value_name = "FILE", env = "GITHUB_STEP_SUMMARY", hide_env_values = true)]
    summary: Option<PathBuf>,
}

pub struct Markdown {
    command: &'static str,
    file: Option<File>,
}

impl SummaryArgs {
    /// Before any work, so that a wrong path costs none.
    pub fn open(&self, command: &'static str) -> Result<Markdown, Problem> {
        let open = |path: &PathBuf| {
            File::options().create(true).append(true).open(path).map_err(|error| {
                Problem::BadInput(format!(
                    "The summary cannot be written to {}: {error}.",
                    path.display()
                ))
            })
        };
        Ok(Markdown { command, file: self.summary.as_ref().map(open).transpose()? })
    }
}

impl Markdown {
    /// `headline` is in our own words. All other text goes where Markdown leaves it alone.
    pub fn add(&self, headline: &str, steps: &[Step], details: Vec<String>, globals: &Globals) {
        let Some(mut file) = self.file.as_ref() else { return };
        let place = code(&globals.acts_on().to_string());
        let mut text = format!("### noderoll {}: {headline}\n\n{place}\n\n", self.command);
        if !steps.is_empty() {
            text += "| Group | From | To | Nodes | Estimate |\n|---|---|---|---|---|\n";
            for Step { group, from, to, nodes, estimate_seconds, .. } in steps {
                let cell = |text: Option<&str>| code(text.unwrap_or("unknown")).replace('|', "\\|");
                let [group, from, to] =
                    [Some(&*group.to_string()), from.as_deref(), to.as_deref()].map(cell);
                text += &format!(
                    "| {group} | {from} | {to} | {nodes} | {} |\n",
                    span(*estimate_seconds)
                );
            }
            text.push('\n');
        }
        text.extend(details.iter().map(|line| format!("    {}\n", printable(line))));
        if let Err(error) = writeln!(file, "{}", text.trim_end()).and_then(|()| writeln!(file)) {
            tell(&format!("warning: The summary was not written: {error}."));
        }
    }

    pub fn add_problem(&self, problem: &Problem, globals: &Globals) {
        self.add("Error.", &[], vec![problem.to_string()], globals);
    }
}

/// A code span, with more backticks around it than it holds.
fn code(text: &str) -> String {
    let ticks = "`".repeat(text.matches('`').count() + 1);
    format!("{ticks} {} {ticks}", printable(text))
}
