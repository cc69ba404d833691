//! The properties of `Custom::RegisterType`.

use super::{TypeId, TypeKind};
use crate::{Parsed, Properties, digest};
use serde_json::Value;

const RESERVED: [&str; 6] = ["Alexa", "AMZN", "Amazon", "AWS", "Custom", "Dev"];
const MODULE_SUFFIX: &str = "::MODULE";
const LONGEST_PACKAGE_URL: usize = 4096;
const LONGEST_ROLE_ARN: usize = 256;
const LONGEST_LOG_GROUP: usize = 512;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wanted {
    pub submission: Submission,
    pub set_as_default: bool,
}

/// What RegisterType takes. A change to any of it makes a new version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Submission {
    pub of: TypeId,
    pub package: String,
    pub execution_role: Option<String>,
    pub logging: Option<Logging>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Logging {
    pub role: String,
    pub group: String,
}

impl Submission {
    pub fn fingerprint(&self) -> String {
        digest(&[
            self.of.kind.word(),
            &self.of.name,
            &self.package,
            self.execution_role.as_deref().unwrap_or_default(),
            self.logging.as_ref().map_or("", |logging| &logging.role),
            self.logging.as_ref().map_or("", |logging| &logging.group),
        ])
    }
}

impl Wanted {
    pub const PROPERTIES: &[&str] = &[
        "TypeName",
        "Type",
        "SchemaHandlerPackage",
        "ExecutionRoleArn",
        "LogRoleArn",
        "LogGroupName",
        "SetAsDefault",
    ];

    pub fn read(value: &Value) -> Parsed<Self> {
        let properties = Properties::read(value, Self::PROPERTIES)?;
        let submission = Submission {
            of: read_type(&properties)?,
            package: read_package(&properties)?,
            execution_role: read_role(&properties, "ExecutionRoleArn")?,
            logging: read_logging(&properties)?,
        };
        Ok(Self { submission, set_as_default: properties.flag("SetAsDefault")?.unwrap_or(true) })
    }
}

fn read_type(properties: &Properties) -> Parsed<TypeId> {
    let name: String = properties.required("TypeName")?;
    let module_stem = name.strip_suffix(MODULE_SUFFIX).filter(|stem| stem.split("::").count() == 3);
    let parts: Vec<&str> = module_stem.unwrap_or(&name).split("::").collect();
    let well_formed = |part: &&str| {
        (2..=64).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    if parts.len() != 3 || !parts.iter().all(well_formed) {
        let form = "must read Organization::Service::Name, each part 2 to 64 letters or digits";
        return Err(properties.bad("TypeName", form));
    }
    if RESERVED.contains(&parts[0]) {
        let problem = format!("starts with {}, which is reserved: use your own name", parts[0]);
        return Err(properties.bad("TypeName", problem));
    }
    let kind = match (properties.choice("Type", &TypeKind::WORDS)?, module_stem.is_some()) {
        (None | Some(TypeKind::Module), true) => TypeKind::Module,
        (None, false) => TypeKind::Resource,
        (Some(kind), false) if kind != TypeKind::Module => kind,
        _ => {
            let problem = "must be MODULE when, and only when, TypeName ends in ::MODULE";
            return Err(properties.bad("Type", problem));
        }
    };
    Ok(TypeId { kind, name })
}

/// The URL may be signed, so no message quotes it.
fn read_package(properties: &Properties) -> Parsed<String> {
    let url: String = properties.required("SchemaHandlerPackage")?;
    let place = url.strip_prefix("s3://").or_else(|| url.strip_prefix("https://"));
    let (bucket, key) = place.and_then(|place| place.split_once('/')).unwrap_or_default();
    if bucket.is_empty() || key.is_empty() || url.len() > LONGEST_PACKAGE_URL {
        let form = format!(
            "must be the package's S3 URL, such as s3://bucket/type.zip, in at most \
             {LONGEST_PACKAGE_URL} characters"
        );
        return Err(properties.bad("SchemaHandlerPackage", form));
    }
    Ok(url)
}

fn read_role(properties: &Properties, name: &str) -> Parsed<Option<String>> {
    let Some(arn) = properties.optional::<String>(name)? else { return Ok(None) };
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "iam", "", _, role]
            if role.starts_with("role/") && arn.len() <= LONGEST_ROLE_ARN =>
        {
            Ok(Some(arn))
        }
        _ => Err(properties.bad(name, "must be a role's ARN: use !GetAtt Role.Arn, not !Ref Role")),
    }
}

