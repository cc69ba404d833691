//! Reads a self-managed group. The group and its targets are read every time; the rest is kept
//! for a while, or only read when it matters.

use super::resolve;
use crate::informer::Subscription;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    TemplateVersion, clip,
    fleet::{LaunchSource, Member, ScalingGroup},
    roll::{Goal, Observation, State},
};
use noderoll_ports::{
    Call, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Readiness},
};
use std::collections::{BTreeMap, BTreeSet};

/// For aliases, SSM images and instance refreshes, which others change without telling us.
const REREAD_AFTER: SignedDuration = SignedDuration::from_secs(15);
pub(crate) const ALARMS_AFTER: SignedDuration = SignedDuration::from_secs(5);
/// Auto Scaling's pauses between failed launches grow to minutes.
pub(crate) const ACTIVITY_WINDOW: SignedDuration = SignedDuration::from_secs(300);
/// A group is short, or reads as it was, for a moment after a termination or a raise.
const ODD_FOR: SignedDuration = SignedDuration::from_secs(1);
const PROBE_BYTES: usize = 160;

#[derive(Default)]
pub(super) struct Observer {
    pub seen: Observation,
    /// The launch settings that were last resolved, and when.
    resolved: Option<(LaunchSource, Timestamp)>,
    alarms_read: Timestamp,
    odd_since: Option<Timestamp>,
}

impl Observer {
    pub async fn read(
        &mut self,
        cloud: &Cloud,
        cluster: Option<&dyn Cluster>,
        cache: &Subscription,
        state: &State,
    ) -> Call<()> {
        let (name, seen) = (&state.spec.group, &mut self.seen);
        read_group(seen, cloud, name).await?;
        if seen.group.deleting || state.is_restoring() {
            (seen.launches, seen.refresh, self.resolved) = (None, None, None);
        } else {
            self.read_preconditions(cloud, state).await?;
        }
        let (seen, now) = (&mut self.seen, cloud.clock.now());
        let is_odd =
            !state.expects(&seen.group) || (seen.group.is_below_desired() && !state.is_restoring());
        self.odd_since = (is_odd && !seen.group.deleting).then(|| self.odd_since.unwrap_or(now));
        if self.odd_since.is_some_and(|since| now >= since + ODD_FOR) {
            seen.activities = Some(
                cloud
                    .scaling
                    .activities_since(name, state.activities_since(now - ACTIVITY_WINDOW))
                    .await?,
            );
        }
        if let Some(cluster) = cluster.filter(|_| state.spec.control_plane.is_some()) {
            seen.api_servers = probe(cluster, cache, &seen.group).await;
        }
        let by_image = state.depends_on_images()
            || seen.launches.iter().chain(&seen.asked).any(Goal::depends_on_images);
        let finds_ended = state.is_restoring() || state.spec.control_plane.is_some();
        read_instances(seen, cloud, cluster.is_some(), cache, (by_image, finds_ended)).await
    }

    /// What decides whether work may go on.
    async fn read_preconditions(&mut self, cloud: &Cloud, state: &State) -> Call<()> {
        let (spec, seen, now) = (&state.spec, &mut self.seen, cloud.clock.now());
        let (group, alarms) = (&seen.group, &spec.settings.alarms);
        let is_known =
            |(source, at): &(_, Timestamp)| *source == group.source && now < *at + REREAD_AFTER;
        if !(state.has_begun() && self.resolved.as_ref().is_some_and(is_known)) {
            seen.launches = Some(resolve::goal(cloud, &group.source, None).await?);
            seen.refresh = cloud.scaling.active_refresh(&group.name).await?;
            self.resolved = Some((group.source.clone(), now));
        }
        if !state.has_begun() {
            seen.balancer_seconds = resolve::balancer_seconds(cloud, group).await?;
            if let Some(version) = spec.version.map(TemplateVersion::Number) {
                seen.asked = Some(resolve::goal(cloud, &group.source, Some(version)).await?);
            }
        }
        if alarms.is_empty() || !state.heeds_alarms() {
            seen.firing.clear();
        } else if state.is_proving_canary() || now >= self.alarms_read + ALARMS_AFTER {
            (seen.firing, self.alarms_read) = (cloud.alarms.firing(alarms).await?, now);
        }
        if group.has_warm_pool {
            seen.warm_pool = cloud.scaling.warm_pool(&group.name).await?;
        }
        Ok(())
    }
}

