//! The part of a plan that concerns aws-auth.

use super::{Draft, has_policies};
use crate::{
    Code, Finding,
    access::{
        Grant, Kind, Mapping, Principal,
        auth_map::{OBJECT, Parsed},
        guard::Access,
    },
    fleet::AuthenticationMode as Mode,
};
use std::collections::BTreeSet;

impl Draft<'_> {
    pub(super) fn merge_into_map(&mut self) -> Result<(), Finding> {
        let map = Parsed::read(&self.observed.map)?;
        self.before =
            map.mapped.iter().map(|(key, one)| (key.clone(), one.grant.clone())).collect();
        self.after = self.before.clone();
        self.warn_about_map(&map);

        for key in map.mapped.keys().chain(self.wish.wanted.keys()).collect::<BTreeSet<_>>() {
            let mut mark = map.mark(key);
            let wanted = self.wish.wanted.get(key).map(|mapping| &mapping.grant);
            if wanted.is_none() && !mark.claims.contains_key(self.wish.owner) {
                continue;
            }
            if self.observed.mode == Mode::ConfigMap && wanted.is_some_and(has_policies) {
                self.refuse(
                    key,
                    Finding::blocker(
                        Code::PolicyNeedsEntries,
                        format!("{key} has access policies, and the cluster uses only aws-auth."),
                        "Use groups, or set the authentication mode to API_AND_CONFIG_MAP.",
                    ),
                );
            }
            let claim = wanted.map(|grant| Grant::new(grant.username.clone(), grant.groups()));
            let current = map.grant(key);
            self.claim(key, &mut mark, claim, current);
            let merged = mark.merged().filter(|_| current.is_some() || self.claims(&mark));
            self.note_change("aws-auth", key, current, merged.as_ref());
            set(&mut self.after, key, merged);
            self.marks.insert(key.clone(), mark);
        }
        let placed = |(key, _): &(&String, &Mapping)| !self.held.contains(*key);
        let wanted = self.wish.wanted.iter().filter(placed).map(|(k, m)| (k.clone(), m.clone()));
        let new = map.with(self.wish.owner, self.marks.clone(), &wanted.collect())?;
        self.plan.map = (new != self.observed.map).then_some(new);
        Ok(())
    }

    fn warn_about_map(&mut self, map: &Parsed) {
        for (key, mapped) in &map.mapped {
            let finding = if mapped.places.len() > 1 && mapped.kind != Kind::Account {
                let message =
                    format!("aws-auth lists {key} twice, and only the last entry counts.");
                Finding::warning(Code::DuplicateMapping, message, "Give one entry all its groups.")
            } else if Principal::key_of(key) != *key {
                let message = format!("aws-auth lists {key} with its path, which never matches.");
                Finding::note(Code::RolePath, message, "Leave the path out.")
            } else {
                continue;
            };
            self.plan.findings.push(finding.about([OBJECT.to_owned()]));
        }
        // An entry that never matches gives no access, so it cannot be the admin who remains.
        self.before.retain(|key, _| Principal::key_of(key) == *key);
        self.after.retain(|key, _| Principal::key_of(key) == *key);
    }
}

fn set(access: &mut Access, key: &str, grant: Option<Grant>) {
    match grant {
        Some(grant) => access.insert(key.to_owned(), grant),
        None => access.remove(key),
    };
}
