//! Waiting for our turn, and taking stock before the first change.

use super::{
    Census, Goal, Plan, Setback, Spec, State, Tenure, View, after,
    assess::obstacles,
    balancers::pod_targets,
    gate::alarmed,
    ledger::Ledger,
    roster::{basic_lack, entry_lack},
    state::{Run, Stage, Switch, Trial},
    zones::Spread,
};
use crate::{
    code::Code,
    fleet::Member,
    outcome::{Cause, Status},
    progress::{Directive, Phase},
    text::span,
};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// For someone else's rollout or instance refresh, or for an alarm to clear.
const WAIT_SECONDS: u32 = 3600;
/// For a denied or rejected call: a new permission takes a moment to apply.
pub(super) const REFUSAL_SECONDS: u32 = 60;
const MOST_EXCUSED: usize = 30;

pub(super) fn begin(state: &mut State, view: &View) -> Plan {
    let lasting = view.setback.is_some_and(|setback| setback.lasting);
    let unseen = |why: &str| Setback { text: why.to_owned(), lasting }.cause();
    let wait = |state, cause| wait(state, view.now, view.directive, cause, lasting);
    let (census, launches) = match (view.tenure, view.cluster, view.launches) {
        (Tenure::Taken(why), ..) => return wait(state, Cause::new(Code::GroupBusy, why)),
        (Tenure::Unknown(why), ..) => return wait(state, unseen(why)),
        (_, Err(why), _) => return wait(state, unseen(why)),
        (_, Ok(census), Some(launches)) => (census, launches),
        (_, _, None) => {
            return refuse(state, Cause::new(Code::NoSuchGroup, "It no longer exists."));
        }
    };
    if view.directive != Directive::Proceed {
        return wait(state, Cause::new(Code::Stopped, ""));
    }
    if let Some(refresh) = view.refresh {
        return wait(state, Cause::new(Code::InstanceRefresh, refresh_in_progress(refresh)));
    }
    if let Some(cause) = alarmed(view.firing) {
        return wait(state, cause);
    }
    // Hours may have passed since the plan was made.
    if let Some(finding) = obstacles(&state.spec, view.group).first() {
        return refuse(state, finding.into());
    }
    state.run = Some(take_stock(&state.spec, census, launches, view));
    let mut plan = Plan::new();
    plan.at_once();
    plan
}

pub(super) fn refresh_in_progress(id: &str) -> String {
    format!("Instance refresh {id} is in progress. Let it finish or cancel it.")
}

fn refuse(state: &mut State, cause: Cause) -> Plan {
    let subject = state.spec.subject();
    let cause = cause.between(&format!("{subject} was not changed."), "").about([subject]);
    state.outcome = Some(cause.ends(Status::Failed));
    Plan::new()
}

pub(super) fn wait(
    state: &mut State,
    now: Timestamp,
    directive: Directive,
    cause: Cause,
    lasting: bool,
) -> Plan {
    let mut plan = Plan::new();
    match directive {
        Directive::WindDown | Directive::Stop { .. } => {
            let subject = state.spec.subject();
            let cause = Cause::new(Code::Stopped, format!("{subject} was not changed."));
            state.outcome = Some(cause.about([subject]).ends(Status::Stopped));
        }
        Directive::Pause => {
            state.waiting_since = None;
            plan.progress.phase = Phase::Paused;
        }
        Directive::Proceed => {
            let limit = if lasting { REFUSAL_SECONDS } else { WAIT_SECONDS };
            if now >= after(*state.waiting_since.get_or_insert(now), limit) {
                return refuse(state, cause.between(&format!("After {}:", span(limit.into())), ""));
            }
            plan.progress.phase = Phase::Waiting;
            plan.blocked(|| cause.message);
        }
    }
    plan
}

fn take_stock(spec: &Spec, census: &Census, launches: &Goal, view: &View) -> Run {
    let group = view.group;
    let goal = view.asked.unwrap_or(launches).clone();
    let switch = group.source.own_template().filter(|_| goal != *launches).map(|template| Switch {
        from: template.version,
        fallback: launches.clone(),
        applied: false,
        reverted: false,
    });
    let members = || group.members.iter().filter(|member| member.holds_capacity());
    let outdated = |m: &&Member| goal.is_met_by(m, view.instances.get(&m.id)) != Some(true);
    let old: Vec<&Member> = members().filter(outdated).collect();
    let excused = broken_already(&old, census, view);
    let pod_targets = pod_targets(&old, census, view);
    let counts = |member: &&Member| {
        census.node_of(&member.id).is_some_and(|node| {
            basic_lack(spec, member, Some(node), view).is_none()
                && entry_lack(member, node, (&excused, &pod_targets), view).is_none()
        })
    };
    let inherited = view.inherited.suspended.intersection(&group.suspended);
    let weighted = members().any(|member| member.units() > 1);
    let available: u32 = members().filter(counts).map(Member::units).sum();
    Run {
        began: view.now,
        stage: if old.is_empty() { Stage::Replacing } else { Stage::Canary(Trial::default()) },
        switch,
        ledger: Ledger::open(group.sizes, view.now),
        window: spec.window(group),
        total: old.len() as u32,
        shortfall: group.sizes.desired.saturating_sub(available),
        balancer_seconds: view.balancer_seconds,
        excused,
        pod_targets,
        protection: view.inherited.protection.clone(),
        goal,
        suspended: inherited.map(|process| (process.clone(), Some(view.now))).collect(),
        laggards: BTreeMap::new(),
        suspects: BTreeMap::new(),
        counted: BTreeMap::new(),
        homeless_since: None,
        condemned: BTreeSet::new(),
        keep_zones_even: !weighted,
        misplaced: Spread::of(group, members()).misplaced(),
        strikes: 0,
        terminations: 0,
        last_termination: Timestamp::UNIX_EPOCH,
        last_progress: view.now,
        paused: false,
        refused_since: None,
    }
}

/// What works on no old node says nothing about a new one.
fn broken_already(old: &[&Member], census: &Census, view: &View) -> BTreeSet<String> {
    let nodes = || old.iter().filter_map(|m| census.node_of(&m.id)).filter(|n| n.node.ready);

    let absent: BTreeSet<&str> = nodes().flat_map(|n| census.absent_daemons(&n.node)).collect();
    let daemons =
        absent.into_iter().filter(|set| !nodes().any(|it| census.pods.is_ready_on(set, it.name())));
    // A target group that no load balancer uses runs no health checks.
    let unchecked = view.targets.iter().filter(|(_, targets)| {
        let mut states = targets.values().flatten().map(|target| target.state.as_str());
        !targets.is_empty() && states.all(|state| matches!(state, "unused" | "unavailable"))
    });
    let groups = unchecked.map(|(arn, _)| arn.as_str());
    let taints: BTreeSet<&str> = nodes().filter_map(|known| known.startup_taint()).collect();
    let lasting =
        taints.into_iter().filter(|key| nodes().all(|it| it.startup_taint() == Some(key)));
    groups.chain(daemons).chain(lasting).take(MOST_EXCUSED).map(str::to_owned).collect()
}