/// The group and its targets. What is read only now and then is cleared.
pub(crate) async fn read_group(seen: &mut Observation, cloud: &Cloud, name: &str) -> Call<()> {
    seen.read_at = cloud.clock.now();
    let deleted = || ScalingGroup { name: name.to_owned(), deleting: true, ..Default::default() };
    seen.group = cloud.scaling.group(name).await.or_absent()?.unwrap_or_else(deleted);
    (seen.asked, seen.warm_pool, seen.activities, seen.targets, seen.api_servers) =
        Default::default();
    for arn in &seen.group.target_groups {
        let Some(listed) = cloud.balancers.targets(arn).await.or_absent()? else { continue };
        let targets = seen.targets.entry(arn.clone()).or_default();
        listed.into_iter().for_each(|it| targets.entry(it.instance.clone()).or_default().push(it));
    }
    Ok(())
}

/// Reads the members that have no node, or with `by_image` all. With `finds_ended`, also asks
/// whether the instances behind the group's other nodes have ended.
pub(crate) async fn read_instances(
    seen: &mut Observation,
    cloud: &Cloud,
    sees_nodes: bool,
    cache: &Subscription,
    (by_image, finds_ended): (bool, bool),
) -> Call<()> {
    let (members, mut doubtful) = (&seen.group.members, Vec::new());
    let unknown: Vec<String> = {
        let cache = &cache.lock().store.cache;
        if finds_ended {
            let ids: BTreeSet<&str> = members.iter().map(|m| m.id.as_str()).collect();
            let concerns = cache.nodes().filter(|known| {
                seen.api_servers.get(known.name()).is_some_and(Option::is_some)
                    || known.mark().is_some_and(|mark| mark.group == seen.group.name)
            });
            let outside = concerns.filter_map(|known| known.node.instance_id());
            doubtful.extend(
                outside
                    .filter(|id| !ids.contains(id) && !seen.ended.contains(*id))
                    .map(str::to_owned),
            );
        }
        let nodeless = |member: &Member| sees_nodes && cache.node_of(&member.id).is_none();
        let wanted = members.iter().filter(|m| !m.is_leaving() && (by_image || nodeless(m)));
        let wanted = wanted.chain(seen.warm_pool.iter().filter(|_| by_image));
        wanted.map(|it| &it.id).filter(|id| !seen.instances.contains_key(*id)).cloned().collect()
    };
    if !unknown.is_empty() {
        for mut instance in cloud.compute.instances(&unknown).await? {
            instance.tags.clear();
            seen.instances.insert(instance.id.clone(), instance);
        }
    }
    seen.ended.extend(resolve::ended(cloud, doubtful).await?);
    Ok(())
}

async fn probe(
    cluster: &dyn Cluster,
    cache: &Subscription,
    group: &ScalingGroup,
) -> BTreeMap<String, Option<String>> {
    let ours = |id: &str| group.members.iter().any(|member| member.id == id);
    let names: Vec<String> = (cache.lock().store.cache.nodes())
        .filter(|it| it.node.is_control_plane() || it.node.instance_id().is_some_and(ours))
        .map(|known| known.name().to_owned())
        .collect();
    let answers = join_all(names.iter().map(|name| cluster.api_server(name))).await;
    let objections = names.into_iter().zip(answers).filter_map(|(name, answer)| match answer {
        Ok(Readiness::Ready) => Some((name, None)),
        Ok(Readiness::NotReady(why)) => Some((name, Some(clip(&why, PROBE_BYTES)))),
        // The server was never asked, so this says nothing about it.
        Err(error) if error.is_temporary() => None,
        Err(error) => Some((name, Some(clip(&error.to_string(), PROBE_BYTES)))),
    });
    objections.collect()
}
