//! Whether new nodes and their pods will find addresses.

use super::{Group, NAMED};
use crate::{Code, Finding, Severity, counted, fleet::Subnet, some_of};
use std::collections::BTreeSet;

/// The VPC CNI claims a whole interface of addresses for a new node: 30 on a common large type.
const ADDRESSES_PER_NODE: u32 = 30;

/// `subnets` are all of the group's.
pub fn check_subnets(group: &Group, subnets: &[Subnet]) -> Option<Finding> {
    closed_zone(group, subnets).or_else(|| few_addresses(group, subnets))
}

/// EKS's scale-up succeeds only with a new node in every zone that has an old one.
fn closed_zone(group: &Group, subnets: &[Subnet]) -> Option<Finding> {
    let is_known = !subnets.is_empty() && subnets.iter().all(|it| !it.zone.is_empty());
    let members = group.scaling_groups.iter().flat_map(|scaling| &scaling.members);
    let zones: BTreeSet<&str> =
        members.filter(|it| it.holds_capacity()).map(|it| &*it.zone).collect();
    let within = |zone: &str| Vec::from_iter(subnets.iter().filter(|subnet| subnet.zone == zone));
    let is_closed =
        |zone: &&str| !zone.is_empty() && within(zone).iter().all(|it| it.free_addresses == 0);
    let zone = zones
        .into_iter()
        .find(is_closed)
        .filter(|_| is_known && group.is_managed() && group.surge > 0)?;
    let full: Vec<String> =
        within(zone).iter().map(|subnet| format!("Subnet/{}", subnet.id)).collect();
    let needs = format!("EKS must start a node of {} in {zone}, which has an old one", group.name);
    let finding = match full.is_empty() {
        true => Finding::warning(
            Code::SubnetAddresses,
            format!("{needs}, and the group has no subnet there."),
            "Drain and terminate that zone's nodes first.",
        ),
        false => Finding::blocker(
            Code::SubnetAddresses,
            format!("{needs}, and no address is free in {}.", some_of(&full, NAMED)),
            "Free some addresses there, or use the MINIMAL update strategy.",
        ),
    };
    Some(finding.about([group.reference()]).about(full))
}

fn few_addresses(group: &Group, subnets: &[Subnet]) -> Option<Finding> {
    let free = subnets.iter().map(|subnet| u64::from(subnet.free_addresses)).sum::<u64>();
    let wanted = u64::from(group.surge) * u64::from(ADDRESSES_PER_NODE);
    let mut tight: Vec<&Subnet> = subnets
        .iter()
        .filter(|it| free < wanted || it.free_addresses < ADDRESSES_PER_NODE)
        .collect();
    tight.sort_by_key(|subnet| (subnet.free_addresses, &subnet.id));
    // Without a surge, each new node takes the addresses that an old one gave back.
    if group.surge == 0 || tight.is_empty() {
        return None;
    }
    let message = format!(
        "{} needs addresses for {} and their pods, and few are free: {}.",
        group.name,
        counted(group.surge as usize, "extra node"),
        some_of(tight.iter().map(|it| format!("{} in {}", it.free_addresses, it.id)), NAMED)
    );
    let hopeless = free == 0 && group.unavailable == 0;
    let severity = if hopeless { Severity::Blocker } else { Severity::Warning };
    let fix = "Free some addresses, add a subnet, or replace nodes without a surge.";
    let objects = tight.iter().map(|subnet| format!("Subnet/{}", subnet.id));
    let finding = Finding::new(severity, Code::SubnetAddresses, message, fix);
    Some(finding.about([group.reference()]).about(objects))
}
