//! One of aws-auth's three lists, read as the authenticator reads it and edited in place.

use super::{Grant, Kind};
use crate::yaml;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

impl Kind {
    pub(super) const ALL: [Self; 3] = [Self::Role, Self::User, Self::Account];

    pub(super) fn list_name(self) -> &'static str {
        match self {
            Self::Role => "mapRoles",
            Self::User => "mapUsers",
            Self::Account => "mapAccounts",
        }
    }

    fn arn_field(self) -> &'static str {
        if self == Self::Role { "rolearn" } else { "userarn" }
    }
}

#[derive(Debug, Clone)]
pub struct Item {
    /// The ARN in lower case, or the account. Empty for an entry without one, such as `sso`.
    pub key: String,
    pub grant: Grant,
    pub value: Value,
}

impl Item {
    pub fn new(kind: Kind, name: String) -> Self {
        let key = name.to_lowercase();
        let value = match kind {
            Kind::Account => name.into(),
            _ => Map::from_iter([(kind.arn_field().to_owned(), name.into())]).into(),
        };
        Self { key, grant: Grant::default(), value }
    }

    pub fn read(kind: Kind, value: Value) -> Result<Self, String> {
        let (key, grant) = match (kind, &value) {
            (_, Value::Null) => (None, Grant::default()),
            (Kind::Account, Value::String(id)) => (Some(id.clone()), Grant::default()),
            (Kind::Account, Value::Number(id)) => (Some(id.to_string()), Grant::default()),
            (Kind::Account, _) => return Err("an account must be an id".to_owned()),
            (_, Value::Object(fields)) => {
                let grant = Grant::new(text(fields, "username")?, groups(fields)?);
                (text(fields, kind.arn_field())?, grant)
            }
            _ => return Err(format!("an entry must be a map with a {}", kind.arn_field())),
        };
        Ok(Self { key: key.unwrap_or_default().to_lowercase(), grant, value })
    }

    /// Changes only the fields that differ, and keeps the order of the groups that stay.
    pub fn set(&mut self, grant: Grant) {
        let Value::Object(fields) = &mut self.value else { return };
        if grant.username != self.grant.username {
            put(fields, "username", grant.username.clone().map(Value::from));
        }
        if grant.rights != self.grant.rights {
            let mut names = groups(fields).unwrap_or_default();
            names.retain(|name| grant.has_group(name));
            names.extend(grant.groups().filter(|g| !self.grant.has_group(g)).map(str::to_owned));
            put(fields, "groups", (!names.is_empty()).then(|| names.into()));
        }
        self.grant = grant;
    }
}

/// Go matches field names in any letter case, and the last in sorted order wins.
fn field<'a>(fields: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let spellings = fields.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
    spellings.max_by_key(|(key, _)| *key).map(|(_, value)| value).filter(|value| !value.is_null())
}

fn put(fields: &mut Map<String, Value>, name: &str, value: Option<Value>) {
    fields.retain(|key, _| !key.eq_ignore_ascii_case(name));
    fields.extend(value.map(|value| (name.to_owned(), value)));
}

fn text(fields: &Map<String, Value>, name: &str) -> Result<Option<String>, String> {
    match field(fields, name) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        Some(_) => Err(format!("{name} must be text, in quotes")),
    }
}

fn groups(fields: &Map<String, Value>) -> Result<Vec<String>, String> {
    let Some(value) = field(fields, "groups") else { return Ok(Vec::new()) };
    let names: Vec<Option<String>> = serde_json::from_value(value.clone())
        .map_err(|_| "groups must be a list of texts".to_owned())?;
    Ok(names.into_iter().flatten().collect())
}

/// The error names the line.
pub fn parse(kind: Kind, text: &str) -> Result<Vec<Item>, String> {
    // The authenticator takes these for an empty list.
    if matches!(text.trim(), "" | "``" | "\"\"" | "''") {
        return Ok(Vec::new());
    }
    let items: Option<Vec<Spanned<Value>>> =
        yaml::parse(text).map_err(|cause| cause.to_string())?;
    let read = |item: Spanned<Value>| {
        let line = item.referenced.line();
        Item::read(kind, item.value).map_err(|cause| format!("{cause} at line {line}"))
    };
    items.into_iter().flatten().map(read).collect()
}

/// What takes the place of each of a list's items, and then what is added at its end.
pub struct Edited {
    pub replacements: Vec<Option<Vec<Value>>>,
    pub added: Vec<Value>,
}

/// Keeps comments and layout where the result reads back right, and else writes the list anew.
pub fn rewrite(kind: Kind, text: &str, items: &[Item], edited: &Edited) -> String {
    let kept = items.iter().zip(&edited.replacements).flat_map(|(item, replacement)| {
        replacement.as_deref().unwrap_or(std::slice::from_ref(&item.value))
    });
    let expected: Vec<&Value> = kept.chain(&edited.added).collect();
    let reads_back = |text: &String| {
        let read = parse(kind, text);
        read.is_ok_and(|read| read.iter().map(|item| &item.value).eq(expected.iter().copied()))
    };
    splice(text, edited).filter(reads_back).unwrap_or_else(|| render(expected.iter().copied(), ""))
}

fn splice(text: &str, edited: &Edited) -> Option<String> {
    let starts_item =
        |rest: &str| rest.strip_prefix('-').is_some_and(|r| r.starts_with([' ', '\r', '\n']));
    let first = text.split_inclusive('\n').find(|line| starts_item(line.trim_start_matches(' ')));
    let indent = first.map_or("", |line| &line[..line.len() - line.trim_start_matches(' ').len()]);
    let mut replacements = edited.replacements.iter();
    let mut replacing = false;
    let mut result = String::new();
    for line in text.split_inclusive('\n') {
        if line.strip_prefix(indent).is_some_and(starts_item) {
            let replacement = replacements.next()?;
            replacing = replacement.is_some();
            result += &render(replacement.iter().flatten(), indent);
        }
        let content = line.trim_start();
        if !replacing || content.is_empty() || content.starts_with('#') {
            result += line;
        }
    }
    if !edited.added.is_empty() && !result.is_empty() && !result.ends_with('\n') {
        result.push('\n');
    }
    Some(result + &render(&edited.added, indent))
}

fn render<'a>(values: impl IntoIterator<Item = &'a Value>, indent: &str) -> String {
    let mut text = String::new();
    for value in values {
        let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else {
            text += &format!("{indent}- {}\n", inline(value));
            continue;
        };
        let mut fields: Vec<_> = fields.iter().collect();
        fields.sort_by_key(|(name, _)| (!name.ends_with("arn"), *name != "username"));
        for (i, (name, value)) in fields.into_iter().enumerate() {
            let (lead, name) = (if i == 0 { '-' } else { ' ' }, inline(&name.as_str().into()));
            text += &format!("{indent}{lead} {name}:");
            match value.as_array().filter(|list| !list.is_empty()) {
                Some(list) => {
                    text.extend(list.iter().map(|v| format!("\n{indent}    - {}", inline(v))))
                }
                None => text += &format!(" {}", inline(value)),
            }
            text.push('\n');
        }
    }
    text
}

/// The authenticator reads YAML 1.1, so only what is plain text in every version goes unquoted.
fn inline(value: &Value) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = |text: &&str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ":/_.@+=-{}".contains(c))
            && !text.ends_with(':')
            && text.parse::<f64>().is_err()
            && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
    };
    if let Some(text) = value.as_str().filter(is_plain) {
        return text.to_owned();
    }
    // JSON is YAML, but for the characters that YAML forbids or takes for line breaks.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}
