//! How much the user lets preflight decide.

use crate::{Code, Finding, Parsed, Properties, Severity, Waivers};
use serde::{Deserialize, Serialize};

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
    /// The findings that these cover become notes.
    pub waive: Waivers,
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
        Ok(Self { mode, waive: Waivers::read(properties)? })
    }

    pub fn runs_checks(&self) -> bool {
        self.mode != Mode::Off
    }

    /// What the checks found, as the user asked to hear it, worst first.
    pub fn apply(&self, findings: Vec<Finding>, annotated: &Waivers) -> Vec<Finding> {
        if self.mode == Mode::Off {
            let fix = "Set Preflight to enforce or warn to run them.";
            return vec![Finding::note(Code::NotRun, "Preflight is off: no check ran.", fix)];
        }
        self.weigh_all(findings, annotated)
    }

    /// The same for findings that come up even with the checks off, and then only warn.
    pub fn weigh_all(&self, findings: Vec<Finding>, annotated: &Waivers) -> Vec<Finding> {
        let mut findings: Vec<_> =
            findings.into_iter().map(|it| self.weigh(it, annotated)).collect();
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    fn weigh(&self, mut finding: Finding, annotated: &Waivers) -> Finding {
        if !Code::WAIVABLE.contains(&finding.code) {
            return finding;
        }
        if finding.waivers.is_empty() {
            let subjects = subjects(&finding.objects);
            finding = finding.waivable_for(subjects);
        }
        if finding.waivers.is_empty() {
            finding.waivers.push(finding.code.to_string());
        }
        finding.waivers.retain(|it| !self.waive.contains(it) && !annotated.contains(it));
        if finding.waivers.is_empty() || self.waive.covers_all(finding.code) {
            return finding.waived();
        }
        if self.mode != Mode::Enforce && finding.blocks() {
            finding.severity = Severity::Warning;
        }
        if !finding.blocks() {
            finding.waivers.clear();
        }
        finding
    }
}

/// A finding lists what it is about first, and then what else is involved.
fn subjects(objects: &[String]) -> Vec<String> {
    let same_kind = |a: &String, b: &String| a.split('/').next() == b.split('/').next();
    objects.chunk_by(same_kind).next().unwrap_or_default().to_vec()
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
        let applied = read(value).unwrap().apply(found.to_vec(), &Waivers::default());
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
    fn a_blocker_lists_the_waivers_that_it_still_needs() {
        let objects = ["Budget/a/one", "Budget/a/two", "Pod/a/web"].map(str::to_owned);
        let found = vec![Finding::blocker(Code::BudgetOverlap, "m", "f").about(objects)];
        let policy = read(json!({"Waive": "budget-overlap:Budget/a/one"})).unwrap();
        let left = policy.apply(found.clone(), &Waivers::default()).remove(0);
        assert_eq!(
            left.to_string(),
            "m f To accept it, set Waive=budget-overlap:Budget/a/two [budget-overlap]"
        );
        assert!(!policy.apply(found, &left.waivers.into_iter().collect())[0].blocks());
    }
}
