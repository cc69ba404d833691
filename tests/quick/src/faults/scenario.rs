//! The clusters, and what is asked of each. They are small and quick, so that many runs fit.

use super::{Plot, seconds};
use noderoll_core::Code;
use noderoll_ports::cluster::Eviction;
use noderoll_sim::world::{
    App, Flaw, Group, Managed, Script, Settings, TemplateSpec, Timings, World,
};
use serde_json::{Value, json};
use std::time::Duration;

pub(super) const TEMPLATE: &str = "nodes";
pub(super) const MANAGED: &str = "managed";
pub(super) const WORKERS: &str = "workers";
/// The destination of a move.
pub(super) const FRESH: &str = "fresh";
pub(super) const EMPTY: &str = "empty";
const MASTERS: &str = "masters";

/// The order matters: those up to `LateAnswer` roll only a managed group, and the moves come last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    Managed,
    ManagedFailure,
    MaxUnavailable,
    /// A single replica is moved off each node that EKS cordons.
    ManagedMove,
    /// EKS reports success, and no pod gets ready on the new nodes.
    ManagedBreaksPods,
    /// The WaitCondition is spent, so a chain of links waits. They hand on at every tick.
    ChainedWait,
    /// The same with no chain, so the custom resource itself waits.
    LateAnswer,
    /// The minimum and the maximum leave no room. It is a Create, so a failure deletes the stack.
    Surge,
    /// Pods and instances are slow to stop and the minimum is low, so a late call finds work going
    /// on, and a repeated termination lowers the desired capacity again.
    SlowSurge,
    LoadBalancer,
    NeverJoins,
    BreaksPods,
    BlockedDrain,
    ForcedDrain,
    SingleReplica,
    ControlPlane,
    SeveralGroups,
    /// A terminate hook's drain, which `nodeevents` hands over to `status`.
    NodeEvent,
    /// The cluster that this seed draws.
    Drawn(u64),
    /// Three minors, with add-ons, a managed group, a pool of Karpenter's and Fargate pods.
    Upgrade,
    /// EKS turns the second hop away for a while, shows no update, and forgets tokens.
    UpgradeRefusedHop,
    UpgradeFailedHop,
    UpgradeDegradedAddon,
    /// No pod gets ready on Karpenter's new nodes.
    UpgradeBadPool,
    Downgrade,
    /// From a managed group to an empty one, with a single replica.
    MoveToManaged,
    /// Between self-managed groups behind one load balancer.
    MoveBalanced,
    /// From a self-managed group to a managed one that has a node, where no pod gets ready.
    MoveBreaksPods,
    /// The cluster that this seed draws, and a destination to move it to.
    DrawnMove(u64),
}

impl Scenario {
    /// The rolls that are written by hand. [`Self::by_hand`] adds the moves and the upgrades.
    pub const ALL: [Self; 18] = [
        Self::Managed,
        Self::ManagedFailure,
        Self::MaxUnavailable,
        Self::ManagedMove,
        Self::ManagedBreaksPods,
        Self::ChainedWait,
        Self::LateAnswer,
        Self::Surge,
        Self::SlowSurge,
        Self::LoadBalancer,
        Self::NeverJoins,
        Self::BreaksPods,
        Self::BlockedDrain,
        Self::ForcedDrain,
        Self::SingleReplica,
        Self::ControlPlane,
        Self::SeveralGroups,
        Self::NodeEvent,
    ];

    pub const MOVES: [Self; 3] = [Self::MoveToManaged, Self::MoveBalanced, Self::MoveBreaksPods];

    pub const UPGRADES: [Self; 6] = [
        Self::Upgrade,
        Self::UpgradeRefusedHop,
        Self::UpgradeFailedHop,
        Self::UpgradeDegradedAddon,
        Self::UpgradeBadPool,
        Self::Downgrade,
    ];

    pub(super) fn is_upgrade(self) -> bool {
        Self::UPGRADES.contains(&self)
    }

