//! A hop of the control plane, or an add-on's update: ask EKS, follow it, and check its word.
//!
//! A request whose reply was lost is sent again. EKS then gives the same update, or says that it is
//! busy, and either way the version tells the rest. So nothing rests on how long a token lasts.

use super::{
    decide::{Next, Round, SLOW_POLL},
    state::{Action, Before, Observation, Stage},
};
use crate::{
    Cause, Code, GroupName, Minor, Waivers, after, digest,
    fleet::{Addon, UpdateStatus, version_numbers},
    health::{Nodes, Role},
    inventory::ComputeKind,
    managed::{ended, quote},
    recovery::{Changed, Recovery},
    rollout::OwnerValues,
    sentences, some_of,
    upgrade::{
        Task,
        addons::KUBE_PROXY,
        check_insights,
        checks::{ROLLBACK_SECONDS, UPDATE_FAILED, check_health},
        skew::is_within_skew,
    },
};
use jiff::Timestamp;
use std::collections::BTreeSet;

/// How long reads of EKS may lag, and a Node may outlive its instance.
pub(super) const LAG_SECONDS: u32 = 300;

/// Where the subject stands.
#[derive(PartialEq)]
enum Place {
    Start,
    /// Or beyond it, on the way to the goal.
    Target,
    Elsewhere,
}

struct Reading<'a> {
    version: String,
    place: Place,
    /// EKS's word, if some update is under way.
    busy: Option<&'a str>,
    addon: Option<&'a Addon>,
}

impl Reading<'_> {
    /// Our update is to mend a failed one, so the add-on has to be well afterwards.
    fn is_retry(&self) -> bool {
        self.place == Place::Start && self.addon.is_some_and(|it| it.status == UPDATE_FAILED)
    }
}

