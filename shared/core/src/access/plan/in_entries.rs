//! The part of a plan that concerns access entries.

use super::{Draft, has_policies};
use crate::{
    Code, Finding,
    access::{
        Entry, EntryChange, Grant, Mapping, NodeType,
        entries::{STANDARD, tags_of, translate},
        mark::OwnershipMark,
    },
    fleet::AuthenticationMode as Mode,
};

impl Draft<'_> {
    pub(super) fn merge_into_entry(&mut self, key: &str) {
        let current = self.observed.entries.get(key);
        if let Some(entry) = current {
            self.before.insert(key.to_owned(), entry.effective());
        }
        let change = self.entry_change(key, current);
        let after = change.as_ref().map_or(current, |change| change.after.as_ref());
        if let Some(entry) = after {
            self.after.insert(key.to_owned(), entry.effective());
        }
        let (had, has) = (current.map(Entry::effective), after.map(Entry::effective));
        self.note_change("access entry", key, had.as_ref(), has.as_ref());
        self.plan.entries.extend(change);
    }

    fn entry_change(&mut self, key: &str, current: Option<&Entry>) -> Option<EntryChange> {
        let mapping = self.wish.wanted.get(key);
        let stored = match current.map(Entry::mark).transpose() {
            Ok(stored) => stored.unwrap_or_default(),
            Err(problem) => {
                let message =
                    format!("The record of owners in the tags of {key}'s entry {problem}.");
                let fix =
                    "Upgrade noderoll, or remove its noderoll:owners tags to disown the entry.";
                match mapping {
                    Some(_) => {
                        self.refuse(key, Finding::blocker(Code::OwnersUnreadable, message, fix))
                    }
                    None => self.warn(key, Finding::warning(Code::OwnersUnreadable, message, fix)),
                }
                return None;
            }
        };
        let mut mark = stored.clone();
        let editable = current.map(Entry::editable);
        mark.observe(editable.as_ref());
        let mut meanwhile = OwnershipMark { unfinished: true, ..mark.clone() };

        let (kind, claim) =
            mapping.and_then(|mapping| self.entry_claim(key, mapping, current, &mut mark)).unzip();
        if claim.is_none() && !stored.claims.contains_key(self.wish.owner) {
            return None;
        }
        self.claim(key, &mut mark, claim, editable.as_ref());
        if let Some(claim) = mark.claims.get(self.wish.owner) {
            meanwhile.claims.entry(self.wish.owner.clone()).or_default().absorb(claim);
        }
        let mut blank = current.cloned().or_else(|| {
            let principal = mapping.filter(|_| self.claims(&mark))?.principal.given.clone();
            Some(Entry { principal, kind: kind?.to_owned(), ..Entry::default() })
        })?;
        let after = mark.merged().map(|mut grant| {
            if blank.is_standard() {
                // An entry always has a name: where we give none, EKS's stays.
                grant.username = grant.username.or(blank.grant.username.take());
                blank.grant = grant;
            }
            Entry { tags: tags_of(&mark), ..blank }
        });
        let same = |(old, new): (&Entry, &Entry)| old.grant == new.grant && stored == mark;
        let unchanged = current.zip(after.as_ref()).is_some_and(same);
        (!unchanged).then(|| EntryChange {
            before: current.cloned(),
            after,
            meanwhile: tags_of(&meanwhile),
        })
    }

    /// The entry's type and our part of it, unless the mapping stays out of access entries.
    fn entry_claim(
        &mut self,
        key: &str,
        mapping: &Mapping,
        current: Option<&Entry>,
        mark: &mut OwnershipMark,
    ) -> Option<(&'static str, Grant)> {
        let (mut kind, claim) = match translate(&mapping.principal, &mapping.grant) {
            Ok(translated) => translated,
            Err(why) => return self.stays_out(key, mapping, current, Code::NoEntryForm, &why),
        };
        if let Some(entry) = current {
            let windows_for_linux = (kind, entry.kind.as_str())
                == (NodeType::Linux.entry_type(), NodeType::Windows.entry_type());
            if entry.kind != kind && !windows_for_linux {
                let has = &entry.kind;
                let message =
                    format!("{key} needs an entry of type {kind}, and has one of type {has}.");
                let fix = "A type cannot change: use another role, or delete the entry while no \
                           node uses it.";
                self.refuse(key, Finding::blocker(Code::EntryType, message, fix));
                return None;
            }
        }
        let Some(in_map) = self.marks.get(key) else { return Some((kind, claim)) };
        let mut whole = in_map.merged().unwrap_or_default();
        let mut claimed = Grant::default();
        in_map.claims.values().for_each(|claim| claimed.absorb(claim));
        let foreign = !claimed.includes(&whole);
        if current.is_some() {
            if foreign {
                let message = format!(
                    "The access entry of {key} overrides the rest of its aws-auth mapping, {whole}."
                );
                self.warn(
                    key,
                    Finding::warning(
                        Code::EntryOverridesMap,
                        message,
                        "Add what it needs to the entry.",
                    ),
                );
            }
            return Some((kind, claim));
        }
        // A new entry hides the aws-auth mapping, so it must carry what the other owners gave.
        whole.absorb(&mapping.grant);
        match translate(&mapping.principal, &whole) {
            Ok((whole_kind, _)) if !foreign || whole_kind != STANDARD => kind = whole_kind,
            _ => {
                let why = format!("it would override the rest of the aws-auth mapping, {whole}");
                return self.stays_out(key, mapping, current, Code::EntryWouldOverride, &why);
            }
        }
        for (owner, theirs) in &in_map.claims {
            let theirs = translate(&mapping.principal, theirs).ok().filter(|_| kind == STANDARD);
            mark.claims.insert(owner.clone(), theirs.map(|(_, grant)| grant).unwrap_or_default());
        }
        Some((kind, if kind == STANDARD { claim } else { Grant::default() }))
    }

    fn stays_out<T>(
        &mut self,
        key: &str,
        mapping: &Mapping,
        current: Option<&Entry>,
        code: Code,
        why: &str,
    ) -> Option<T> {
        let message = format!("{key} cannot have an access entry: {why}.");
        let only_ours =
            |mark: OwnershipMark| mark.found.is_none() && mark.claims.keys().eq([self.wish.owner]);
        if self.observed.mode == Mode::Api || has_policies(&mapping.grant) {
            self.refuse(key, Finding::blocker(code, message, "Change the mapping."));
        } else if current.is_some_and(|entry| !entry.mark().is_ok_and(only_ours)) {
            let message = format!(
                "The mapping of {key} has no effect: its access entry overrides it, and {why}."
            );
            let fix = "Change the mapping, or delete the entry.";
            self.warn(key, Finding::warning(Code::EntryOverridesMap, message, fix));
        } else {
            let fix = "It works through aws-auth: mend it before the cluster moves to API mode.";
            self.warn(key, Finding::warning(code, message, fix));
        }
        None
    }
}
