//! Registering a version of a CloudFormation type, and taking it away again.

mod mark;
mod reasons;
mod removal;
mod wanted;

pub use mark::{Holding, NewerFormat, TypeMark};
pub use reasons::{explain_refusal, is_quota};
pub use removal::{Removal, earlier_defaults, former_defaults, plan_removal};
pub use wanted::{Logging, Submission, Wanted};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TypeKind {
    Resource,
    Module,
    Hook,
}

impl TypeKind {
    const WORDS: [(&str, Self); 3] =
        [("RESOURCE", Self::Resource), ("MODULE", Self::Module), ("HOOK", Self::Hook)];

    /// The registry's word.
    pub fn word(self) -> &'static str {
        match self {
            Self::Resource => "RESOURCE",
            Self::Module => "MODULE",
            Self::Hook => "HOOK",
        }
    }

    pub fn from_word(word: &str) -> Option<Self> {
        Self::WORDS.into_iter().find(|(known, _)| *known == word).map(|(_, kind)| kind)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TypeId {
    pub kind: TypeKind,
    pub name: String,
}

/// A live version of a type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    /// Such as `00000007`. Later versions have greater ids.
    pub id: String,
    pub arn: String,
    pub is_default: bool,
}

impl Version {
    pub fn type_arn(&self) -> &str {
        self.arn.rsplit_once('/').map_or(&self.arn, |(type_arn, _)| type_arn)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Registration {
    /// Also any status that this version does not know.
    InProgress,
    Complete {
        version_id: String,
    },
    Failed {
        reason: String,
    },
}

#[cfg(test)]
fn listing(ids: &[&str], default: &str) -> Vec<Version> {
    let version = |id: &&str| Version {
        id: (*id).to_owned(),
        arn: format!("arn:aws:cloudformation:us-east-1:111122223333:type/resource/A-B-C/{id}"),
        is_default: *id == default,
    };
    ids.iter().map(version).collect()
}
