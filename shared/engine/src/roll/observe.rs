//! Reads what one turn needs. The group and its targets are read every time; the rest is kept
//! for a while, or only read when it matters.

use super::{resolve, watch::Watches};
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    fleet::{Activity, Instance, LaunchSource, Member, ScalingGroup, Sizes, TargetHealth},
    roll::{Goal, State},
    target::TemplateVersion,
    text::clip,
};
use noderoll_ports::{
    Call, OrAbsent,
    cloud::Cloud,
    cluster::{Cluster, Readiness},
};
use std::collections::{BTreeMap, BTreeSet};

/// For aliases, SSM images and instance refreshes, which others change without telling us.
const REREAD_AFTER: SignedDuration = SignedDuration::from_secs(15);
const ALARMS_AFTER: SignedDuration = SignedDuration::from_secs(5);
/// Auto Scaling's pauses between failed launches grow to minutes.
const ACTIVITY_WINDOW: SignedDuration = SignedDuration::from_secs(300);
/// A group is short, or reads as it was, for a moment after a termination or a raise.
const ODD_FOR: SignedDuration = SignedDuration::from_secs(1);
const PROBE_BYTES: usize = 160;

/// Of one turn.
pub(super) struct Reading {
    pub group: ScalingGroup,
    pub asked: Option<Goal>,
    pub warm_pool: Vec<Member>,
    pub activities: Option<Vec<Activity>>,
    pub targets: BTreeMap<String, BTreeMap<String, Vec<TargetHealth>>>,
    pub api_servers: BTreeMap<String, Option<String>>,
}

#[derive(Default)]
pub(super) struct Observer {
    pub launches: Option<(LaunchSource, Goal)>,
    pub refresh: Option<String>,
    pub firing: Vec<String>,
    pub instances: BTreeMap<String, Instance>,
    pub ended: BTreeSet<String>,
    pub balancer_seconds: u32,
    reread: Timestamp,
    alarms_read: Timestamp,
    odd_since: Option<Timestamp>,
}

impl Observer {
    pub async fn read(
        &mut self,
        cloud: &Cloud,
        cluster: Option<&dyn Cluster>,
        watches: &Watches,
        state: &State,
    ) -> Call<Reading> {
        let spec = &state.spec;
        let group = cloud.scaling.group(&spec.group).await.or_absent()?;
        let mut reading = Reading {
            group: group.unwrap_or_else(|| deleted(&spec.group)),
            asked: None,
            warm_pool: Vec::new(),
            activities: None,
            targets: BTreeMap::new(),
            api_servers: BTreeMap::new(),
        };
        for arn in &reading.group.target_groups {
            let Some(listed) = cloud.balancers.targets(arn).await.or_absent()? else { continue };
            let targets = reading.targets.entry(arn.clone()).or_default();
            for target in listed {
                targets.entry(target.instance.clone()).or_default().push(target);
            }
        }
        if reading.group.deleting || state.is_restoring() {
            (self.launches, self.refresh) = (None, None);
        } else {
            self.read_gates(cloud, state, &mut reading).await?;
        }
        let (group, now) = (&reading.group, cloud.clock.now());
        let is_odd = !state.expects(group) || (group.is_below_desired() && !state.is_restoring());
        self.odd_since = (is_odd && !group.deleting).then(|| self.odd_since.unwrap_or(now));
        if self.odd_since.is_some_and(|since| now.duration_since(since) >= ODD_FOR) {
            let since = now.checked_sub(ACTIVITY_WINDOW).unwrap_or(now);
            reading.activities = Some(cloud.scaling.activities_since(&group.name, since).await?);
        }
        if let Some(cluster) = cluster.filter(|_| spec.control_plane.is_some()) {
            reading.api_servers = probe(cluster, watches, &reading.group).await;
        }
        self.read_instances(cloud, cluster.is_some(), watches, state, &reading).await?;
        Ok(reading)
    }