fn read_logging(properties: &Properties) -> Parsed<Option<Logging>> {
    let is_group_name = |name: &str| {
        name.len() <= LONGEST_LOG_GROUP
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_/#".contains(c))
    };
    match (read_role(properties, "LogRoleArn")?, properties.optional::<String>("LogGroupName")?) {
        (None, None) => Ok(None),
        (Some(role), Some(group)) if is_group_name(&group) => Ok(Some(Logging { role, group })),
        (Some(_), Some(_)) => Err(properties.bad(
            "LogGroupName",
            format_args!(
                "must be a name, not an ARN, of at most {LONGEST_LOG_GROUP} letters, digits and .-_/#"
            ),
        )),
        _ => Err(properties.bad("LogRoleArn", "and LogGroupName go together: give both or neither")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const ROLE: &str = "arn:aws-cn:iam::111122223333:role/path/run";

    fn read(changes: Value) -> Parsed<Wanted> {
        let mut value = json!({"TypeName": "Shop::Db::Table", "SchemaHandlerPackage": "s3://b/k"});
        value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Wanted::read(&value)
    }

    #[test]
    fn the_kind_follows_the_name_unless_it_is_given() {
        for (changes, kind) in [
            (json!({}), TypeKind::Resource),
            (json!({"Type": "hook"}), TypeKind::Hook),
            (json!({"TypeName": "Shop::Db::Table::MODULE"}), TypeKind::Module),
            (json!({"TypeName": "Shop::Db::MODULE"}), TypeKind::Resource),
            (json!({"TypeName": "AWSQS::EKS::Cluster"}), TypeKind::Resource),
        ] {
            assert_eq!(read(changes).unwrap().submission.of.kind, kind);
        }
    }

    #[test]
    fn a_bad_property_is_named_with_its_fix() {
        for (changes, words) in [
            (json!({"TypeName": ""}), "TypeName is required"),
            (json!({"TypeName": "Shop::Table"}), "Organization::Service::Name"),
            (json!({"TypeName": "Shop::Db::Ta/ble"}), "letters or digits"),
            (json!({"TypeName": "AWS::EKS::Cluster"}), "AWS, which is reserved"),
            (json!({"Type": "MODULE"}), "ends in ::MODULE"),
            (json!({"Type": "HOOK", "TypeName": "Shop::Db::Table::MODULE"}), "must be MODULE"),
            (json!({"SchemaHandlerPackage": "./type.zip"}), "s3://bucket/type.zip"),
            (json!({"SchemaHandlerPackage": "s3://bucket/"}), "s3://bucket/type.zip"),
            (json!({"ExecutionRoleArn": "run"}), "!GetAtt Role.Arn"),
            (json!({"LogRoleArn": ROLE}), "both or neither"),
            (json!({"LogGroupName": "logs"}), "both or neither"),
            (json!({"LogRoleArn": ROLE, "LogGroupName": "arn:aws:logs"}), "not an ARN"),
            (json!({"SetDefault": "true"}), "Did you mean SetAsDefault?"),
        ] {
            let error = read(changes).unwrap_err().0;
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn only_what_the_registry_is_sent_changes_the_fingerprint() {
        let fingerprint = |changes| read(changes).unwrap().submission.fingerprint();
        let same = json!({"SetAsDefault": false, "Type": "RESOURCE", "ExecutionRoleArn": ""});
        assert_eq!(fingerprint(same), fingerprint(json!({})));
        let different = [
            json!({}),
            json!({"Type": "HOOK"}),
            json!({"TypeName": "Shop::Db::Index"}),
            json!({"SchemaHandlerPackage": "s3://b/k2"}),
            json!({"ExecutionRoleArn": ROLE}),
            json!({"LogRoleArn": ROLE, "LogGroupName": "a"}),
            json!({"LogRoleArn": ROLE, "LogGroupName": "b"}),
            json!({"LogRoleArn": format!("{ROLE}2"), "LogGroupName": "b"}),
        ];
        let count = different.len();
        assert_eq!(std::collections::BTreeSet::from(different.map(fingerprint)).len(), count);
    }
}
