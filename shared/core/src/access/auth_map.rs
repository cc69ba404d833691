//! The aws-auth ConfigMap, with an annotation that records who owns what in it.

use super::{
    Grant, Kind, Mapping,
    listing::{self, Edited, Item},
    mark::{self, OwnershipMark},
};
use crate::{Code, Finding, digest};
use std::collections::BTreeMap;

pub const OWNERS_ANNOTATION: &str = "noderoll.io/owners";
pub(super) const OBJECT: &str = "ConfigMap/kube-system/aws-auth";
/// All of an object's annotations share 256 KiB.
const MOST_OWNERS_BYTES: usize = 250_000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuthMap {
    pub data: BTreeMap<String, String>,
    /// The value of `OWNERS_ANNOTATION`.
    pub owners: Option<String>,
    /// The resource version that was read. `None` if there is no such ConfigMap.
    pub version: Option<String>,
}

/// What each principal gets from this data, by `Principal::key`.
pub fn effective_grants(
    data: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, Grant>, Finding> {
    let map = AuthMap { data: data.clone(), ..AuthMap::default() };
    let mapped = Parsed::read(&map)?.mapped;
    Ok(mapped.into_iter().map(|(key, mapped)| (key, mapped.grant)).collect())
}

/// One principal's entries. The last is the one that counts.
pub(super) struct Mapped {
    pub kind: Kind,
    pub grant: Grant,
    pub places: Vec<usize>,
}

pub(super) struct Parsed<'a> {
    map: &'a AuthMap,
    lists: BTreeMap<Kind, Vec<Item>>,
    pub mapped: BTreeMap<String, Mapped>,
    /// By `short` key.
    marks: BTreeMap<String, OwnershipMark>,
}

impl<'a> Parsed<'a> {
    pub fn read(map: &'a AuthMap) -> Result<Self, Finding> {
        let (mut lists, mut mapped) = (BTreeMap::new(), BTreeMap::new());
        for kind in Kind::ALL {
            let name = kind.list_name();
            let text = map.data.get(name).map_or("", String::as_str);
            let items = listing::parse(kind, text).map_err(|cause| {
                let message = format!("{name} in aws-auth does not parse: {cause}.");
                let fix = "Mend it with `kubectl -n kube-system edit configmap aws-auth`.";
                Finding::blocker(Code::AwsAuthUnreadable, message, fix).about([OBJECT.to_owned()])
            })?;
            for (place, item) in items.iter().enumerate().filter(|(_, i)| belongs(kind, &i.key)) {
                let blank = || Mapped { kind, grant: Grant::default(), places: Vec::new() };
                let one = mapped.entry(item.key.clone()).or_insert_with(blank);
                one.grant = item.grant.clone();
                one.places.push(place);
            }
            lists.insert(kind, items);
        }
        let marks = map.owners.as_ref().map(|stored| mark::load(stored.as_bytes())).transpose();
        let marks = marks.map_err(|problem| {
            let message = format!("The annotation {OWNERS_ANNOTATION} on aws-auth {problem}.");
            let fix = "Upgrade noderoll, or remove the annotation to disown every mapping.";
            Finding::blocker(Code::OwnersUnreadable, message, fix).about([OBJECT.to_owned()])
        })?;
        Ok(Self { map, lists, mapped, marks: marks.unwrap_or_default() })
    }

    pub fn grant(&self, key: &str) -> Option<&Grant> {
        self.mapped.get(key).map(|mapped| &mapped.grant)
    }

    pub fn mark(&self, key: &str) -> OwnershipMark {
        let mut mark = self.marks.get(&short(key)).cloned().unwrap_or_default();
        mark.observe(self.grant(key));
        mark
    }

    /// The ConfigMap with these principals as their marks say.
    pub fn with(
        &self,
        owner: &super::Owner,
        marks: BTreeMap<String, OwnershipMark>,
        wanted: &BTreeMap<String, Mapping>,
    ) -> Result<AuthMap, Finding> {
        let blank =
            |items: &Vec<Item>| Edited { replacements: vec![None; items.len()], added: Vec::new() };
        let mut edits: BTreeMap<Kind, Edited> =
            self.lists.iter().map(|(kind, items)| (*kind, blank(items))).collect();
        // A claim on a mapping that someone removed has no key left to be found by.
        let mut stored = self.marks.clone();
        stored.values_mut().for_each(|mark| drop(mark.claims.remove(owner)));

        for (key, mut mark) in marks {
            if let Some(mapped) = self.mapped.get(&key) {
                self.edit(
                    mapped,
                    &mut mark,
                    edits.entry(mapped.kind).or_insert_with(|| blank(&Vec::new())),
                );
            } else if let (Some(Mapping { principal, .. }), Some(grant)) =
                (wanted.get(&key), mark.merged())
            {
                let mut item = Item::new(principal.kind, principal.without_path());
                item.set(grant);
                edits.entry(principal.kind).and_modify(|edited| edited.added.push(item.value));
            }
            stored.insert(short(&key), mark);
        }
        stored.retain(|_, mark| !mark.claims.is_empty());

        let mut map = self.map.clone();
        for (kind, edited) in edits {
            if edited.added.is_empty() && edited.replacements.iter().all(Option::is_none) {
                continue;
            }
            let old = map.data.remove(kind.list_name()).unwrap_or_default();
            let new = listing::rewrite(kind, &old, &self.lists[&kind], &edited);
            map.data.extend((!new.is_empty()).then(|| (kind.list_name().to_owned(), new)));
        }
        if stored != self.marks {
            map.owners = (!stored.is_empty()).then(|| mark::store(&stored));
        }
        if map.owners.as_ref().is_some_and(|owners| owners.len() > MOST_OWNERS_BYTES) {
            let message = "The record of who owns each mapping would not fit an annotation.";
            let fix = "Map fewer principals, or move the cluster to access entries.";
            return Err(
                Finding::blocker(Code::AwsAuthFull, message, fix).about([OBJECT.to_owned()])
            );
        }
        Ok(map)
    }

    /// A claimed principal has one entry. Its shadowed ones return when the last claim ends.
    fn edit(&self, mapped: &Mapped, mark: &mut OwnershipMark, edited: &mut Edited) {
        let items = &self.lists[&mapped.kind];
        let Some((&last, earlier)) = mapped.places.split_last() else { return };
        let merged = mark.merged();
        if !mark.claims.is_empty() || merged.is_none() {
            for &place in earlier {
                mark.shadowed.push(items[place].value.clone());
                edited.replacements[place] = Some(Vec::new());
            }
        }
        let mut values = Vec::new();
        if mark.claims.is_empty() {
            values.append(&mut mark.shadowed);
        }
        if let Some(grant) = merged {
            let mut item = items[last].clone();
            item.set(grant);
            values.push(item.value);
        }
        if values != [items[last].value.clone()] {
            edited.replacements[last] = Some(values);
        }
    }
}

/// The authenticator looks for a role only among the roles, and so on.
fn belongs(kind: Kind, key: &str) -> bool {
    let is_role = key.split(':').nth(5).is_some_and(|resource| resource.starts_with("role/"));
    match kind {
        Kind::Role => is_role,
        Kind::User => key.starts_with("arn:") && !is_role,
        Kind::Account => !key.is_empty() && !key.starts_with("arn:"),
    }
}

fn short(key: &str) -> String {
    digest(&[key])[..16].to_owned()
}
