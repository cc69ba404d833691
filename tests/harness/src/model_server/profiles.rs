//! IAM, in which each instance profile holds the role of the same name, and every caller is one user.

use super::{
    ACCOUNT,
    query::{Form, reply},
};
use axum::response::Response;
use serde_json::json;

pub const VERSION: &str = "2010-05-08";
pub const STS_VERSION: &str = "2011-06-15";

pub fn answer(form: &Form) -> Response {
    let role = form
        .required("InstanceProfileName")
        .map(|name| format!("arn:aws:iam::{ACCOUNT}:role/{name}"));
    let profile = role.map(|arn| json!({"InstanceProfile": {"Roles": [{"Arn": arn}]}}));
    reply(form, "https://iam.amazonaws.com/doc/2010-05-08/", profile.map_err(Into::into))
}

pub fn identity(form: &Form) -> Response {
    let caller = json!({"Account": ACCOUNT, "Arn": format!("arn:aws:iam::{ACCOUNT}:user/tester")});
    reply(form, "https://sts.amazonaws.com/doc/2011-06-15/", Ok(caller))
}