impl<'c> Round<'_, 'c> {
    fn read<'a>(&self, seen: &'a Observation) -> Option<Reading<'a>> {
        let place = |is_start, is_target| match (is_start, is_target) {
            (true, _) => Place::Start,
            (_, true) => Place::Target,
            _ => Place::Elsewhere,
        };
        if let Task::Addon { from, to } = &self.state.task {
            let addon = seen.addons.iter().find(|it| it.name == self.state.subject.name())?;
            let [now, from, to] = [&addon.version, from, to].map(|it| version_numbers(it));
            let place = place(now == from, if to < from { now <= to } else { now >= to });
            let busy = addon.is_changing().then_some(&*addon.status);
            return Some(Reading {
                version: addon.version.clone(),
                place,
                busy,
                addon: Some(addon),
            });
        }
        let (Task::Hop { from, to, .. }, Some(cluster)) = (&self.state.task, &seen.cluster) else {
            return None;
        };
        let place = place(
            cluster.version == *from,
            (*to..=self.state.standing.goal.version).contains(&cluster.version),
        );
        let busy = (cluster.status != "ACTIVE").then_some(&*cluster.status);
        Some(Reading { version: cluster.version.to_string(), place, busy, addon: None })
    }

    pub(super) fn start_update(&mut self, until: Timestamp, seen: &Observation) -> Next {
        let Some(reading) = self.read(seen) else { return Next::Wait(None) };
        if self.state.unanswered > 0 && reading.place == Place::Target {
            return Next::Enter(Stage::Verifying);
        }
        let is_partial = std::mem::take(&mut self.memory.is_held_back);
        if let Some(next) = self.hold_back(until) {
            if matches!(self.state.task, Task::Hop { .. }) {
                self.renew_holds(&seen.pools);
                self.memory.is_held_back = true;
            }
            return next;
        }
        if is_partial {
            self.decision.at_once();
            return Next::Wait(None);
        }
        let subject = self.state.subject.clone();
        if reading.place == Place::Elsewhere {
            let message =
                format!("{subject} runs {}, which this plan did not expect.", reading.version);
            return self.doubt(Cause::new(Code::VersionChanged, message), LAG_SECONDS);
        }
        if let Some(cause) = self.unhealthy_addon(seen, &reading) {
            return self.doubt(cause, self.check.settings.pod_ready_seconds);
        }
        if self.state.unanswered == 0 && (reading.busy.is_none() || self.state.before.is_none()) {
            self.note_before(seen, &reading);
        }
        if reading.place == Place::Target {
            return Next::Enter(Stage::Verifying);
        }
        if let Some(status) = reading.busy {
            // That update may be this very hop, begun by a rollout that was stopped.
            self.hold_pools(seen);
            self.decision.recheck = SLOW_POLL;
            return self.wait_to_start(
                Cause::new(Code::ClusterBusy, format!("{subject} is {status}.")),
                until,
            );
        } else if self.now >= until {
            return self.wait_to_start(
                Cause::new(Code::ClusterBusy, "EKS kept turning the update away."),
                until,
            );
        }
        let action = match (self.state.task.clone(), reading.addon) {
            (Task::Addon { to, .. }, Some(addon)) => {
                let wanted = Addon { version: to, ..addon.clone() };
                let settings =
                    serde_json::json!([wanted.version, wanted.role, wanted.configuration]);
                let token =
                    digest(&["addon", &self.record.id, &wanted.name, &settings.to_string()]);
                Action::UpdateAddon { wanted: wanted.into(), token }
            }
            (Task::Hop { from, to, .. }, _) => match self.hop(from, to, seen) {
                Ok(action) => action,
                Err(next) => return *next,
            },
            _ => return Next::Wait(None),
        };
        if let Action::UpdateCluster { version, .. } = action {
            self.state.standing.updating_to = Some(version);
        }
        self.state.unanswered += 1;
        self.decision.actions.push(action);
        Next::Wait(None)
    }

    /// An add-on that has become unhealthy since the plan would hide the harm that this update may do.
    fn unhealthy_addon(&self, seen: &Observation, reading: &Reading) -> Option<Cause> {
        let is_retried = |it: &Addon| {
            it.status == UPDATE_FAILED && (reading.addon.is_none() || reading.is_retry())
        };
        let findings =
            seen.addons.iter().filter(|it| !is_retried(it)).filter_map(check_health).collect();
        let weighed = self.record.spec.preflight.weigh_all(findings, &Waivers::default());
        weighed
            .iter()
            .find(|it| it.blocks())
            .filter(|_| self.state.unanswered == 0)
            .map(Cause::from)
    }

    /// The plan may be hours old, so what it found is looked at again.
    fn hop(&mut self, from: Minor, to: Minor, seen: &Observation) -> Result<Action, Box<Next>> {
        if let Some(cause) = self.out_of_skew(from, to, seen) {
            return Err(self.doubt(cause, LAG_SECONDS).into());
        }
        let findings = check_insights(&seen.insights, from, &[to]);
        let force = !findings.is_empty()
            && seen.insights.iter().any(|it| matches!(&*it.status, "ERROR" | "UNKNOWN"));
        let weighed = self.record.spec.preflight.apply(findings, &Waivers::default());
        if let Some(blocker) = weighed.iter().find(|it| it.blocks()) {
            return Err(self.fail(blocker.into()).into());
        }
        if !self.hold_pools(seen) {
            return Err(Next::Wait(None).into());
        }
        let token = digest(&["hop", &self.record.id, &to.to_string(), &force.to_string()]);
        Ok(Action::UpdateCluster { version: to, force, token })
    }

    fn out_of_skew(&self, from: Minor, to: Minor, seen: &Observation) -> Option<Cause> {
        let nodes = self.check.cache()?.nodes().map(|it| &*it.node);
        // EKS lowers the nodes of Auto Mode itself.
        let nodes = nodes.filter(|it| to > from || ComputeKind::of(it).0 != ComputeKind::AutoMode);
        let proxy = seen.addons.iter().filter(|it| it.name == KUBE_PROXY);
        let proxy = proxy.filter_map(|it| {
            Some((GroupName::Addon(it.name.clone()).to_string(), Minor::leading(&it.version)?))
        });
        let all = nodes.filter_map(|it| Some((it.reference(), it.kubelet_minor()?))).chain(proxy);
        let illegal = Vec::from_iter(all.filter(|(_, version)| !is_within_skew(*version, to)));
        let message = format!(
            "Kubernetes does not allow a {to} control plane with {}.",
            some_of(illegal.iter().map(|(name, version)| format!("{name} on {version}")), 3)
        );
        let is_fargate = illegal.iter().any(|(name, _)| name.starts_with("Node/fargate-"));
        let hint = if is_fargate {
            "A finished Fargate pod keeps its node until it is deleted."
        } else {
            ""
        };
        (!illegal.is_empty()).then(|| {
            Cause::new(Code::WouldBreakSkew, sentences([&message, hint]))
                .about(illegal.iter().map(|it| &it.0))
        })
    }

    fn hold_pools(&mut self, seen: &Observation) -> bool {
        let Task::Hop { pools, .. } = self.state.task.clone() else { return true };
        let unmarked = seen.pools.iter().filter(|it| !it.is_marked && pools.contains(&it.name));
        self.state.marked.extend(unmarked.map(|it| it.name.clone()));
        self.set_holds(&seen.pools, &pools, true)
    }

    /// No pod is meant to move, so every workload is owed what it has now.
    fn note_before(&mut self, seen: &Observation, reading: &Reading) {
        let is_retried = |it: &Addon| reading.addon == Some(it) && reading.is_retry();
        let unhealthy = seen.addons.iter().filter(|it| it.is_unhealthy() && !is_retried(it));
        let unhealthy = unhealthy.map(|it| it.name.clone());
        self.state.before = Some(Before {
            at: self.now,
            unhealthy_addons: unhealthy.collect(),
            settings: reading.addon.map(settings).unwrap_or_default(),
        });
        self.check.count(&self.every_node(Role::Outdated), None, self.now);
    }

    fn every_node(&self, role: Role) -> Nodes<'c> {
        let nodes = self.check.cache().into_iter().flat_map(|cache| cache.nodes());
        Nodes::new(nodes.map(|it| (it.name(), role)).collect(), &[], false)
    }

    pub(super) fn follow_update(&mut self, seen: &Observation) -> Next {
        let Some(update) = &seen.update else { return Next::Wait(None) };
        match update.status {
            UpdateStatus::InProgress => Next::Wait(self.state.alarm.as_ref().map(|alarm| {
                format!("{} EKS cannot stop, so the rollout fails when it ends.", alarm.message)
            })),
            UpdateStatus::Successful => Next::Enter(Stage::Verifying),
            UpdateStatus::Failed | UpdateStatus::Cancelled => {
                self.state.standing.updating_to = None;
                self.fail(Cause::new(
                    Code::EksUpdateFailed,
                    ended(update, &self.state.subject.to_string()),
                ))
            }
        }
    }

    pub(super) fn verify_update(&mut self, seen: &Observation) -> Next {
        let Some(reading) = self.read(seen) else { return Next::Wait(None) };
        let before = self.state.before.as_ref();
        let kept = reading.addon.map(settings).unwrap_or_default();
        let lost = some_of(before.iter().flat_map(|it| it.settings.difference(&kept)), 3);
        let (subject, version) = (&self.state.subject, &reading.version);
        let unconfirmed = |message| Cause::new(Code::UpdateUnconfirmed, message);
        let doubt = match (&self.state.task, seen.served) {
            _ if reading.place != Place::Target => {
                unconfirmed(format!("{subject} still runs {version}."))
            }
            // Without the update's id, only the status says that it has ended.
            _ if reading.busy.is_some() && self.state.unanswered > 0 => return Next::Wait(None),
            (Task::Hop { .. }, served)
                if served.map(|it| it.to_string()).as_ref() != Some(version) =>
            {
                unconfirmed(format!(
                    "EKS says that {subject} runs {version}, but its API server does not."
                ))
            }
            _ if !lost.is_empty() => Cause::new(
                Code::AddonSettingsLost,
                format!("{subject} runs {version}, but has lost {lost}. Set that again."),
            ),
            _ => return self.arrive(&reading),
        };
        self.note_version(&reading);
        self.doubt(doubt, LAG_SECONDS)
    }

    fn arrive(&mut self, reading: &Reading) -> Next {
        self.note_version(reading);
        Next::Enter(Stage::Checking { recovery: Recovery::beginning(self.now) })
    }

    /// Records a version that EKS has reached, since that stays even if a later check fails.
    fn note_version(&mut self, reading: &Reading) {
        let state = &mut *self.state;
        match (&state.task, Minor::leading(&reading.version)) {
            _ if reading.place != Place::Target => {}
            (Task::Hop { from, .. }, Some(version)) if state.standing.control_plane != version => {
                // Of a hop that someone else made, we do not know when it began.
                let is_ours = state.standing.updating_to.take() == Some(version) && version > *from;
                let began = state.before.as_ref().filter(|_| is_ours).map(|it| it.at);
                state.standing.rollback_until = began.map(|at| after(at, ROLLBACK_SECONDS));
                (state.standing.control_plane, state.standing.since) = (version, self.now);
                state.owner_values = OwnerValues::of_control_plane(version);
            }
            (Task::Addon { .. }, _) => state.owner_values = OwnerValues::of_addon(&reading.version),
            _ => {}
        }
    }

    pub(super) fn check_update(
        &mut self,
        mut recovery: Recovery,
        seen: Option<&Observation>,
    ) -> Next {
        let subject = self.state.subject.clone();
        let was_unhealthy = |it: &Addon| {
            self.state
                .before
                .as_ref()
                .is_some_and(|before| before.unhealthy_addons.contains(&it.name))
        };
        let is_unwell = |it: &&Addon| {
            (it.is_unhealthy() && !was_unhealthy(it))
                || (it.is_changing() && GroupName::Addon(it.name.clone()) == subject)
        };
        // The health check knows no DaemonSet, so EKS's own word on the add-ons stands in for that.
        if let Some(addon) = seen
            .and_then(|it| it.addons.iter().find(is_unwell))
            .filter(|_| self.state.alarm.is_none())
        {
            let object = GroupName::Addon(addon.name.clone());
            let message = format!("{object} is {} since the update of {subject}.", addon.status);
            let cause = Cause::new(
                Code::AddonUnhealthy,
                sentences([&message, &quote(&addon.health_issues)]),
            );
            let patience = if self.check.is_late(&recovery, self.now) {
                0
            } else {
                self.check.settings.pod_ready_seconds
            };
            recovery.restart_bake();
            self.state.stage = Stage::Checking { recovery };
            return self.doubt(cause.about([object]), patience);
        }
        let changed = seen.map(|_| Changed { nodes: self.every_node(Role::New), runs: None });
        self.judge(recovery, changed.as_ref(), format!("{subject} is updated."))
    }
}

/// What an update must not take away. EKS may write the configuration in its own way.
fn settings(addon: &Addon) -> BTreeSet<String> {
    let role = addon.role.iter().map(|role| format!("its role {role}"));
    let identities = addon.pod_identities.iter().map(|it| format!("the pod identity {it}"));
    let configuration = addon.configuration.iter().map(|_| "its configuration".to_owned());
    role.chain(identities).chain(configuration).collect()
}
