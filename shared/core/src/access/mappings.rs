//! The properties of `Custom::EKSAuthMap`.

use super::{Grant, Kind, NodeType, Principal, Right, entries::policy_arn};
use crate::{BadProperty, Parsed, Properties, clip};
use serde_json::Value;
use std::collections::{BTreeMap, btree_map::Entry};

pub const MOST_MAPPINGS: usize = 2000;
const LISTS: [&str; 4] = ["RoleMappings", "UserMappings", "NodeRoles", "Accounts"];
const MAPPING_FIELDS: [&str; 4] = ["arn", "username", "groups", "policies"];
const NODE_TYPES: [(&str, NodeType); 4] = [
    ("linux", NodeType::Linux),
    ("windows", NodeType::Windows),
    ("hybrid", NodeType::Hybrid),
    ("fargate", NodeType::Fargate),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapping {
    pub principal: Principal,
    pub grant: Grant,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Mappings {
    pub cluster: String,
    /// By `Principal::key`. A principal that is listed twice has the union of its rights.
    pub wanted: BTreeMap<String, Mapping>,
}

impl Mappings {
    pub fn read(value: &Value) -> Parsed<Self> {
        let properties = Properties::read(value, &[&["ClusterName"], &LISTS[..]].concat())?;
        let listed = LISTS.iter().filter_map(|name| value[name].as_array()).map(Vec::len).sum();
        check_count(listed)?;

        let mut all = Self { cluster: properties.required("ClusterName")?, ..Self::default() };
        for (list, kind) in [("RoleMappings", Kind::Role), ("UserMappings", Kind::User)] {
            for item in properties.objects(list, &MAPPING_FIELDS)? {
                let principal = principal(&item, kind)?;
                let groups = item.texts("groups")?.into_iter().filter(|name| !name.is_empty());
                let mut grant = Grant::new(item.text("username")?, groups);
                grant.absorb(&policies(&item, &principal)?);
                all.add(&item, Mapping { principal, grant })?;
            }
        }
        for item in properties.objects("NodeRoles", &["arn", "type"])? {
            let grant = item.choice("type", &NODE_TYPES)?.unwrap_or(NodeType::Linux).grant();
            all.add(&item, Mapping { principal: principal(&item, Kind::Role)?, grant })?;
        }
        for id in properties.names("Accounts")? {
            let principal = Principal::account(&id).ok_or_else(|| {
                let problem = "use 12 digits, in quotes so that a leading zero survives";
                properties.bad("Accounts", format_args!("holds {:?}: {problem}", clip(&id, 40)))
            })?;
            all.add(&properties, Mapping { principal, grant: Grant::default() })?;
        }
        check_count(all.wanted.len())?;
        Ok(all)
    }

    fn add(&mut self, item: &Properties, mapping: Mapping) -> Parsed<()> {
        match self.wanted.entry(mapping.principal.key()) {
            Entry::Vacant(place) => drop(place.insert(mapping)),
            Entry::Occupied(mut place) => {
                let earlier = &mut place.get_mut().grant;
                if let (Some(first), Some(second)) = (&earlier.username, &mapping.grant.username)
                    && first != second
                {
                    let problem = format!(
                        "is listed twice, with the usernames {first:?} and {second:?}, and only \
                         one can count: list {} once, with all its groups",
                        mapping.principal
                    );
                    return Err(item.bad("arn", problem));
                }
                earlier.absorb(&mapping.grant);
            }
        }
        Ok(())
    }
}

fn check_count(count: usize) -> Parsed<()> {
    if count > MOST_MAPPINGS {
        let limit = format!("the limit is {MOST_MAPPINGS}. Map roles that people share instead.");
        return Err(BadProperty(format!("There are {count} mappings, and {limit}")));
    }
    Ok(())
}

fn principal(item: &Properties, expected: Kind) -> Parsed<Principal> {
    let principal: Principal = item.required("arn")?;
    match principal.kind {
        kind if kind == expected => Ok(principal),
        Kind::Role => Err(item.bad("arn", "is a role: move it to RoleMappings")),
        _ => Err(item.bad("arn", "is a user: move it to UserMappings")),
    }
}

fn policies(item: &Properties, principal: &Principal) -> Parsed<Grant> {
    let mut grant = Grant::default();
    for association in item.objects("policies", &["name", "namespaces"])? {
        let name: String = association.required("name")?;
        let policy = if name.starts_with("arn:") { name } else { policy_arn(principal, &name) };
        // An unset parameter must not widen a policy to the whole cluster.
        let namespaces = association.names("namespaces")?;
        if namespaces.is_empty() {
            let problem = "is required: list some, or write \"*\" for the whole cluster";
            return Err(association.bad("namespaces", problem));
        }
        grant.rights.extend(namespaces.into_iter().map(|namespace| Right::Policy {
            policy: policy.clone(),
            namespace: Some(namespace).filter(|name| name != "*"),
        }));
    }
    Ok(grant)
}
