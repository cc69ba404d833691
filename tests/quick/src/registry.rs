//! One type, for the tests of `Custom::RegisterType`.

use noderoll_core::registry::{TypeId, TypeKind};
use noderoll_sim::registry::ModelRegistry;
use serde_json::{Value, json};

pub const NAME: &str = "Shop::Db::Table";

pub fn table() -> TypeId {
    TypeId { kind: TypeKind::Resource, name: NAME.to_owned() }
}

pub fn url(package: &str) -> String {
    format!("s3://types/{package}")
}

pub fn properties(package: &str) -> Value {
    json!({"ServiceToken": "arn", "TypeName": NAME, "SchemaHandlerPackage": url(package)})
}

pub fn with(mut properties: Value, name: &str, value: &str) -> Value {
    properties[name] = value.into();
    properties
}

/// The live versions' packages in order, with a star on the default: `a b* c`.
pub fn packages(model: &ModelRegistry) -> String {
    let default = model.default_version(&table());
    let shown = model.live(&table()).into_iter().map(|(id, package)| {
        let star = if default == Some(id) { "*" } else { "" };
        format!("{}{star}", package.trim_start_matches(&url("")))
    });
    shown.collect::<Vec<_>>().join(" ")
}
