//! What every subcommand prints, and how it ends.

use noderoll_aws::{SdkConfig, load_config, require_profile};
use noderoll_core::{Finding, Severity, printable, some_of};
use noderoll_ports::CallError;
use serde::Serialize;
use std::{
    io::{Write, stderr, stdout},
    process::ExitCode,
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
        Self::Failed(error.to_string())
    }
}

impl Globals {
    pub async fn aws(&self) -> Result<SdkConfig, Problem> {
        if let Some(profile) = &self.profile {
            require_profile(profile).await.map_err(Problem::BadInput)?;
        }
        let config = load_config(self.profile.as_deref(), self.region.as_deref()).await;
        match config.region() {
            Some(_) => Ok(config),
            None => Err(Problem::BadInput(
                "No AWS region is set. Pass --region or set AWS_REGION.".into(),
            )),
        }
    }

    /// Prints `document` as JSON, or else `lines` with control characters escaped.
    pub fn print(&self, document: &impl Serialize, lines: impl IntoIterator<Item = String>) {
        // A closed pipe is the reader's choice, so write errors are dropped.
        let mut out = stdout().lock();
        match self.output {
            Format::Json => {
                drop(serde_json::to_writer_pretty(&mut out, document).map(|()| writeln!(out)))
            }
            Format::Text => {
                lines.into_iter().for_each(|line| drop(writeln!(out, "{}", printable(&line))))
            }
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

/// A line of progress, on standard error.
pub fn tell(line: &str) {
    drop(writeln!(stderr(), "{}", printable(line)));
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