    /// What decides whether work may go on.
    async fn read_gates(
        &mut self,
        cloud: &Cloud,
        state: &State,
        reading: &mut Reading,
    ) -> Call<()> {
        let (spec, group, now) = (&state.spec, &reading.group, cloud.clock.now());
        let changed = self.launches.as_ref().is_none_or(|(source, _)| *source != group.source);
        if changed || !state.has_begun() || now.duration_since(self.reread) >= REREAD_AFTER {
            let goal = resolve::goal(cloud, &group.source, None).await?;
            self.refresh = cloud.scaling.active_refresh(&group.name).await?;
            (self.launches, self.reread) = (Some((group.source.clone(), goal)), now);
        }
        if !state.has_begun() {
            self.balancer_seconds = resolve::balancer_seconds(cloud, group).await?;
            if let Some(version) = spec.version.map(TemplateVersion::Number) {
                reading.asked = Some(resolve::goal(cloud, &group.source, Some(version)).await?);
            }
        }
        if spec.settings.alarms.is_empty() || !state.heeds_alarms() {
            self.firing.clear();
        } else if state.is_on_trial() || now.duration_since(self.alarms_read) >= ALARMS_AFTER {
            self.firing = cloud.alarms.firing(&spec.settings.alarms).await?;
            self.alarms_read = now;
        }
        if group.has_warm_pool {
            reading.warm_pool = cloud.scaling.warm_pool(&group.name).await?;
        }
        Ok(())
    }

    async fn read_instances(
        &mut self,
        cloud: &Cloud,
        sees_nodes: bool,
        watches: &Watches,
        state: &State,
        reading: &Reading,
    ) -> Call<()> {
        let goals = self.launches.iter().map(|(_, goal)| goal).chain(&reading.asked);
        let by_image = state.depends_on_images() || goals.into_iter().any(Goal::depends_on_images);
        let members = &reading.group.members;
        let (unknown, doubtful): (Vec<String>, Vec<String>) = {
            let census = &watches.lock().census;
            let nodeless = |member: &Member| sees_nodes && census.node_of(&member.id).is_none();
            let wanted = members.iter().filter(|m| !m.is_leaving() && (by_image || nodeless(m)));
            let unknown = (wanted.chain(reading.warm_pool.iter().filter(|_| by_image)))
                .filter(|member| !self.instances.contains_key(&member.id));
            let mut doubtful = Vec::new();
            if state.is_restoring() || state.spec.control_plane.is_some() {
                let ids: BTreeSet<&str> = members.iter().map(|m| m.id.as_str()).collect();
                let concerns = census.nodes().filter(|known| {
                    reading.api_servers.get(known.name()).is_some_and(Option::is_some)
                        || known.mark().is_some_and(|mark| mark.group == state.spec.group)
                });
                let outside = concerns.filter_map(|known| known.node.instance_id());
                let outside = outside.filter(|id| !ids.contains(id) && !self.ended.contains(*id));
                doubtful.extend(outside.map(str::to_owned));
            }
            (unknown.map(|member| member.id.clone()).collect(), doubtful)
        };
        if !unknown.is_empty() {
            for mut instance in cloud.compute.instances(&unknown).await? {
                instance.tags.clear();
                self.instances.insert(instance.id.clone(), instance);
            }
        }
        self.ended.extend(resolve::ended(cloud, doubtful).await?);
        Ok(())
    }
}

async fn probe(
    cluster: &dyn Cluster,
    watches: &Watches,
    group: &ScalingGroup,
) -> BTreeMap<String, Option<String>> {
    let names: Vec<String> = {
        let census = &watches.lock().census;
        let ours = |id| group.members.iter().any(|member| member.id == id);
        let masters = census.nodes().filter(|known| {
            known.node.is_control_plane() || known.node.instance_id().is_some_and(ours)
        });
        masters.map(|known| known.name().to_owned()).collect()
    };
    let answers = join_all(names.iter().map(|name| cluster.api_server(name))).await;
    let objections = answers.into_iter().map(|answer| match answer {
        Ok(Readiness::Ready) => Some(None),
        Ok(Readiness::NotReady(why)) => Some(Some(clip(&why, PROBE_BYTES))),
        // The server was never asked, so this says nothing about it.
        Err(error) if error.is_temporary() => None,
        Err(error) => Some(Some(clip(&error.to_string(), PROBE_BYTES))),
    });
    names
        .into_iter()
        .zip(objections)
        .filter_map(|(name, objection)| Some((name, objection?)))
        .collect()
}

fn deleted(name: &str) -> ScalingGroup {
    ScalingGroup {
        name: name.to_owned(),
        source: LaunchSource::Configuration(String::new()),
        sizes: Sizes::default(),
        zones: Vec::new(),
        subnets: Vec::new(),
        target_groups: Vec::new(),
        suspended: BTreeSet::new(),
        tags: BTreeMap::new(),
        has_warm_pool: false,
        protects_new: false,
        checks_targets: false,
        deleting: true,
        members: Vec::new(),
    }
}
