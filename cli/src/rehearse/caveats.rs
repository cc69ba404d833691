//! What a rehearsal's verdict rests on, beyond what the snapshot shows.

use super::scenario::{Mishap, Scenario};
use noderoll_core::{
    Code, Finding, Outcome, Release, Status, counted,
    health::{is_cluster_autoscaler, is_karpenter},
    kube::{Kind, NODE_POOL_LABEL, Webhooks},
    pace::{USUAL_BOOT, USUAL_POD_START},
    rollout::{Plan, RolloutSpec},
    some_of, span,
};
use noderoll_ports::cluster::Query;
use noderoll_sim::world::{Account, Flaw, Machine, World, WorldEvent};
use std::collections::BTreeSet;

const NAMED: usize = 2;

/// A rehearsal that has run to its end.
pub struct Played<'a> {
    pub world: &'a World,
    pub account: &'a Account,
    pub spec: &'a RolloutSpec,
    pub plan: &'a Plan,
    pub scenario: &'a Scenario,
    pub outcome: &'a Outcome,
    pub seconds: f64,
}

impl Played<'_> {
    pub fn caveats(&self) -> Vec<String> {
        let outlook = &self.plan.outlook;
        let caveats = [
            about(outlook.operated.values(), |them| {
                format!(
                    "This depends on the operator of {them}, which is taken to let its pods go \
                     one at a time."
                )
            }),
            about(outlook.finishing.values(), |them| {
                format!(
                    "This depends on {them} finishing within the drain's limit, and leaves out \
                     the wait."
                )
            }),
            about(self.webhooks(), |them| {
                format!("This depends on {them}, which is taken to allow everything.")
            }),
            about(&self.spec.roll.alarms, |them| {
                format!("This depends on the alarm {them} staying quiet.")
            }),
            about(self.new_instance_types(), |them| {
                format!(
                    "This depends on the size of {them}, which is taken to be that of the old \
                     nodes."
                )
            }),
            self.found(Code::ZoneAtRisk).next().map(|_| {
                "This depends on which zones Auto Scaling leaves a node in, and it may choose \
                 others."
                    .to_owned()
            }),
            self.described_destination(),
            self.autoscaler(),
            self.labels(),
            self.learnt_times(),
            self.made_up_release(),
        ];
        caveats.into_iter().flatten().collect()
    }

    /// One for each what-if that changed nothing.
    pub fn unapplied_what_ifs(&self) -> Vec<Finding> {
        let launched = self.launched();
        let has_flawed = launched.iter().any(|machine| machine.flaw.is_some());
        let is_tried = |flaw| match flaw {
            Flaw::BreaksPods => {
                self.account.pod_moves > 0 || self.outcome.status != Status::Succeeded
            }
            // Had there been a DaemonSet or a target group, the rollout would have noticed.
            Flaw::BreaksDaemons | Flaw::FailsHealthChecks => {
                self.outcome.status != Status::Succeeded
            }
            _ => true,
        };
        let unapplied = self.scenario.what_if.iter().filter_map(|mishap| {
            let why = match mishap.flaw() {
                _ if self.seconds == 0.0 => "no rollout ran",
                None if *mishap == Mishap::SpotLoss => return self.missed_spot_loss(),
                None if self.outcome.status != Status::Succeeded => return None,
                None => "no instance had to be launched",
                Some(_) if launched.is_empty() => "no instance was launched",
                Some(_) if !has_flawed => {
                    "some nodes already run the target, which is thus taken to work"
                }
                Some(flaw) if is_tried(flaw) => return None,
                Some(Flaw::BreaksPods) => "no pod moved to a new node",
                Some(_) => "this rollout waits for no such thing on its new nodes",
            };
            let message = format!("The what-if {} did not apply: {why}.", mishap.name());
            Some(Finding::warning(
                Code::WhatIfNotApplied,
                message,
                "Do not take the result as a test of it.",
            ))
        });
        unapplied.collect()
    }

    fn missed_spot_loss(&self) -> Option<Finding> {
        let lost_at = self.scenario.spot_loss_after + self.scenario.timings().spot_notice;
        (lost_at.as_secs_f64() > self.seconds).then(|| {
            Finding::note(
                Code::WhatIfTooLate,
                format!(
                    "The rollout ended before the Spot loss, due at {}.",
                    span(lost_at.as_secs())
                ),
                "Lower --spot-loss-after. The notice takes two minutes more.",
            )
        })
    }

    fn found(&self, code: Code) -> impl Iterator<Item = &Finding> {
        self.plan.findings.iter().filter(move |finding| finding.code == code)
    }

    fn failed_with(&self, codes: &[Code]) -> bool {
        self.scenario.what_if.is_empty() && codes.contains(&self.outcome.cause.code)
    }

    fn launched(&self) -> Vec<Machine> {
        let mut machines = self.world.machines();
        machines.retain(|machine| machine.launched > self.world.started());
        machines
    }

    /// Those that are there to refuse evictions, and those that preflight found at risk.
    fn webhooks(&self) -> Vec<String> {
        let guards =
            [Kind::ValidatingWebhooks, Kind::MutatingWebhooks].into_iter().flat_map(|kind| {
                let all = self.world.objects::<Webhooks>(&Query::all(kind)).into_iter();
                let guards = all.filter(|it| it.hooks.iter().any(|hook| hook.gates_evictions));
                guards.map(move |it| it.meta.reference(kind.name()))
            });
        let at_risk = self.found(Code::WebhookAtRisk).filter_map(|it| it.objects.first().cloned());
        guards.chain(at_risk).filter(|_| self.account.pod_moves > 0).collect()
    }

    fn new_instance_types(&self) -> BTreeSet<String> {
        let (new, old): (Vec<Machine>, Vec<Machine>) =
            self.world.machines().into_iter().partition(|it| it.launched > self.world.started());
        let known: BTreeSet<_> = old.iter().map(|it| (&it.group, &*it.instance_type)).collect();
        let is_unknown = |it: &&Machine| {
            !known.contains(&(&it.group, &*it.instance_type)) && !known.contains(&(&it.group, ""))
        };
        let unknown = new
            .iter()
            .filter(is_unknown)
            .filter(|_| self.account.pods > 0 && self.spec.move_to.is_none());
        unknown.map(|machine| machine.instance_type.clone()).collect()
    }

    fn autoscaler(&self) -> Option<String> {
        let changes = self.world.timeline().into_iter().filter_map(|entry| match entry.what {
            WorldEvent::Autoscaled { change, .. } => usize::try_from(change).ok(),
            _ => None,
        });
        let added: usize = changes.sum();
        let mut workloads = self.account.workloads.iter().map(|it| &it.workload);
        let has_one = added > 0
            || workloads.any(|it| is_karpenter(it) || is_cluster_autoscaler(it))
            || self.world.nodes().iter().any(|node| node.meta.labels.contains_key(NODE_POOL_LABEL));
        if has_one && self.failed_with(&[Code::NoRoom, Code::PodPinned, Code::PodNotReady]) {
            let caveat = "This depends on the autoscaler, which may know a kind of node that the \
                          cluster has none of.";
            return Some(caveat.to_owned());
        }
        (added > 0)
            .then(|| format!("This depends on the autoscaler adding {}.", counted(added, "node")))
    }

    fn described_destination(&self) -> Option<String> {
        let route = self
            .plan
            .steps
            .first()?
            .route
            .as_ref()
            .filter(|_| !self.plan.outlook.described_nodes.is_empty())?;
        Some(format!(
            "This depends on the nodes of {} being as described, and otherwise like the old ones.",
            route.destination
        ))
    }

    fn labels(&self) -> Option<String> {
        self.failed_with(&[Code::PodPinned, Code::CanaryUnproven]).then(|| {
            "This depends on new nodes having just the labels and taints that all their \
             group's nodes have now."
                .to_owned()
        })
    }

    fn made_up_release(&self) -> Option<String> {
        let mut steps = self.plan.steps.iter().zip(&self.plan.groups);
        let is_made_up = steps.any(|(step, group)| {
            group.node_group.as_ref().is_some_and(|was| {
                !matches!(step.target.release, Some(Release::Exact(_)))
                    && !was.has_custom_ami()
                    && self.world.node_group(&was.name).release != was.release
            })
        });
        is_made_up.then(|| "A snapshot lists no releases, so the one named here is made up.".into())
    }

    fn learnt_times(&self) -> Option<String> {
        let Scenario { boot_time, pod_start_time, used, .. } = self.scenario;
        let is_slow = (boot_time.is_none() && used.boot > USUAL_BOOT)
            || (pod_start_time.is_none() && used.longest_pod_start > USUAL_POD_START);
        let overdue =
            [Code::NodeNotJoined, Code::PodNotReady, Code::DrainBlocked, Code::EksUpdateFailed];
        (is_slow && self.failed_with(&overdue)).then(|| {
            "This may depend on times that were read from the snapshot's timestamps.".to_owned()
        })
    }
}

fn about(
    objects: impl IntoIterator<Item = impl ToString>,
    say: impl FnOnce(String) -> String,
) -> Option<String> {
    let objects: BTreeSet<String> = objects.into_iter().map(|it| it.to_string()).collect();
    (!objects.is_empty()).then(|| say(some_of(objects, NAMED)))
}
