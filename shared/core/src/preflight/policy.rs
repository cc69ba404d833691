//! How much the user lets preflight decide.

use crate::code::Code;
use crate::{
    finding::{Finding, Severity},
    properties::{Parsed, Properties, nearest},
    text::clip,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Blockers become warnings.
    Warn,
    /// No check runs.
    Off,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub mode: Mode,
    /// Findings with these codes become notes.
    pub waive: BTreeSet<String>,
}

impl Policy {
    pub const PROPERTIES: &[&str] = &["Preflight", "Waive"];

    pub fn read(properties: &Properties) -> Parsed<Self> {
        let modes = [("enforce", Mode::Enforce), ("warn", Mode::Warn), ("off", Mode::Off)];
        // YAML 1.1, which CloudFormation reads, turns an unquoted `off` into false.
        let mode = match properties.text("Preflight")?.as_deref() {
            Some("false") => Mode::Off,
            _ => properties.choice("Preflight", &modes)?.unwrap_or_default(),
        };
        let waive: BTreeSet<String> = properties.names("Waive")?.into_iter().collect();
        let known: Vec<String> = Code::WAIVABLE.iter().map(Code::to_string).collect();
        let known: Vec<&str> = known.iter().map(String::as_str).collect();
        if let Some(unknown) = waive.iter().find(|name| !known.contains(&name.as_str())) {
            let unknown = clip(unknown, 80);
            let nearest = nearest(&unknown, &known).unwrap_or_default();
            let problem = format!("holds {unknown:?}, which is no preflight code: try {nearest}");
            return Err(properties.bad("Waive", problem));
        }
        Ok(Self { mode, waive })
    }

    pub fn runs_checks(&self) -> bool {
        self.mode != Mode::Off
    }

    /// What the checks found, as the user asked to hear it, worst first.
    pub fn apply(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        if self.mode == Mode::Off {
            let fix = "Set Preflight to enforce or warn to run them.";
            return vec![Finding::note(Code::NotRun, "Preflight is off: no check ran.", fix)];
        }
        for finding in &mut findings {
            if self.waive.contains(&finding.code.to_string()) {
                finding.severity = Severity::Note;
                finding.message.insert_str(0, "Waived: ");
            } else if self.mode == Mode::Warn && finding.blocks() {
                finding.severity = Severity::Warning;
            }
        }
        findings.sort_by_key(|finding| finding.severity);
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn read(value: Value) -> Parsed<Policy> {
        Policy::read(&Properties::read(&value, Policy::PROPERTIES)?)
    }

    fn severities(value: Value) -> Vec<(Severity, Code)> {
        let found = [Code::BudgetOverlap, Code::Al2Ended].map(|c| Finding::blocker(c, "m", "f"));
        let applied = read(value).unwrap().apply(found.to_vec());
        applied.into_iter().map(|finding| (finding.severity, finding.code)).collect()
    }

    #[test]
    fn a_waiver_spares_only_its_own_code() {
        assert_eq!(
            severities(json!({"Waive": "budget-overlap"})),
            [(Severity::Blocker, Code::Al2Ended), (Severity::Note, Code::BudgetOverlap)]
        );
    }

    #[test]
    fn warn_keeps_the_findings_and_off_says_that_nothing_ran() {
        let warned = severities(json!({"Preflight": "Warn"}));
        assert_eq!(warned.iter().filter(|(s, _)| *s == Severity::Warning).count(), 2);
        for off in [json!("off"), json!(false)] {
            assert_eq!(severities(json!({"Preflight": off})), [(Severity::Note, Code::NotRun)]);
        }
    }

    #[test]
    fn a_misspelt_waiver_is_refused_with_the_nearest_code() {
        let error = read(json!({"Waive": "bare-pods"})).unwrap_err().0;
        assert!(error.ends_with("try bare-pod."), "{error}");
    }
}
