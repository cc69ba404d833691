//! UpdateClusterVersion. It minds no node but those of managed groups, as far as is known of EKS.

use super::eks::invalid;
use crate::world::{
    World,
    state::{Answer, Refusal, State, UpgradeFault, VersionUpdate, WorldEvent},
};
use jiff::SignedDuration;
use noderoll_core::{
    Minor,
    fleet::{EksProblem, Update, UpdateStatus},
};
use noderoll_ports::Fault;

const ROLLBACK_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);

impl World {
    pub fn cluster_version(&self) -> Minor {
        self.with(|state| state.aws.eks.cluster.version)
    }

    /// Of the control plane and the add-ons, in order.
    pub fn version_updates(&self) -> Vec<VersionUpdate> {
        self.with(|state| state.aws.eks.versions.updates.clone())
    }

    pub fn add_upgrade_fault(&self, fault: UpgradeFault) {
        self.with(|state| state.aws.eks.versions.faults.push(fault));
    }

    /// From now on a hop lasts until [`Self::finish_hop`].
    pub fn await_hops(&self) {
        self.with(|state| state.aws.eks.versions.awaits_hops = true);
    }

    pub fn finish_hop(&self) {
        self.with(State::finish_hop);
    }

    /// Someone else has just upgraded the control plane by one minor.
    pub fn upgrade_control_plane(&self) {
        self.with(|state| {
            state.open_hop(state.aws.eks.cluster.version.next(), false);
            state.finish_hop();
        });
    }

    /// An owner with a stale version has just taken the control plane back by one minor.
    pub fn downgrade_control_plane(&self) {
        self.with(|state| {
            state.open_hop(state.aws.eks.cluster.version.previous(), true);
            state.finish_hop();
        });
    }

    /// For a copy of a cluster, whose images and history are unknown.
    pub fn assume_upgrade_to(&self, version: Minor) {
        self.with(|state| {
            let versions = &mut state.aws.eks.versions;
            (versions.image_version, versions.rollback_until) =
                (Some(version), state.now + ROLLBACK_WINDOW);
        });
    }
}

impl State {
    /// The earlier update, if the request is a repeat.
    pub(super) fn repeated(&self, token: &str, request: &str) -> Answer<Option<Update>> {
        let versions = &self.aws.eks.versions;
        super::eks::check_token(token)?;
        match versions.tokens.get(token) {
            _ if versions.faults.contains(&UpgradeFault::TokensForgotten) => Ok(None),
            Some((first, index)) if first == request => {
                Ok(Some(versions.updates[*index].update.clone()))
            }
            Some(_) => Err(invalid("The client request token was used with other parameters.")),
            None => Ok(None),
        }
    }

    pub(super) fn take_fault(
        &mut self,
        is: impl Fn(&UpgradeFault) -> bool,
    ) -> Option<UpgradeFault> {
        let faults = &mut self.aws.eks.versions.faults;
        faults.iter().position(is).map(|at| faults.remove(at))
    }

    fn running_hop(&self) -> Option<usize> {
        let mut updates = self.aws.eks.versions.updates.iter();
        updates.position(|it| it.addon.is_none() && it.update.status == UpdateStatus::InProgress)
    }

    pub(super) fn update_cluster(
        &mut self,
        cluster: &str,
        to: Minor,
        force: bool,
        token: &str,
    ) -> Answer<Update> {
        let (eks, request) = (&self.aws.eks, format!("{to} {force}"));
        let from = eks.find_cluster(cluster)?.version;
        if let Some(earlier) = self.repeated(token, &request)? {
            return Ok(earlier);
        }
        let insights = if to < from { &eks.versions.rollback_insights } else { &eks.insights };
        let is_enforced =
            to < from || eks.versions.faults.contains(&UpgradeFault::InsightsEnforced);
        let is_in_the_way = |version: Minor| version > to || to.0 - version.0 > 3;
        let mut groups = eks.groups.values().map(|it| &it.view).filter(|it| !it.has_custom_ami());
        if self.running_hop().is_some() || self.now < eks.versions.busy_until {
            let text = format!(
                "Cannot VersionUpdate because cluster {cluster} currently has an update in progress"
            );
            return Err(Refusal::new(Fault::Conflict, "ResourceInUseException", text));
        } else if to != from.next()
            && !(to.next() == from && self.now < eks.versions.rollback_until)
        {
            return Err(invalid(format!(
                "Unsupported Kubernetes minor version update from {from} to {to}"
            )));
        } else if let Some(group) = groups.find(|it| is_in_the_way(it.version)) {
            return Err(invalid(format!("Nodegroups [{}] must be updated first", group.name)));
        } else if is_enforced && !force && insights.iter().any(|it| it.status == "ERROR") {
            return Err(invalid("The cluster has insights with errors. Use force to go on."));
        }
        let index = self.open_hop(to, force);
        self.aws.eks.versions.tokens.insert(token.to_owned(), (request, index));
        // The status turns late.
        self.after(self.timings.eks_step, |state| {
            if state.running_hop().is_some() {
                state.aws.eks.cluster.status = "UPDATING".to_owned();
            }
        });
        if !self.aws.eks.versions.awaits_hops {
            self.after(self.timings.eks_hop, Self::finish_hop);
        }
        Ok(self.aws.eks.versions.updates[index].update.clone())
    }

    fn open_hop(&mut self, to: Minor, force: bool) -> usize {
        let update = Update {
            replaces_nodes: to > self.aws.eks.cluster.version,
            version: Some(to),
            ..self.blank_update()
        };
        self.record(WorldEvent::HopStarted { version: to });
        let updates = &mut self.aws.eks.versions.updates;
        updates.push(VersionUpdate { addon: None, to: to.to_string(), force, update });
        updates.len() - 1
    }

    fn finish_hop(&mut self) {
        let Some(index) = self.running_hop() else { return };
        let Some(version) = self.aws.eks.versions.updates[index].update.version else { return };
        let fails = self.take_fault(|it| *it == UpgradeFault::HopFails(version)).is_some();
        let eks = &mut self.aws.eks;
        let update = &mut eks.versions.updates[index].update;
        (eks.cluster.status, eks.versions.busy_until) =
            ("ACTIVE".to_owned(), self.now + self.timings.eks_cooldown);
        update.status = if fails { UpdateStatus::Failed } else { UpdateStatus::Successful };
        if fails {
            let message = "No address is free in the cluster's subnets".to_owned();
            return update.errors.push(EksProblem {
                code: "IpNotAvailable".to_owned(),
                message,
                resources: Vec::new(),
            });
        }
        eks.versions.rollback_until =
            if update.replaces_nodes { self.now + ROLLBACK_WINDOW } else { self.now };
        eks.cluster.version = version;
        self.record(WorldEvent::HopFinished { version });
        for fault in self.aws.eks.versions.faults.clone() {
            match fault {
                UpgradeFault::HopBreaksApp(at, app) if at == version => self.break_app(app),
                UpgradeFault::HopDegradesAddon(at, addon) if at == version => {
                    self.degrade_addon(addon)
                }
                _ => {}
            }
        }
        self.after(self.timings.drift_delay, Self::notice_cluster_version);
    }
}
