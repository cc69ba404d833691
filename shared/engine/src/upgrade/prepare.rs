//! Works out the whole path of an upgrade, and checks all of it, without changing anything.

use super::survey::{self, Survey};
use crate::{
    preflight::check_alarms,
    rollout::{GroupPlan, checked, plan_group},
};
use noderoll_core::{
    Code, Finding, GroupName, Minor, Release, Target, drain,
    fleet::NodeGroup,
    inventory::ComputeKind,
    pace::Schedule,
    preflight::{Group, Subject},
    rollout::{Plan, RolloutSpec, Step, Verdict, unapplied_settings},
    upgrade::*,
};
use noderoll_ports::{Call, OrAbsent, cloud::Cloud, cluster::Cluster};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

/// `named` are the groups that the user has named, and `findings` what was found about those.
pub async fn prepare(
    cloud: &Cloud,
    kubernetes: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    named: &[GroupName],
    findings: Vec<Finding>,
) -> Call<Plan> {
    let plan = || Box::pin(plan_path(cloud, kubernetes, spec, named, findings.clone()));
    let first = plan().await?;
    // Add-ons or nodes that were read after another upgrade's hop can seem to fit no path.
    if let (Verdict::Refused, Some(standing), Some(name)) =
        (first.verdict, &first.standing, &spec.cluster)
        && cloud.eks.cluster(name).await?.version != standing.control_plane
    {
        return plan().await;
    }
    Ok(first)
}

async fn plan_path(
    cloud: &Cloud,
    kubernetes: Option<&Arc<dyn Cluster>>,
    spec: &RolloutSpec,
    named: &[GroupName],
    mut findings: Vec<Finding>,
) -> Call<Plan> {
    let refuse = |finding| Ok(Plan::new(Vec::new(), Vec::new(), vec![finding]));
    let described = match &spec.cluster {
        Some(name) => cloud.eks.cluster(name).await.or_absent()?,
        None => None,
    };
    let Some(cluster) = &described else {
        let message = "An upgrade of the cluster needs the name of an EKS cluster that exists.";
        return refuse(Finding::blocker(
            Code::NoCluster,
            message,
            "Check the name and the region.",
        ));
    };
    let Some(kubernetes) = kubernetes else {
        let message = "An upgrade of the cluster has to read its nodes and pods, and cannot.";
        let fix = "Apply rbac.yaml and rbac-upgrade.yaml, and give noderoll access to the cluster.";
        return refuse(Finding::blocker(Code::NoClusterAccess, message, fix));
    };
    let goal = match spec.upgrade.goal(cluster.version) {
        Ok(goal) => goal,
        Err(refusal) => return refuse(refusal),
    };
    let (hops, runs_checks) = (goal.hops(cluster.version), spec.preflight.runs_checks());
    let versions = [&[cluster.version], &hops[..]].concat();
    let mut survey = Survey { cloud, kubernetes: &**kubernetes, cluster, skipped: Vec::new() };
    let mut found = survey.compute(spec, named).await?;
    let mut facts = survey.facts(vec![Topic::NodePools, Topic::Components]).await?;
    // Without these the path itself would be wrong, so nothing waives them.
    findings.append(&mut survey.skipped);
    let addons =
        survey.read("add-ons", || survey::addons(cloud, &cluster.name)).await?.unwrap_or_default();
    let offers = survey.offers(spec, &addons, &facts, &versions).await?;

    let mut planner =
        Planner { cloud, kubernetes, spec, named, goal, findings, images: BTreeMap::new() };
    planner.plan_images(&mut found).await?;
    let compute = found.compute(&facts, goal);
    let path = Path::new(cluster.version, goal, &compute, &offers);
    let held =
        BTreeSet::from_iter(facts.pools.iter().filter(|it| it.is_marked).map(|it| it.name.clone()));
    let work = planner.steps(&path, &compute, &held).await?;

    let control_plane = ControlPlane { cluster, goal, now: cloud.clock.now() };
    let history = if work.is_empty() { None } else { survey.rollback_until().await? };
    let lead = work.iter().take_while(|(step, _)| !matches!(step.task, Some(Task::Hop { .. })));
    let lead = lead.map(|(step, _)| step.estimate_seconds).sum();
    let mut own =
        Vec::from_iter(history.and_then(|until| control_plane.check_rollback(until, lead)));
    own.extend(path.findings.iter().cloned().chain(control_plane.warn_of_owner()));
    own.extend(check_addons(&addons, &path.legs, spec, goal));
    if runs_checks {
        own.extend(
            control_plane.check_al2(&found.managed).into_iter().chain(control_plane.check_status()),
        );
        own.extend(check_controllers(
            &facts.components,
            facts.pools.iter().any(|it| !it.is_auto_mode),
            if hops.is_empty() { &versions } else { &hops },
        ));
        own.extend(check_drift(&facts.pools, work.iter().map(|(step, _)| step)));
    }
    if !hops.is_empty() {
        own.extend(check_hops(&mut survey, &control_plane, &mut facts, runs_checks).await?);
    }
    own.append(&mut survey.skipped);

    let mut findings = planner.findings;
    // A named group that is up to date still takes its settings, as in any other rollout.
    let renewed =
        compute.iter().filter_map(|it| it.subject(&cluster.name)).chain(named.iter().cloned());
    let renewed = Vec::from_iter(BTreeSet::from_iter(renewed));
    findings.extend(unapplied_settings(spec, &renewed));
    if !work.is_empty() {
        findings.extend(
            check_alarms(cloud, &spec.roll.alarms).await?.filter(|it| !findings.contains(it)),
        );
    }
    let mut plan = check_nodes(cloud, kubernetes, spec, (work, &compute), findings).await;
    let mut annotated = plan.outlook.annotated.clone();
    annotated.extend(&facts.waivers.into_iter().collect());
    for finding in spec.preflight.weigh_all(own, &annotated).into_iter().rev() {
        plan.lead_with(finding);
    }
    let (control_plane, rollback_until) = (cluster.version, history.flatten());
    plan.standing = Some(Standing {
        goal,
        control_plane,
        updating_to: None,
        rollback_until,
        since: cloud.clock.now(),
        held,
    });
    Ok(plan)
}

