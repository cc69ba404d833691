//! Target groups: health checks and the deregistration delay.

use crate::world::state::{Answer, Flaw, Refusal, State, Target, TargetGroup, WorldEvent};
use jiff::Timestamp;
use noderoll_core::fleet::TargetHealth;
use noderoll_ports::Fault;
use std::time::Duration;
const USUAL_PORT: u16 = 443;

impl State {
    pub(super) fn find_target_group(&self, arn: &str) -> Answer<&TargetGroup> {
        self.aws.target_groups.get(arn).ok_or_else(|| {
            Refusal::new(Fault::NotFound, "TargetGroupNotFound", format!("'{arn}' not found"))
        })
    }

    pub(super) fn register_target(&mut self, arn: &str, id: &str, port: Option<u16>) -> Answer<()> {
        let port = port.unwrap_or(USUAL_PORT);
        let known = self.find_target_group(arn)?.targets.get(&(id.to_owned(), port));
        if !self.aws.machines.get(id).is_some_and(|machine| machine.is_running()) {
            let text = format!("The following targets are not in a running state: '{id}'");
            return Err(Refusal::new(Fault::Rejected, "InvalidTarget", text));
        }
        if known.is_none_or(|target| target.state == "draining") {
            self.set_target(arn, id, port, "initial");
            self.later(self.timings.health_check, id, Self::check_targets);
        }
        Ok(())
    }

    pub(super) fn register_established(
        &mut self,
        arn: &str,
        id: &str,
        known: Option<&TargetHealth>,
    ) {
        let failing = known.is_some_and(|target| target.state == "unhealthy");
        let state = self.health_of(id).filter(|_| !failing).unwrap_or("unhealthy");
        self.set_target(arn, id, known.and_then(|target| target.port).unwrap_or(USUAL_PORT), state);
    }

    /// Deregisters one port, or all, and says how long the last of them will go on draining.
    pub(super) fn drain_target(&mut self, arn: &str, id: &str, only: Option<u16>) -> Duration {
        let Some(group) = self.aws.target_groups.get(arn) else { return Duration::ZERO };
        let delay = group.delay;
        let targets: Vec<_> = (group.of(id).filter(|(port, _)| only.is_none_or(|p| p == *port)))
            .map(|(port, target)| (port, (target.state == "draining").then_some(target.since)))
            .collect();
        let mut longest = Duration::ZERO;
        for (port, draining_since) in targets {
            let since = draining_since.unwrap_or(self.now);
            longest =
                longest.max(delay.saturating_sub(self.now.duration_since(since).unsigned_abs()));
            if draining_since.is_none() {
                self.set_target(arn, id, port, "draining");
                let (arn, key) = (arn.to_owned(), (id.to_owned(), port));
                self.after(delay, move |state| state.finish_draining(arn, key, since));
            }
        }
        longest
    }

    /// A request without a port means the target group's own.
    pub(super) fn deregister_target(
        &mut self,
        arn: &str,
        id: &str,
        port: Option<u16>,
    ) -> Answer<()> {
        self.find_target_group(arn)?;
        self.drain_target(arn, id, port.or(Some(USUAL_PORT)));
        Ok(())
    }

    fn finish_draining(&mut self, arn: String, key: (String, u16), since: Timestamp) {
        let Some(group) = self.aws.target_groups.get_mut(&arn) else { return };
        if group.targets.get(&key).is_some_and(|t| t.state == "draining" && t.since == since) {
            group.targets.remove(&key);
            let state = "unused".to_owned();
            self.record(WorldEvent::Target { target_group: arn, instance: key.0, state });
        }
    }

    pub(in crate::world) fn check_targets(&mut self, id: &str) {
        let Some(health) = self.health_of(id) else { return };
        let checked = |target: &Target| match target.state {
            "draining" => false,
            "initial" => self.now >= target.since + self.timings.health_check,
            _ => true,
        };
        let mut changed = Vec::new();
        for (arn, group) in &self.aws.target_groups {
            let lacks_pod = group.app.as_ref().is_some_and(|app| !self.serves_app(id, app));
            let health = if health == "healthy" && lacks_pod { "unhealthy" } else { health };
            let ports =
                group.of(id).filter(|(_, target)| target.state != health && checked(target));
            changed.extend(ports.map(|(port, _)| (arn.clone(), port, health)));
        }
        for (arn, port, health) in changed {
            self.set_target(&arn, id, port, health);
        }
    }

    /// `None` while a sound instance is still booting.
    fn health_of(&self, id: &str) -> Option<&'static str> {
        let machine = &self.aws.machines[id];
        match machine.flaw {
            _ if !machine.is_running() => Some("unused"),
            Some(Flaw::NeverJoins | Flaw::NeverReady | Flaw::FailsHealthChecks) => {
                Some("unhealthy")
            }
            _ => machine.joined.map(|_| "healthy"),
        }
    }

    fn set_target(&mut self, arn: &str, id: &str, port: u16, state: &'static str) {
        let Some(group) = self.aws.target_groups.get_mut(arn) else { return };
        group.targets.insert((id.to_owned(), port), Target { state, since: self.now });
        self.record(WorldEvent::Target {
            target_group: arn.to_owned(),
            instance: id.to_owned(),
            state: state.to_owned(),
        });
        self.check_api();
    }

    /// Whether the instance runs and, if its group has load balancers, one of them uses it.
    pub(in crate::world) fn is_reachable(&self, id: &str) -> bool {
        let machine = &self.aws.machines[id];
        let arns = &self.aws.groups[&machine.group].view.target_groups;
        let mut groups = arns.iter().filter_map(|arn| self.aws.target_groups.get(arn)).peekable();
        machine.is_running() && (groups.peek().is_none() || groups.any(|group| group.routes_to(id)))
    }
}
