//! EKS access entries, whose tags record who owns what in them.

use super::{
    Grant, Kind, NodeType, Owner, Principal, Right,
    grant::MASTERS,
    mark::{self, OwnershipMark},
};
use jiff::Timestamp;
use std::collections::BTreeMap;

pub(super) const STANDARD: &str = "STANDARD";
pub(super) const CLUSTER_ADMIN: &str = "AmazonEKSClusterAdminPolicy";
const MARK_TAG: &str = "noderoll:owners:";
const LOCK_TAG: &str = "noderoll:lock:";
const TAG_CHARACTERS: usize = 256;
/// Ends the mark, so that tags left from a longer one are ignored.
const END: char = '.';
const RESERVED_USERNAMES: [&str; 5] = ["system:", "eks:", "aws:", "amazon:", "iam:"];

/// Each policy's namespaces. None means the whole cluster.
pub type Policies = BTreeMap<String, Vec<String>>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entry {
    pub principal: String,
    /// The entry's own, to tag it by. Empty until it is created.
    pub arn: String,
    /// EKS's word, such as `STANDARD` or `EC2_LINUX`.
    pub kind: String,
    pub grant: Grant,
    pub tags: BTreeMap<String, String>,
}

impl Entry {
    pub fn is_standard(&self) -> bool {
        self.kind == STANDARD
    }

    /// EKS fills in a node's name and groups itself.
    pub(super) fn editable(&self) -> Grant {
        if self.is_standard() { self.grant.clone() } else { Grant::default() }
    }

    pub(super) fn effective(&self) -> Grant {
        let node = NodeType::ALL.into_iter().find(|node| node.entry_type() == self.kind);
        node.map_or_else(|| self.grant.clone(), NodeType::grant)
    }

    /// The error completes "The record of who owns what ...".
    pub(super) fn mark(&self) -> Result<OwnershipMark, String> {
        let parts = (0..).map_while(|n| self.tags.get(&format!("{MARK_TAG}{n}")));
        let joined: String = parts.map(String::as_str).collect();
        let mut mark = OwnershipMark::default();
        if !joined.is_empty() {
            let bytes = joined.split_once(END).and_then(|(digits, _)| hex::decode(digits).ok());
            mark = mark::load(&bytes.ok_or("is damaged (a tag is missing or was edited)")?)?;
        }
        Ok(mark)
    }

    /// The tags that hold the mark.
    pub fn mark_tags(&self) -> BTreeMap<String, String> {
        let ours = self.tags.iter().filter(|(key, _)| key.starts_with(MARK_TAG));
        ours.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// EKS has no conditional write, so writers take turns by tagging the entry until some time.
    pub fn lock_tag(owner: &Owner) -> String {
        format!("{LOCK_TAG}{owner}")
    }

    /// Every lock's tag, and whether it still holds.
    pub fn locks(&self, now: Timestamp) -> impl Iterator<Item = (&String, bool)> {
        let locks = self.tags.iter().filter(|(key, _)| key.starts_with(LOCK_TAG));
        locks.map(move |(key, until)| (key, until.parse().is_ok_and(|end: Timestamp| end > now)))
    }

    pub fn policies(&self) -> Policies {
        let mut policies = Policies::new();
        for right in &self.grant.rights {
            if let Right::Policy { policy, namespace } = right {
                policies.entry(policy.clone()).or_default().extend(namespace.clone());
            }
        }
        policies
    }
}

/// Tag values allow few characters, so the JSON goes in hexadecimal.
pub(super) fn tags_of(mark: &OwnershipMark) -> BTreeMap<String, String> {
    if mark.claims.is_empty() {
        return BTreeMap::new();
    }
    let text: Vec<char> = hex::encode(mark::store(mark)).chars().chain([END]).collect();
    let parts = text.chunks(TAG_CHARACTERS).enumerate();
    parts.map(|(n, part)| (format!("{MARK_TAG}{n}"), part.iter().collect())).collect()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EntryChange {
    pub before: Option<Entry>,
    /// Its tags are only those of the mark.
    pub after: Option<Entry>,
    /// A mark that claims the old rights and the new. It is written first, so that after a crash
    /// neither is taken for someone else's.
    pub meanwhile: BTreeMap<String, String>,
}

impl EntryChange {
    pub fn takes_away(&self) -> bool {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => !after.grant.includes(&before.grant),
            (before, _) => before.is_some(),
        }
    }
}

pub(super) fn policy_arn(principal: &Principal, name: &str) -> String {
    format!("arn:{}:eks::aws:cluster-access-policy/{name}", principal.partition())
}

fn cluster_admin_policy(principal: &Principal) -> Right {
    Right::Policy { policy: policy_arn(principal, CLUSTER_ADMIN), namespace: None }
}

/// The type and content of the entry that means the same as a mapping, or why none can.
pub(super) fn translate(
    principal: &Principal,
    grant: &Grant,
) -> Result<(&'static str, Grant), String> {
    if principal.kind == Kind::Account {
        return Err("an entry cannot map a whole account".to_owned());
    }
    if principal.is_service_linked() {
        return Err("EKS makes none for a service-linked role".to_owned());
    }
    if let Some(node) = NodeType::of(grant) {
        if principal.kind != Kind::Role {
            return Err("only a role can be a node's".to_owned());
        }
        return Ok((node.entry_type(), Grant::default()));
    }
    if let Some(name) = &grant.username {
        if let Some(prefix) = RESERVED_USERNAMES.iter().find(|prefix| name.starts_with(*prefix)) {
            return Err(format!("its username cannot start with {prefix}"));
        }
        let rest = name.replace("{{SessionName}}", "").replace("{{SessionNameRaw}}", "");
        if rest.contains("{{") {
            return Err(
                "its username can hold only {{SessionName}} and {{SessionNameRaw}}".to_owned()
            );
        }
        if name.split_once("{{").is_some_and(|(before, _)| !before.contains(':')) {
            return Err("its username needs a colon before {{SessionName}}".to_owned());
        }
    }
    let mut translated = grant.clone();
    if translated.rights.remove(&Right::Group(MASTERS.to_owned())) {
        translated
            .absorb(&Grant { username: None, rights: [cluster_admin_policy(principal)].into() });
    }
    if let Some(group) = translated.groups().find(|group| group.starts_with("system:")) {
        return Err(format!("it cannot hold the group {group}"));
    }
    Ok((STANDARD, translated))
}