/// The checks that only a change of the control plane needs.
async fn check_hops(
    survey: &mut Survey<'_>,
    control_plane: &ControlPlane<'_>,
    facts: &mut ClusterFacts,
    runs_checks: bool,
) -> Call<Vec<Finding>> {
    let (cloud, cluster) = (survey.cloud, survey.cluster);
    let hops = control_plane.goal.hops(cluster.version);
    let dates =
        survey.read("the versions that EKS offers", || cloud.versions.support_dates()).await?;
    let mut findings =
        Vec::from_iter(dates.as_ref().and_then(|dates| control_plane.check_offered(dates)));
    if !runs_checks {
        return Ok(findings);
    }
    let lowers = control_plane.goal.version < cluster.version;
    let insights = || survey::insights(cloud, &cluster.name, lowers);
    let insights = survey.read("EKS's insights", insights).await?.unwrap_or_default();
    findings.extend(check_insights(&insights, cluster.version, &hops));
    if !cluster.subnets.is_empty() {
        let subnets = survey
            .read("the cluster's subnets", || cloud.compute.subnets(&cluster.subnets))
            .await?;
        findings.extend(subnets.and_then(|subnets| control_plane.check_subnets(&subnets)));
    }
    if !lowers {
        facts.extend(survey.facts(Topic::of_removals(&hops)).await?);
        findings.extend(check_removed_apis(&facts.api_uses, &hops));
        findings.extend(check_releases(facts));
        findings.extend(check_pools(facts, &hops, &dates.unwrap_or_default()));
    }
    Ok(findings)
}

