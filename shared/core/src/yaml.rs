//! YAML from outside, within limits that keep a hostile document cheap. JSON is YAML too.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, Options, UserMessageFormatter};
use std::io::{ErrorKind, Read};

pub const MAX_DEPTH: usize = 64;
pub const MAX_ALIASES: usize = 10_000;
/// What the aliases of one document may expand to.
const MAX_REPLAYED_EVENTS: usize = 500_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadYaml {
    #[error("it is not UTF-8 text; unpack it, or save it as UTF-8")]
    NotText,
    /// Names the cause and the line. It never quotes the lines around it, which may hold secrets.
    #[error("{0}")]
    Invalid(String),
}

impl From<Error> for BadYaml {
    fn from(error: Error) -> Self {
        let cause = error.render_with_formatter(&UserMessageFormatter);
        match error {
            Error::Budget { .. } => Self::Invalid(format!(
                "{cause} (the limits are {MAX_DEPTH} levels of nesting and {MAX_ALIASES} aliases)"
            )),
            Error::IOError { cause } if cause.kind() == ErrorKind::InvalidData => Self::NotText,
            _ => Self::Invalid(cause),
        }
    }
}

/// Exactly one document. An empty text is null. A repeated key is an error.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, BadYaml> {
    Ok(serde_saphyr::from_str_with_options(text, options(serde_saphyr::Budget::default()))?)
}

/// Every document of a stream of any length. The caller bounds what it keeps.
pub fn documents<'a, T: DeserializeOwned + 'a>(
    reader: &'a mut impl Read,
) -> impl Iterator<Item = Result<T, BadYaml>> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_reader_input_bytes = None;
    budget.max_documents = usize::MAX;
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_total_scalar_bytes = usize::MAX;
    serde_saphyr::read_with_options(reader, options(budget)).map(|document| Ok(document?))
}

fn options(mut budget: serde_saphyr::Budget) -> Options {
    budget.max_depth = MAX_DEPTH;
    budget.max_aliases = MAX_ALIASES;
    budget.max_anchors = MAX_ALIASES;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_REPLAYED_EVENTS;
    options.with_snippet = false;
    options.strict_booleans = true;
    // CloudFormation's `!Ref Name` would otherwise read as the text "Name".
    options.reject_unsupported_tags = true;
    // An account id may begin with a zero, and a hash may read as an overflowing number.
    options.leading_zero_numbers_as_strings = true;
    options.underscored_numbers_as_strings = true;
    options.non_finite_float_policy = serde_saphyr::NonFiniteFloatPolicy::AsString;
    options
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn words_and_ids_stay_text() {
        let value: Value = parse("account: 012345678901\r\ncountry: no\r\nn: 3\r\n").unwrap();
        assert_eq!(value, json!({"account": "012345678901", "country": "no", "n": 3}));
    }

    #[test]
    fn an_error_names_its_line_and_quotes_no_other() {
        let error = parse::<Value>("token: hunter2\na: 1\na: 2\n").unwrap_err().to_string();
        assert!(error.contains("line 3") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn nesting_is_refused_just_past_the_limit() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse::<Value>(&nested(MAX_DEPTH)).is_ok());
        let error = parse::<Value>(&nested(MAX_DEPTH + 1)).unwrap_err().to_string();
        assert!(error.contains("64 levels"), "{error}");
    }

    #[test]
    fn aliases_that_multiply_are_refused() {
        let mut text = "a0: &a0 [x, x]\n".to_owned();
        for level in 1..40 {
            text += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        }
        assert!(parse::<Value>(&text).is_err());
        assert!(documents::<Value>(&mut text.as_bytes()).next().unwrap().is_err());
    }
}
