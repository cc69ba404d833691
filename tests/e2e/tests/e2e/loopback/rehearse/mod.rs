//! `noderoll rehearse` and its report, through the real binary.

mod command;
mod known_faults;
mod report;
mod verdicts;

use noderoll_harness::cli::with_code;
use serde_json::Value;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