    pub fn by_hand() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().chain(Self::MOVES).chain(Self::UPGRADES)
    }

    pub(super) fn is_move(self) -> bool {
        self >= Self::MoveToManaged
    }

    pub(super) fn world(self, seed: u64, jitter: f64) -> World {
        let settings = Settings { timings: timings(jitter), ..Settings::seeded(seed) };
        if self.is_upgrade() {
            return self.upgrade_world(settings);
        }
        let world = World::new(settings);
        if let Some(plot) = self.plot() {
            plot.set_up(&world);
            return world;
        }
        let flaw = match self {
            Self::NeverJoins => Some(Flaw::NeverJoins),
            Self::BreaksPods | Self::ManagedBreaksPods | Self::MoveBreaksPods => {
                Some(Flaw::BreaksPods)
            }
            _ => None,
        };
        world.add_template(TEMPLATE, &["ami-1"]);
        for _ in 1..self.version() {
            let spec = TemplateSpec { flaw, ..TemplateSpec::image("ami-2") };
            world.add_template_version(TEMPLATE, spec);
        }
        self.add_groups(&world);
        self.add_apps(&world);
        if self == Self::MoveBreaksPods {
            world.add_managed(Managed {
                group: Group::new(FRESH, 1).bounds(1, 6).template(TEMPLATE, 2),
                ..Managed::new(FRESH, 0)
            });
        }
        if self == Self::ManagedFailure {
            let script = Script::fail_after(1, "NodeCreationFailure", "A node did not join");
            world.script_update(MANAGED, script);
        }
        world
    }

    pub fn plot(self) -> Option<Plot> {
        match self {
            Self::Drawn(seed) => Some(Plot::draw(seed)),
            Self::DrawnMove(seed) => Some(Plot::draw_move(seed)),
            _ => None,
        }
    }

    fn add_groups(self, world: &World) {
        let full = |name, size| Group::new(name, size).template(TEMPLATE, 1).bounds(size, size);
        if self.has_managed_group() {
            world.add_managed(Managed::new(MANAGED, 2).template(TEMPLATE, 1));
        }
        match self {
            _ if self <= Self::LateAnswer => {}
            Self::Surge => world.add_group(full(WORKERS, 4)),
            Self::SlowSurge => {
                world.add_group(full(WORKERS, 4).bounds(1, 8));
                world.edit_timings(|timings| {
                    (timings.shutdown, timings.pod_stop) = (seconds(90), seconds(25));
                });
            }
            Self::LoadBalancer => {
                let arn = world.add_target_group("web", seconds(10));
                world.add_group(full(WORKERS, 3).bounds(1, 6).behind(&arn));
            }
            Self::ControlPlane => {
                world.add_group(full(WORKERS, 1));
                world.add_group(full(MASTERS, 3).control_plane());
            }
            Self::NodeEvent => {
                let group = full(WORKERS, 2).tag("aws-node-termination-handler/managed", "");
                world.add_group(group.hook("drain", 900));
            }
            Self::MoveToManaged => {
                let empty = Group::new(FRESH, 0).bounds(0, 6).template(TEMPLATE, 2);
                for group in [full(WORKERS, 3).bounds(1, 5), empty] {
                    world.add_managed(Managed::of(group));
                }
            }
            Self::MoveBalanced => {
                let arn = world.add_target_group("web", seconds(10));
                world.add_group(full(WORKERS, 3).behind(&arn));
                world.add_group(
                    Group::new(FRESH, 0).bounds(0, 3).template(TEMPLATE, 2).behind(&arn),
                );
            }
            _ => world.add_group(full(WORKERS, 2)),
        }
    }

    fn add_apps(self, world: &World) {
        world.add_app(App::daemon_set("agent"));
        // Force breaks a budget on purpose once the drain's time is up.
        if ![Self::ForcedDrain, Self::ManagedBreaksPods].contains(&self) {
            world.add_app(App::deployment("web", 4).max_unavailable(1));
        }
        match self {
            // A budget would make EKS itself fail.
            Self::ManagedBreaksPods => world.add_app(App::deployment("shop", 4)),
            Self::BlockedDrain | Self::ForcedDrain => {
                world.add_app(App::deployment("vault", 2).namespace("vault").one_per_node());
                let refusal = Eviction::Blocked("The disruption budget needs 2 pods".to_owned());
                world.answer_evictions("vault", Some(refusal));
            }
            Self::ManagedMove | Self::SingleReplica | Self::NodeEvent | Self::MoveToManaged => {
                world.add_app(App::deployment("solo", 1).min_available(1));
            }
            _ => {}
        }
    }

    pub(super) fn has_managed_group(self) -> bool {
        self <= Self::LateAnswer || self == Self::SeveralGroups || self.is_upgrade()
    }

    /// The self-managed group that is rolled, and the fewest nodes that must take pods.
    pub(super) fn own_group(self) -> Option<(&'static str, usize)> {
        match self {
            _ if self <= Self::LateAnswer => None,
            _ if self.is_move() || self.is_upgrade() => None,
            Self::NodeEvent => None,
            Self::Surge | Self::SlowSurge => Some((WORKERS, 4)),
            Self::LoadBalancer => Some((WORKERS, 3)),
            Self::ControlPlane => Some((MASTERS, 2)),
            Self::Drawn(_) => Some((WORKERS, 0)),
            _ => Some((WORKERS, 2)),
        }
    }

    pub(super) fn groups(self) -> impl Iterator<Item = &'static str> {
        let managed = self.has_managed_group().then_some(MANAGED);
        managed.into_iter().chain(self.own_group().map(|(name, _)| name))
    }

    /// The template version to roll to. The last digit chooses the WaitCondition.
    pub(super) fn version(self) -> u64 {
        if matches!(self, Self::ChainedWait | Self::LateAnswer) { 11 } else { 2 }
    }

    pub(super) fn properties(self, version: u64) -> Value {
        let mut properties = match self {
            Self::MaxUnavailable => json!({"MaxUnavailable": "2"}),
            Self::LateAnswer => json!({"WaitChain": "false"}),
            Self::Surge => json!({"MaxSurge": "2"}),
            Self::SlowSurge => json!({"MaxSurge": "3"}),
            Self::LoadBalancer => json!({"MaxSurge": "1"}),
            Self::NeverJoins => json!({"JoinTimeoutSeconds": "60"}),
            Self::MoveToManaged | Self::MoveBalanced => {
                json!({"BakeSeconds": "15", "MaxUnavailable": "1"})
            }
            Self::BreaksPods | Self::ManagedBreaksPods | Self::MoveBreaksPods => {
                json!({"PodReadyTimeoutSeconds": "60"})
            }
            Self::BlockedDrain => json!({"DrainTimeoutSeconds": "60"}),
            Self::ForcedDrain => json!({"DrainTimeoutSeconds": "30", "Force": "true"}),
            Self::ManagedMove | Self::SingleReplica => json!({"MoveSingleReplicas": "true"}),
            _ if self.is_upgrade() && version > 1 => self.upgrade_properties(),
            _ => self.plot().map_or(json!({}), |plot| plot.properties()),
        };
        if self.is_move() {
            let is_managed = self == Self::MoveToManaged
                || self.plot().is_some_and(|plot| plot.has_managed_source());
            // The stack is made with nothing to do, and no setting that a managed group refuses.
            let mut properties = if version == 1 { json!({}) } else { properties };
            properties["MoveTo"] = json!(if version == 1 { "" } else { FRESH });
            properties[if is_managed { "NodeGroups" } else { "AutoScalingGroups" }] =
                json!(WORKERS);
            return properties;
        }
        properties["LaunchTemplateVersion"] = json!(version.to_string());
        if self.has_managed_group() {
            properties["NodeGroups"] = json!(MANAGED);
        }
        // Creating the stack would take a partly new group back to the first version.
        let is_early = version == 1 && self.plot().is_some_and(|plot| plot.upgraded > 0);
        if let Some((name, _)) = self.own_group() {
            properties["AutoScalingGroups"] = json!(if is_early { EMPTY } else { name });
        }
        properties
    }

    pub(super) fn creates_the_stack(self) -> bool {
        self == Self::Surge
    }

    /// For a scenario that must fail, the code that it must fail with and what it must name.
    pub(super) fn failure(self) -> Option<(Code, &'static str)> {
        match self {
            Self::ManagedFailure => Some((Code::EksUpdateFailed, "NodeCreationFailure")),
            Self::NeverJoins => Some((Code::NodeNotJoined, "i-")),
            Self::BreaksPods | Self::MoveBreaksPods => Some((Code::PodNotReady, "web")),
            Self::ManagedBreaksPods => Some((Code::PodNotReady, "shop")),
            Self::UpgradeFailedHop => Some((Code::EksUpdateFailed, "IpNotAvailable")),
            Self::UpgradeDegradedAddon => Some((Code::AddonUnhealthy, "coredns")),
            Self::UpgradeBadPool => Some((Code::PodNotReady, "api")),
            Self::BlockedDrain => Some((Code::DrainBlocked, "vault")),
            _ => None,
        }
    }
}

fn timings(jitter: f64) -> Timings {
    Timings {
        scaling: seconds(1),
        launch: seconds(3),
        boot: seconds(8),
        shutdown: seconds(4),
        health_check: seconds(3),
        eks_step: seconds(4),
        eks_settle: seconds(3),
        eks_retry: seconds(2),
        pod_start: seconds(2),
        pod_stop: Duration::from_millis(1500),
        spot_notice: seconds(40),
        launch_retry: seconds(20),
        volume_detach: seconds(2),
        forced_detach: seconds(30),
        jitter,
        ..Timings::default()
    }
}
