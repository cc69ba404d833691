//! Who asked for what in one principal's mapping, and what was there before anyone did.

use super::Grant;
use crate::digest;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{collections::BTreeMap, fmt};

const FORMAT: u64 = 1;
const ID_PREFIX: &str = "authmap-";

/// One resource of one stack.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Owner(String);

impl Owner {
    pub fn new(stack_id: &str, logical_id: &str) -> Self {
        Self(digest(&[stack_id, logical_id])[..10].to_owned())
    }

    /// It names the cluster, so that moving to another one is a replacement.
    pub fn physical_id(&self, cluster: &str) -> String {
        format!("{self}-{cluster}")
    }

    pub fn from_physical_id(id: &str) -> Option<Self> {
        let owner = id.strip_prefix(ID_PREFIX)?.split('-').next()?;
        (owner.len() == 10).then(|| Self(owner.to_owned()))
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ID_PREFIX}{}", self.0)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnershipMark {
    #[serde(rename = "by")]
    pub claims: BTreeMap<Owner, Grant>,
    /// The part that is not ours. `None` if the mapping exists only because of the claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<Grant>,
    /// Earlier aws-auth entries for the same ARN, which had no effect and which we took out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadowed: Vec<Value>,
    /// An access entry may not yet hold what the claims say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
}

impl OwnershipMark {
    /// What the mapping should hold. `None` if it should not exist.
    pub fn merged(&self) -> Option<Grant> {
        self.found.iter().chain(self.claims.values()).fold(None, |merged, grant| {
            let mut merged: Grant = merged.unwrap_or_default();
            merged.absorb(grant);
            Some(merged)
        })
    }

    /// Counts what others did since our last write as theirs, so that it outlives our claims.
    pub fn observe(&mut self, current: Option<&Grant>) {
        let finished = !std::mem::take(&mut self.unfinished);
        let (Some(current), false) = (current, self.claims.is_empty()) else {
            self.found = current.cloned();
            return;
        };
        let written = self.merged().unwrap_or_default();
        let added = current.rights.iter().filter(|right| !written.covers(right));
        let added: Vec<_> = added.cloned().collect();
        if !added.is_empty() {
            // The mapping now outlives us, and so must keep a name.
            let named = || Grant { username: current.username.clone(), ..Grant::default() };
            self.found.get_or_insert_with(named).rights.extend(added);
        }
        if let Some(found) = &mut self.found {
            found.rights.retain(|right| current.covers(right));
            if finished && current.username != written.username {
                found.username.clone_from(&current.username);
            }
        }
    }

    /// Ends `owner`'s claim and leaves the mapping as it is, as if someone else had made it.
    pub fn disown(&mut self, owner: &Owner, current: Option<&Grant>) {
        if let (Some(claim), Some(current)) = (self.claims.remove(owner), current) {
            let rights = claim.rights.into_iter().filter(|right| current.covers(right)).collect();
            let kept = Grant { username: current.username.clone(), rights };
            self.found.get_or_insert_default().absorb(&kept);
        }
    }

    /// Another owner that gives the principal a different username.
    pub fn rival(&self, owner: &Owner, wanted: &Grant) -> Option<(&Owner, &str)> {
        let wanted = wanted.username.as_ref()?;
        self.claims.iter().find_map(|(other, claim)| {
            let name = claim.username.as_ref().filter(|name| other != owner && *name != wanted)?;
            Some((other, name.as_str()))
        })
    }
}

pub fn store(owners: &impl Serialize) -> String {
    json!({"format": FORMAT, "owners": owners}).to_string()
}

/// The error completes "The record of who owns what ...".
pub fn load<T: DeserializeOwned>(stored: &[u8]) -> Result<T, String> {
    let damaged = |cause| format!("is damaged ({cause})");
    let whole: Value = serde_json::from_slice(stored).map_err(damaged)?;
    match whole["format"].as_u64() {
        Some(FORMAT) => T::deserialize(&whole["owners"]).map_err(damaged),
        Some(format) => Err(format!("has format {format}, which needs a newer noderoll")),
        None => Err("is damaged (it has no format)".to_owned()),
    }
}