/// Runs preflight on each set of nodes once, however often it is replaced.
async fn check_nodes(
    cloud: &Cloud,
    kubernetes: &Arc<dyn Cluster>,
    spec: &RolloutSpec,
    (work, compute): (Vec<(Step, Group)>, &[Compute]),
    findings: Vec<Finding>,
) -> Plan {
    let is_last =
        |at: usize| work[at + 1..].iter().all(|(later, _)| later.group != work[at].0.group);
    let rolled = (0..work.len()).filter(|at| work[*at].0.task.is_none() && is_last(*at));
    let (steps, groups): (Vec<Step>, Vec<Group>) = rolled.map(|at| work[at].clone()).unzip();
    let beside = |kinds: &[ComputeKind], drain: drain::Options| {
        let is_replaced = |it: &&Compute| {
            kinds.contains(&it.kind)
                && work.iter().any(|(step, _)| {
                    step.nodes > 0 && it.subject(step.group.name()).as_ref() == Some(&step.group)
                })
        };
        let nodes = Vec::from_iter(
            compute
                .iter()
                .filter(is_replaced)
                .flat_map(|it| &it.nodes)
                .map(|it| it.meta.name.to_string()),
        );
        let is_node_pool = kinds.contains(&ComputeKind::Karpenter);
        (!nodes.is_empty()).then(|| Subject {
            groups: vec![Group { nodes, is_node_pool, ..Group::default() }],
            drain,
            ..Subject::default()
        })
    };
    // Karpenter evicts by its own rules.
    let evicted =
        drain::Options { move_single_replicas: false, force: false, ..spec.drain.clone() };
    let beside = [
        beside(&[ComputeKind::Karpenter, ComputeKind::AutoMode], evicted),
        beside(&[ComputeKind::Fargate], spec.drain.clone()),
    ];
    let subject = Subject {
        groups,
        is_upgrade: true,
        beside: beside.into_iter().flatten().collect(),
        ..Subject::default()
    };
    let mut once = checked(cloud, Some(kubernetes), spec, (steps, subject), findings).await;

    let (mut steps, groups): (Vec<Step>, Vec<Group>) = work.into_iter().unzip();
    let schedule = |step: &mut Step| {
        let own = once
            .steps
            .iter()
            .position(|it| it.group == step.group)
            .and_then(|at| once.outlook.schedules.get(at));
        let schedule = own.copied().unwrap_or(Schedule {
            fixed: Duration::from_secs(step.estimate_seconds),
            ..Schedule::default()
        });
        step.estimate_seconds = schedule.seconds();
        schedule
    };
    once.outlook.schedules = steps.iter_mut().map(schedule).collect();
    Plan { groups, outlook: once.outlook, ..Plan::new(steps, once.replace, once.findings) }
}

struct Planner<'a> {
    cloud: &'a Cloud,
    kubernetes: &'a Arc<dyn Cluster>,
    spec: &'a RolloutSpec,
    named: &'a [GroupName],
    goal: Goal,
    findings: Vec<Finding>,
    /// The work of the named groups whose image decides their version.
    images: BTreeMap<GroupName, (Step, Group)>,
}

impl Planner<'_> {
    /// `version` is for a group on EKS's AMI. Only its last roll takes its new template version.
    async fn group(
        &mut self,
        group: &GroupName,
        version: Option<Minor>,
        is_last: bool,
    ) -> Call<GroupPlan> {
        let asked = if is_last && self.named.contains(group) {
            self.spec.target_for(group)
        } else {
            Target::default()
        };
        let release =
            asked.release.clone().filter(|it| *it == Release::Latest && version.is_some());
        let target = Target { kubernetes_version: version, release, ..asked };
        let versions = self.spec.versions.iter().filter(|_| is_last).cloned().collect();
        let spec = RolloutSpec { target, versions, ..self.spec.clone() };
        let mut plan = plan_group(
            self.cloud,
            Some(self.kubernetes),
            &spec,
            (group, self.named.len()),
            version,
        )
        .await?;
        plan.findings.retain(|it| !(self.goal.is_downgrade && it.code == Code::Downgrade));
        plan.hand_over_findings(&mut self.findings);
        Ok(plan)
    }

    /// Also finds out about the named groups that do not exist.
    async fn plan_images(&mut self, found: &mut Found) -> Call<()> {
        for group in self.named {
            let has_eks_ami = |it: &NodeGroup| {
                !it.has_custom_ami() && GroupName::Managed(it.name.clone()) == *group
            };
            if !found.managed.iter().any(has_eks_ami)
                && let Some(work) = self.group(group, None, true).await?.work
            {
                found.with_image.insert(group.clone());
                self.images.insert(group.clone(), work);
            }
        }
        Ok(())
    }

    /// A step that replaces no group has an empty one beside it.
    async fn steps(
        &mut self,
        path: &Path,
        compute: &[Compute],
        held: &BTreeSet<String>,
    ) -> Call<Vec<(Step, Group)>> {
        let (mut work, mut held) =
            (Vec::<(Step, Group)>::new(), Vec::from_iter(held.iter().cloned()));
        for leg in &path.legs {
            work.extend(
                Task::step(leg, compute, &mut held, self.spec).map(|step| (step, Group::default())),
            );
            let Leg::Nodes { compute: index, to, is_last, .. } = *leg else { continue };
            let Some(group) = compute[index].group() else { continue };
            let planned = match self.images.remove(&group) {
                Some(planned) => Some(planned),
                None => self.group(&group, Some(to), is_last).await?.work,
            };
            let earlier =
                work.iter().rfind(|(step, _)| step.group == group).map(|(step, _)| step.to.clone());
            work.extend(planned.map(|(step, group)| {
                (Step { from: earlier.unwrap_or(step.from.clone()), ..step }, group)
            }));
        }
        Ok(work)
    }
}
