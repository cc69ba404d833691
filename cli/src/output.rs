//! What every subcommand prints, and how it ends.

use crate::terminal::{self, tell};
use console::Term;
use noderoll_core::{Finding, Severity, is_unprintable, rollout::ClusterRef, some_of};
use noderoll_files::Snapshot;
use noderoll_ports::{CallError, Fault};
use serde::Serialize;
use std::{
    io::{Write, stdout},
    process::ExitCode,
    sync::OnceLock,
};

const OBJECTS_SHOWN: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Globals {
    /// With json, standard output holds exactly one document
    #[arg(long, short, global = true, value_enum, default_value_t = Format::Text)]
    pub output: Format,
    /// AWS profile, as for the AWS CLI
    #[arg(long, global = true)]
    pub profile: Option<String>,
    /// AWS region, as for the AWS CLI
    #[arg(long, global = true)]
    pub region: Option<String>,
    #[arg(skip)]
    acts_on: OnceLock<ClusterRef>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// `Ok` once the result is printed: `true` for fine, `false` for refused or failed.
pub type Exit = Result<bool, Problem>;

/// Why a subcommand has no result to print.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Failed(String),
    /// A wrong call or unreadable input.
    #[error("{0}")]
    BadInput(String),
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        Self::Failed(match error.fault {
            Fault::Credentials => format!("There are no valid AWS credentials: {}", error.message),
            _ => error.to_string(),
        })
    }
}

impl Globals {
    /// Says what the command acts on, now and in its JSON.
    pub fn announce(&self, place: ClusterRef) {
        if self.acts_on.set(place.clone()).is_ok() {
            tell(&format!("Using {place}."));
        }
    }

    /// As [`Self::announce`], with whatever account and region the snapshot shows.
    pub fn announce_snapshot(&self, snapshot: &Snapshot, cluster: Option<&str>) {
        let place = ClusterRef { cluster: cluster.map(str::to_owned), ..snapshot.place() };
        if self.acts_on.set(place.clone()).is_ok() {
            tell(&format!("Using a snapshot of {place}."));
        }
    }

    pub fn acts_on(&self) -> ClusterRef {
        self.acts_on.get().cloned().unwrap_or_default()
    }

    /// Prints `document` as JSON, or else `lines`.
    pub fn print(&self, document: &impl Serialize, lines: impl IntoIterator<Item = String>) {
        #[derive(Serialize)]
        struct Placed<'a, T> {
            #[serde(skip_serializing_if = "Option::is_none")]
            acts_on: Option<&'a ClusterRef>,
            #[serde(flatten)]
            document: T,
        }
        match self.output {
            Format::Json => {
                let json =
                    serde_json::to_string_pretty(&Placed { acts_on: self.acts_on.get(), document });
                // A closed pipe is the reader's choice.
                drop(json.map(|json| writeln!(stdout(), "{}", escaped(&json))))
            }
            Format::Text => terminal::write(&Term::stdout(), lines),
        }
    }

    pub fn finish(&self, ended: Exit) -> ExitCode {
        let problem = match ended {
            Ok(fine) => return ExitCode::from(u8::from(!fine)),
            Err(problem) => problem,
        };
        tell(&format!("error: {problem}"));
        self.print(&serde_json::json!({ "error": problem.to_string() }), []);
        ExitCode::from(if matches!(problem, Problem::BadInput(_)) { 2 } else { 1 })
    }
}

/// JSON lets a string hold characters that a terminal acts on.
fn escaped(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match is_unprintable(c) && c != '\n' {
            true => safe += &format!("\\u{:04x}", u32::from(c)),
            false => safe.push(c),
        }
    }
    safe
}

pub fn finding_lines(findings: &[Finding]) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in findings {
        let severity = match finding.severity {
            Severity::Blocker => "BLOCKER",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        lines.push(format!("{severity} [{}] {}", finding.code, finding.message));
        if !finding.objects.is_empty() {
            lines.push(format!("    about: {}", some_of(&finding.objects, OBJECTS_SHOWN)));
        }
        lines.push(format!("    fix:   {}", finding.fix));
        if !finding.waivers.is_empty() {
            let (shown, rest) = finding.waivers.split_at(finding.waivers.len().min(OBJECTS_SHOWN));
            let rest = if rest.is_empty() { "" } else { " (--output json lists the rest)" };
            lines.push(format!("    or:    --waive {}{rest}", shown.join(",")));
        }
    }
    lines
}
