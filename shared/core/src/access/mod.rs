//! Who may use a cluster: what `Custom::EKSAuthMap` asks for, merged with what is there.

mod auth_map;
mod entries;
mod grant;
mod guard;
mod listing;
mod mappings;
mod mark;
mod plan;
mod principal;
#[cfg(test)]
mod tests;

pub use auth_map::{AuthMap, OWNERS_ANNOTATION, effective_grants};
pub use entries::{Entry, EntryChange, Policies};
pub use grant::{Grant, NodeType, Right};
pub use guard::{Admins, Facts, RunningNode};
pub use mappings::{MOST_MAPPINGS, Mapping, Mappings};
pub use mark::Owner;
pub use plan::{AccessPlan, Change, MayLeave, Observed, Wish, plan};
pub use principal::{Kind, Principal};
