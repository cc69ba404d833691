//! Reads as much as the plan turns out to need.

use futures::{StreamExt, TryStreamExt, stream};
use noderoll_core::{
    access::{AccessPlan, Entry, Facts, Observed, Principal, RunningNode, Wish, plan},
    fleet::AuthenticationMode as Mode,
};
use noderoll_ports::{Call, access::Site, retry_for};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// EKS publishes no rate limit, and throttles bursts.
pub(super) const AT_ONCE: usize = 4;
/// For one call among many, so that throttling does not undo a long survey.
const PATIENCE: Duration = Duration::from_secs(8);
const BRIEFLY: Duration = Duration::from_secs(2);

/// Writes nothing. `earlier` holds the keys of mappings that the resource may have had before.
pub async fn survey(
    site: &Site,
    wish: &Wish<'_>,
    earlier: &BTreeSet<String>,
) -> Call<(Observed, AccessPlan)> {
    let mut observed = Observed { mode: site.mode, ..Observed::default() };
    if site.mode != Mode::Api {
        observed.map = site.cluster.read().await?;
    }
    let listed = match site.mode {
        Mode::ConfigMap => Vec::new(),
        _ => site.entries.principals().await?,
    };
    let (ours, others): (Vec<_>, Vec<_>) = listed.into_iter().partition(|arn| {
        let key = Principal::key_of(arn);
        wish.wanted.contains_key(&key) || earlier.contains(&key)
    });
    observed.entries = describe(site, ours).await?;

    let mut planned = plan(wish, &observed);
    if planned.needs_facts {
        observed.entries.extend(describe(site, others).await?);
        observed.facts = Some(facts(site, planned.needs_nodes).await);
        planned = plan(wish, &observed);
    }
    Ok((observed, planned))
}

async fn describe(site: &Site, principals: Vec<String>) -> Call<BTreeMap<String, Entry>> {
    let one = async |arn: String| retry_for(PATIENCE, || site.entries.entry(&arn)).await;
    let found: Vec<_> = stream::iter(principals).map(one).buffered(AT_ONCE).try_collect().await?;
    let keyed = |entry: Entry| (Principal::key_of(&entry.principal), entry);
    Ok(found.into_iter().flatten().map(keyed).collect())
}

/// What cannot be learned makes the guards stricter, and is no failure in itself: access entries
/// can be managed with no way into the cluster.
async fn facts(site: &Site, with_nodes: bool) -> Facts {
    let admins = retry_for(BRIEFLY, || site.cluster.admins()).await;
    let mut gap = admins.clone().err();
    let mut nodes = None;
    if with_nodes {
        gap = match retry_for(BRIEFLY, || site.cluster.nodes()).await {
            Ok(mut listed) => {
                let looked_up = add_roles(site, &mut listed).await;
                nodes = Some(listed);
                looked_up.err().or(gap)
            }
            Err(error) => Some(error),
        };
    }
    let gap = gap.map(|error| error.to_string());
    Facts { admins: admins.ok(), nodes, gap, from_snapshot: false }
}

async fn add_roles(site: &Site, nodes: &mut [RunningNode]) -> Call<()> {
    let instances: Vec<String> = nodes.iter().filter_map(|node| node.instance.clone()).collect();
    let roles = retry_for(PATIENCE, || site.roles.of(&instances)).await?;
    for node in nodes {
        let arn = node.instance.as_ref().and_then(|instance| roles.get(instance));
        node.role = arn.map(|arn| Principal::key_of(arn));
    }
    Ok(())
}
