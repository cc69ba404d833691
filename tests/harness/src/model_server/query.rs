//! The query protocol: a form in, XML out.

use super::invalid;
use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use noderoll_ports::{Call, CallError, Fault};
use quick_xml::escape::escape;
use serde_json::{Value, json};
use std::{collections::BTreeMap, str::FromStr};

pub const REQUEST_ID: &str = "7a62c49f-347e-4fc4-9331-6e8eEXAMPLE";

pub struct Form(BTreeMap<String, String>);

impl Form {
    pub fn parse(body: &str) -> Self {
        Self(url::form_urlencoded::parse(body.as_bytes()).into_owned().collect())
    }

    pub fn action(&self) -> &str {
        self.get("Action").unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Call<&str> {
        self.get(name).ok_or_else(|| invalid(format!("{name} must not be null")))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Call<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| invalid(format!("{name} is not valid")));
        self.get(name).map(parse).transpose()
    }

    /// The values of `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<String> {
        (1..).map_while(|n| self.0.get(&format!("{name}.{n}")).cloned()).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Refuses a page size that the service would.
    pub fn limit(&self, name: &str, most: u32) -> Call<()> {
        match self.parsed::<u32>(name)? {
            Some(size) if size > most => Err(invalid(format!("{name} must be at most {most}"))),
            _ => Ok(()),
        }
    }
}

pub struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &str, message: &str) -> Self {
        Self { status, code: code.to_owned(), message: message.to_owned() }
    }
}

/// The errors that query services share.
impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        match error.fault {
            Fault::Throttled => Self::new(400, "Throttling", "Rate exceeded"),
            Fault::Unavailable => Self::new(500, "InternalFailure", super::words(&error)),
            Fault::Credentials => Self::new(403, "ExpiredToken", super::words(&error)),
            Fault::Denied => Self::new(403, "AccessDenied", super::words(&error)),
            _ => Self::new(400, "ValidationError", super::words(&error)),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let side = if self.status < 500 { "Sender" } else { "Receiver" };
        let error = json!({ "Type": side, "Code": self.code, "Message": self.message });
        let body = json!({ "Error": error, "RequestId": REQUEST_ID });
        document(self.status, "ErrorResponse", None, &body, "member")
    }
}

/// Wraps `result` as every query service but EC2 does.
pub fn reply(form: &Form, namespace: &str, result: Result<Value, Refusal>) -> Response {
    let action = form.action();
    match result {
        Err(refusal) => refusal.into_response(),
        Ok(result) => {
            let metadata = json!({ "RequestId": REQUEST_ID });
            let body = json!({ format!("{action}Result"): result, "ResponseMetadata": metadata });
            document(200, &format!("{action}Response"), Some(namespace), &body, "member")
        }
    }
}

/// An array's entries become `entry` elements, and a null is left out.
pub fn document(
    status: u16,
    root: &str,
    namespace: Option<&str>,
    body: &Value,
    entry: &str,
) -> Response {
    let namespace = namespace.map(|uri| format!(" xmlns=\"{uri}\"")).unwrap_or_default();
    // The SDK expects an operation's result before the metadata, whatever their names.
    let mut children: Vec<_> = body.as_object().into_iter().flatten().collect();
    children.sort_by_key(|(name, _)| *name == "ResponseMetadata");
    let inside: String = children.iter().map(|(name, value)| element(name, value, entry)).collect();
    let status = StatusCode::from_u16(status).expect("a status of the model's own");
    let xml = format!("<{root}{namespace}>\n{inside}</{root}>\n");
    (status, [(CONTENT_TYPE, "text/xml")], xml).into_response()
}

fn element(name: &str, value: &Value, entry: &str) -> String {
    let inside: String = match value {
        Value::Null => return String::new(),
        Value::String(text) => escape(text.as_str()).into_owned(),
        Value::Array(items) => items.iter().map(|item| element(entry, item, entry)).collect(),
        Value::Object(fields) => fields.iter().map(|(k, v)| element(k, v, entry)).collect(),
        scalar => scalar.to_string(),
    };
    if inside.is_empty() { format!("<{name}/>\n") } else { format!("<{name}>{inside}</{name}>\n") }
}
