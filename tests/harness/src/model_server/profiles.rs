//! IAM, in which each instance profile holds the role of the same name.

use super::{
    ACCOUNT,
    query::{Form, reply},
};
use axum::response::Response;
use serde_json::json;

pub const VERSION: &str = "2010-05-08";

pub fn answer(form: &Form) -> Response {
    let role = form
        .required("InstanceProfileName")
        .map(|name| format!("arn:aws:iam::{ACCOUNT}:role/{name}"));
    let profile = role.map(|arn| json!({"InstanceProfile": {"Roles": [{"Arn": arn}]}}));
    reply(form, "https://iam.amazonaws.com/doc/2010-05-08/", profile.map_err(Into::into))
}
