//! What a check found, and how to fix it.

use crate::{Code, Minor, sentences, waiver};
use serde::{Deserialize, Serialize};
use std::fmt;

const WAIVED: &str = "Waived: ";
/// A stack's status reason has room for no more.
const WAIVERS_SHOWN: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Certain to fail, or to lose something for good.
    Blocker,
    Warning,
    Note,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    /// Each reads `Kind/namespace/name` or `Kind/name`.
    pub objects: Vec<String>,
    pub message: String,
    pub fix: String,
    /// What to give `Waive`, all of it, to go ahead despite a blocker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waivers: Vec<String>,
    /// In an upgrade of the cluster, the first Kubernetes version at which it matters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Box<str>>,
}

impl Finding {
    pub fn new(
        severity: Severity,
        code: Code,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        let (message, fix) = (message.into(), fix.into());
        Self {
            severity,
            code,
            objects: Vec::new(),
            message,
            fix,
            waivers: Vec::new(),
            version: None,
        }
    }

    pub fn blocker(code: Code, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Severity::Blocker, code, message, fix)
    }

    pub fn warning(code: Code, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message, fix)
    }

    pub fn note(code: Code, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Severity::Note, code, message, fix)
    }

    #[must_use]
    pub fn about(mut self, objects: impl IntoIterator<Item = String>) -> Self {
        self.objects.extend(objects);
        self
    }

    #[must_use]
    pub fn at(self, version: Minor) -> Self {
        Self { version: Some(version.to_string().into()), ..self }
    }

    /// Names the objects that it can be waived for.
    #[must_use]
    pub fn waivable_for(self, objects: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let waivers = objects.into_iter().map(|object| waiver(self.code, object.as_ref()));
        Self { waivers: waivers.collect(), ..self }
    }

    #[must_use]
    pub fn waived(self) -> Self {
        let message = format!("{WAIVED}{}", self.message.trim_start_matches(WAIVED));
        Self { severity: Severity::Note, message, waivers: Vec::new(), ..self }
    }

    pub fn words(&self) -> String {
        sentences([&self.message, &self.advice()])
    }

    /// The fix and the waiver.
    pub fn advice(&self) -> String {
        let (shown, rest) = self.waivers.split_at(self.waivers.len().min(WAIVERS_SHOWN));
        let waive = match (shown.join(","), rest.len()) {
            (none, _) if none.is_empty() => none,
            (shown, 0) => format!("To accept it, set Waive={shown}"),
            (shown, rest) => format!("To accept it, set Waive={shown} and {rest} more."),
        };
        sentences([&self.fix, &waive])
    }

    pub fn blocks(&self) -> bool {
        self.severity == Severity::Blocker
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.words(), self.code)
    }
}
