//! Reads a custom resource's properties, which CloudFormation sends as strings.
//!
//! An empty string counts as absent, because that is how a stack passes an unset parameter.

use crate::clip;
use serde_json::{Map, Value};
use std::{fmt::Display, ops::RangeInclusive, str::FromStr};

/// CloudFormation adds these to every request.
const ALWAYS_KNOWN: [&str; 2] = ["ServiceToken", "ServiceTimeout"];
const QUOTED_BYTES: usize = 80;

/// Names the property, the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadProperty(pub String);

pub type Parsed<T> = Result<T, BadProperty>;

pub struct Properties<'a> {
    /// Prefix for messages, such as `RoleMappings[2].`.
    path: String,
    values: &'a Map<String, Value>,
}

impl<'a> Properties<'a> {
    /// Refuses a name outside `known`, and suggests the nearest.
    pub fn read(value: &'a Value, known: &[&str]) -> Parsed<Self> {
        Self::at(String::new(), value, known)
    }

    fn at(path: String, value: &'a Value, known: &[&str]) -> Parsed<Self> {
        let Some(values) = value.as_object() else {
            let place = path.strip_suffix('.').unwrap_or("The properties");
            let names = known.join(", ");
            return Err(BadProperty(format!("{place} must be a map with keys from: {names}.")));
        };
        let accepted =
            |name: &str| known.contains(&name) || (path.is_empty() && ALWAYS_KNOWN.contains(&name));
        match values.keys().find(|name| !accepted(name)) {
            None => Ok(Self { path, values }),
            Some(name) => {
                let name = clip(name, QUOTED_BYTES);
                let hint = nearest(&name, known).map(|n| format!(" Did you mean {n}?"));
                let hint = hint.unwrap_or_default();
                Err(BadProperty(format!("Unknown property {path}{name}.{hint}")))
            }
        }
    }

    /// An error about `name`, to be read as "`name` `problem`."
    pub fn bad(&self, name: &str, problem: impl Display) -> BadProperty {
        BadProperty(format!("{}{name} {problem}.", self.path))
    }

    /// The text exactly as given.
    pub fn text(&self, name: &str) -> Parsed<Option<String>> {
        match self.values.get(name) {
            None | Some(Value::Null) => Ok(None),
            Some(value) => Ok(Some(self.scalar(name, value)?).filter(|text| !text.is_empty())),
        }
    }

    /// The text without surrounding spaces, parsed.
    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Parsed<Option<T>> {
        let text = self.text(name)?.unwrap_or_default();
        match text.trim() {
            "" => Ok(None),
            text => text.parse().map(Some).map_err(|cause| {
                self.bad(name, format_args!("is {:?}: {cause}", clip(text, QUOTED_BYTES)))
            }),
        }
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Parsed<T> {
        self.optional(name)?.ok_or_else(|| self.bad(name, "is required: give it a value"))
    }

    pub fn seconds(&self, name: &str, allowed: RangeInclusive<u32>) -> Parsed<Option<u32>> {
        match self.optional(name)? {
            Some(value) if !allowed.contains(&value) => {
                let (least, most) = allowed.into_inner();
                Err(self.bad(name, format_args!("is {value}: use {least} to {most} seconds")))
            }
            value => Ok(value),
        }
    }

    pub fn flag(&self, name: &str) -> Parsed<Option<bool>> {
        self.choice(name, &[("true", true), ("false", false)])
    }

    /// One of `choices`, in any letter case.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Parsed<Option<T>> {
        let Some(text) = self.optional::<String>(name)? else { return Ok(None) };
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text));
        found.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            let text = clip(&text, QUOTED_BYTES);
            self.bad(name, format_args!("is {text:?}: use one of {}", words.join(", ")))
        })
    }

    /// A list of texts, exactly as given. A single text is a list of one.
    pub fn texts(&self, name: &str) -> Parsed<Vec<String>> {
        match self.values.get(name) {
            Some(Value::Array(items)) => items.iter().map(|item| self.scalar(name, item)).collect(),
            _ => Ok(self.text(name)?.into_iter().collect()),
        }
    }

    /// Names given as a list or separated by commas.
    pub fn names(&self, name: &str) -> Parsed<Vec<String>> {
        let texts = self.texts(name)?;
        let names = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
        Ok(names.filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    pub fn object(&self, name: &str, known: &[&str]) -> Parsed<Option<Properties<'a>>> {
        let value = self.values.get(name).filter(|value| !is_blank(value));
        value.map(|value| Self::at(format!("{}{name}.", self.path), value, known)).transpose()
    }

    pub fn objects(&self, name: &str, known: &[&str]) -> Parsed<Vec<Properties<'a>>> {
        match self.values.get(name).filter(|value| !is_blank(value)) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => (items.iter().enumerate())
                .map(|(i, item)| Self::at(format!("{}{name}[{i}].", self.path), item, known))
                .collect(),
            Some(_) => Err(self.bad(name, "must be a list")),
        }
    }

    fn scalar(&self, name: &str, value: &Value) -> Parsed<String> {
        match value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(self.bad(name, "must hold text, not a list, a map or null")),
        }
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str() == Some("")
}

/// The known name that is the fewest edits away.
pub fn nearest<'k>(name: &str, known: &[&'k str]) -> Option<&'k str> {
    let name = name.to_lowercase();
    known.iter().copied().min_by_key(|k| strsim::damerau_levenshtein(&name, &k.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn an_unknown_name_is_refused_with_the_nearest() {
        let value = json!({"ServiceToken": "arn", "Rows": [{"Forse": "true"}]});
        let properties = Properties::read(&value, &["Rows"]).unwrap();
        let error = properties.objects("Rows", &["Name", "Force"]).err().unwrap();
        assert_eq!(error.0, "Unknown property Rows[0].Forse. Did you mean Force?");
    }

    #[test]
    fn quoted_and_bare_values_read_alike() {
        for value in [json!({"N": 3, "F": true}), json!({"N": " 3", "F": "True"})] {
            let properties = Properties::read(&value, &["N", "F"]).unwrap();
            assert_eq!(properties.required("N"), Ok(3));
            assert_eq!(properties.flag("F"), Ok(Some(true)));
        }
    }

    #[test]
    fn an_unset_parameter_is_absent() {
        let value = json!({"N": "", "L": [""]});
        let properties = Properties::read(&value, &["N", "L"]).unwrap();
        assert_eq!(properties.optional::<u32>("N"), Ok(None));
        assert_eq!(properties.names("L"), Ok(vec![]));
        assert_eq!(
            properties.required::<u32>("N").unwrap_err().0,
            "N is required: give it a value."
        );
    }
}
