//! The physical id, which is the only record of which version a resource owns.
//!
//! A new version gives a new id, so CloudFormation itself asks for the loser's removal: the old
//! version after an update, the new one after a rollback.

use super::{TypeId, TypeKind};
use std::fmt;

const PREFIX: &str = "noderoll-type/";
const FORMAT: &str = "1";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeMark {
    pub of: TypeId,
    /// Of the submission that made the version.
    pub fingerprint: String,
    pub holding: Holding,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holding {
    /// `earlier_defaults` are the versions that held the default before it, latest first.
    Version { id: String, earlier_defaults: Vec<String> },
    /// A registration whose end was not seen.
    Registration { token: String },
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "This resource's physical id is in a format that this noderoll cannot read, so nothing was \
     changed. Deploy the newer noderoll that created it, then try again."
)]
pub struct NewerFormat;

impl TypeMark {
    /// `None` for an id that names no version, such as that of a failed Create.
    pub fn read(physical_id: &str) -> Result<Option<Self>, NewerFormat> {
        let Some(fields) = physical_id.strip_prefix(PREFIX) else { return Ok(None) };
        let fields: Vec<&str> = fields.split('/').collect();
        let [FORMAT, kind, name, fingerprint, ref held @ ..] = fields[..] else {
            return Err(NewerFormat);
        };
        let holding = match held {
            ["version", id, earlier @ ..] => Holding::Version {
                id: (*id).to_owned(),
                earlier_defaults: earlier.iter().map(|id| (*id).to_owned()).collect(),
            },
            ["registration", token] => Holding::Registration { token: (*token).to_owned() },
            _ => return Err(NewerFormat),
        };
        let of = TypeId { kind: TypeKind::from_word(kind).ok_or(NewerFormat)?, name: name.into() };
        Ok(Some(Self { of, fingerprint: fingerprint.to_owned(), holding }))
    }

    pub fn earlier_defaults(&self) -> &[String] {
        match &self.holding {
            Holding::Version { earlier_defaults, .. } => earlier_defaults,
            Holding::Registration { .. } => &[],
        }
    }
}

impl fmt::Display for TypeMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { of, fingerprint, holding } = self;
        write!(f, "{PREFIX}{FORMAT}/{}/{}/{fingerprint}/", of.kind.word(), of.name)?;
        match holding {
            Holding::Registration { token } => write!(f, "registration/{token}"),
            Holding::Version { id, earlier_defaults } => {
                write!(f, "version/{id}")?;
                earlier_defaults.iter().try_for_each(|earlier| write!(f, "/{earlier}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_stacks_hold_read_back_the_same() {
        for id in [
            "noderoll-type/1/RESOURCE/Shop::Db::Table/ab12/version/00000003",
            "noderoll-type/1/MODULE/Shop::Db::Table::MODULE/ab12/version/00000003/00000002/00000001",
            "noderoll-type/1/HOOK/Shop::Db::Check/ab12/registration/f9f2a953-75bf",
        ] {
            assert_eq!(TypeMark::read(id).unwrap().unwrap().to_string(), id);
        }
    }

    #[test]
    fn an_id_from_elsewhere_owns_nothing() {
        let version = "arn:aws:cloudformation:us-east-1:111122223333:type/resource/A-B-C/00000001";
        for id in ["", "noderoll-0a1b2c", version] {
            assert_eq!(TypeMark::read(id), Ok(None));
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let id = "noderoll-type/2/RESOURCE/Shop::Db::Table/ab12/version/00000003";
        assert_eq!(TypeMark::read(id), Err(NewerFormat));
    }
}
