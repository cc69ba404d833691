//! From what one resource wants and what the cluster has, to what must be written.

mod in_entries;
mod in_map;

use super::{
    AuthMap, Entry, EntryChange, Facts, Grant, Mapping, Owner, Principal, Right,
    grant::NODES,
    guard::{Access, losers, refusals},
    mark::OwnershipMark,
};
use crate::{Code, Finding, Severity, fleet::AuthenticationMode as Mode};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub struct Wish<'a> {
    pub owner: &'a Owner,
    /// Empty on Delete.
    pub wanted: &'a BTreeMap<String, Mapping>,
    /// The function's own role, as a `Principal::key`.
    pub own_role: Option<&'a str>,
    pub may_leave: MayLeave,
}

/// Which mappings that must not change stay and are disowned, in place of refusing the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MayLeave {
    Nothing,
    /// For a Delete. Nobody keeps access that way.
    NodeRoles,
    /// For the deletion of a whole stack, which may be about to delete the cluster as that admin.
    NodeRolesAndLastAdmin,
    /// For a rollback, which must not get stuck.
    Anything,
}

impl MayLeave {
    fn covers(self, code: Code) -> bool {
        match code {
            _ if self == Self::Anything => true,
            Code::RoleInUse | Code::RoleMaybeInUse => self != Self::Nothing,
            Code::LastAdmin => self == Self::NodeRolesAndLastAdmin,
            _ => false,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Observed {
    pub mode: Mode,
    /// Not looked at in `API` mode.
    pub map: AuthMap,
    /// By `Principal::key`: those of the old and the new mappings, or all when there are `facts`.
    pub entries: BTreeMap<String, Entry>,
    pub facts: Option<Facts>,
}

#[derive(Debug, Clone, Default)]
pub struct AccessPlan {
    /// What aws-auth becomes, if it changes.
    pub map: Option<AuthMap>,
    pub entries: Vec<EntryChange>,
    pub changes: Vec<Change>,
    pub findings: Vec<Finding>,
    /// Someone loses something, and no guard has run: plan again with `facts` before writing.
    pub needs_facts: bool,
    /// The loser is a role of nodes, so the facts must include them.
    pub needs_nodes: bool,
}

/// One principal's difference, for people to read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Change {
    /// `aws-auth` or `access entry`.
    pub place: &'static str,
    pub principal: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl AccessPlan {
    pub fn is_refused(&self) -> bool {
        self.findings.iter().any(Finding::blocks)
    }

    pub fn writes_nothing(&self) -> bool {
        self.map.is_none() && self.entries.is_empty()
    }
}

/// A plan that is refused holds no writes.
pub fn plan(wish: &Wish, observed: &Observed) -> AccessPlan {
    let mut held = BTreeSet::new();
    let mut left = Vec::new();
    loop {
        let (mut plan, refused) = match Draft::make(wish, observed, &held) {
            Ok(made) => made,
            Err(finding) => return AccessPlan { findings: vec![finding], ..AccessPlan::default() },
        };
        let leavable = refused.iter().filter(|(_, finding)| wish.may_leave.covers(finding.code));
        if leavable.filter(|(key, _)| held.insert(key.clone())).count() > 0 {
            let staying = refused.into_iter().filter(|(key, _)| held.contains(key));
            left.extend(staying.map(|(_, finding)| Finding {
                severity: Severity::Warning,
                message: format!("Left in place: {}", finding.message),
                fix: "Change it by hand when that is safe.".to_owned(),
                ..finding
            }));
            continue;
        }
        plan.findings.extend(refused.into_iter().map(|(_, finding)| finding).chain(left));
        plan.findings.sort();
        if plan.is_refused() {
            (plan.map, plan.entries, plan.needs_facts) = (None, Vec::new(), false);
        }
        return plan;
    }
}

struct Draft<'a> {
    wish: &'a Wish<'a>,
    observed: &'a Observed,
    /// Principals to leave as they are.
    held: &'a BTreeSet<String>,
    /// Of the aws-auth mappings that this resource has or had a claim on.
    marks: BTreeMap<String, OwnershipMark>,
    before: Access,
    after: Access,
    plan: AccessPlan,
    refused: Vec<(String, Finding)>,
}

impl<'a> Draft<'a> {
    fn make(
        wish: &'a Wish,
        observed: &'a Observed,
        held: &'a BTreeSet<String>,
    ) -> Result<(AccessPlan, Vec<(String, Finding)>), Finding> {
        let mut draft = Self {
            wish,
            observed,
            held,
            marks: BTreeMap::new(),
            before: Access::new(),
            after: Access::new(),
            plan: AccessPlan::default(),
            refused: Vec::new(),
        };
        if observed.mode != Mode::Api {
            draft.merge_into_map()?;
        }
        if observed.mode != Mode::ConfigMap {
            let keys: BTreeSet<_> = observed.entries.keys().chain(wish.wanted.keys()).collect();
            keys.into_iter().for_each(|key| draft.merge_into_entry(key));
        }
        let Self { before, after, mut plan, mut refused, .. } = draft;
        match &observed.facts {
            Some(facts) => {
                for (key, finding) in refusals(&before, &after, wish.own_role, facts) {
                    if finding.blocks() {
                        refused.push((key, finding));
                    } else {
                        plan.findings.push(finding);
                    }
                }
            }
            None => {
                plan.needs_facts = losers(&before, &after).next().is_some();
                plan.needs_nodes = losers(&before, &after).any(|(_, had)| had.has_group(NODES));
            }
        }
        Ok((plan, refused))
    }

    fn claim(
        &mut self,
        key: &str,
        mark: &mut OwnershipMark,
        claim: Option<Grant>,
        current: Option<&Grant>,
    ) {
        let owner = self.wish.owner;
        if self.held.contains(key) {
            return mark.disown(owner, current);
        }
        let Some(claim) = claim else { return drop(mark.claims.remove(owner)) };
        if let Some((rival, name)) = mark.rival(owner, &claim) {
            self.refuse(
                key,
                Finding::blocker(
                    Code::UsernameConflict,
                    format!("The resource {rival} already maps {key} to the username {name:?}."),
                    "Use the same username in both, or leave it out of one.",
                ),
            );
        }
        mark.claims.insert(owner.clone(), claim);
    }

    fn claims(&self, mark: &OwnershipMark) -> bool {
        mark.claims.contains_key(self.wish.owner)
    }

    fn note_change(
        &mut self,
        place: &'static str,
        key: &str,
        before: Option<&Grant>,
        after: Option<&Grant>,
    ) {
        let show = |grant: &Grant| match Principal::account(key) {
            Some(_) => "every IAM identity".to_owned(),
            None => grant.to_string(),
        };
        if before != after {
            let (before, after) = (before.map(show), after.map(show));
            self.plan.changes.push(Change { place, principal: key.to_owned(), before, after });
        }
    }

    fn refuse(&mut self, key: &str, finding: Finding) {
        let repeated = self.refused.iter().any(|(k, f)| k == key && f.code == finding.code);
        if !self.held.contains(key) && !repeated {
            self.refused.push((key.to_owned(), finding.about([format!("Principal/{key}")])));
        }
    }

    fn warn(&mut self, key: &str, finding: Finding) {
        self.plan.findings.push(finding.about([format!("Principal/{key}")]));
    }
}

fn has_policies(grant: &Grant) -> bool {
    grant.rights.iter().any(|right| matches!(right, Right::Policy { .. }))
}
