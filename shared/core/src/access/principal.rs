//! An IAM role, user or account, as the authenticator compares them.

use std::{fmt, str::FromStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Role,
    User,
    Account,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Principal {
    pub kind: Kind,
    /// An ARN as it was given, or an account's id.
    pub given: String,
}

impl Principal {
    pub fn account(id: &str) -> Option<Self> {
        is_account(id).then(|| Self { kind: Kind::Account, given: id.to_owned() })
    }

    /// As aws-auth needs it: a session's ARN does not show its role's path.
    pub fn without_path(&self) -> String {
        match (self.kind, self.given.split_once(":role/"), self.given.rsplit_once('/')) {
            (Kind::Role, Some((start, _)), Some((_, name))) => format!("{start}:role/{name}"),
            _ => self.given.clone(),
        }
    }

    /// The same for every spelling of one principal.
    pub fn key(&self) -> String {
        self.without_path().to_lowercase()
    }

    /// The key of an ARN that AWS gave us.
    pub fn key_of(arn: &str) -> String {
        arn.parse::<Self>().map_or_else(|_| arn.to_lowercase(), |principal| principal.key())
    }

    /// aws-auth spells such a role without its path, so its reserved name counts too.
    pub fn is_service_linked(&self) -> bool {
        self.given.contains(":role/aws-service-role/")
            || self.key().contains(":role/awsservicerolefor")
    }

    pub fn partition(&self) -> &str {
        self.given.split(':').nth(1).unwrap_or("aws")
    }
}

impl FromStr for Principal {
    type Err = &'static str;

    fn from_str(arn: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "use an IAM ARN such as arn:aws:iam::111122223333:role/name";
        let parts: Vec<&str> = arn.splitn(6, ':').collect();
        let ["arn", partition, service, "", account, resource] = parts[..] else {
            return Err(EXPECTED);
        };
        let printable = arn.bytes().all(|byte| byte.is_ascii_graphic());
        if !partition.starts_with("aws") || !is_account(account) || !printable {
            return Err(EXPECTED);
        }
        let kind = match (service, resource.split_once('/')) {
            _ if resource.ends_with('/') => return Err(EXPECTED),
            _ if resource.contains('*') => return Err("name one principal, with no wildcard"),
            ("iam", Some(("role", _))) => Kind::Role,
            ("iam", Some(("user", _))) | ("sts", Some(("federated-user", _))) => Kind::User,
            ("iam", None) if resource == "root" => Kind::User,
            ("iam", Some(("instance-profile", _))) => {
                return Err("use the ARN of the instance profile's role");
            }
            ("sts", Some(("assumed-role", _))) => {
                return Err("use the role's ARN (arn:aws:iam::...:role/name), not a session's");
            }
            _ => return Err(EXPECTED),
        };
        Ok(Self { kind, given: arn.to_owned() })
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.given)
    }
}

fn is_account(id: &str) -> bool {
    id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_digit())
}
