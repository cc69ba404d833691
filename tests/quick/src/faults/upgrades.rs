//! Upgrades of a whole cluster: their scenes, and what must hold in them.

use super::{
    Check, Scenario,
    checker::InvariantChecker,
    scenario::{MANAGED, TEMPLATE},
    seconds,
};
use crate::skew;
use noderoll_core::{Leftover, Minor, fleet::UpdateStatus, kube::NODE_POOL_LABEL};
use noderoll_sim::world::{App, Managed, Settings, UpgradeFault, World};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const POOL: &str = "spot";

impl Scenario {
    fn goal(self) -> Minor {
        Minor(if self == Self::Downgrade { 33 } else { 34 })
    }

    pub(super) fn upgrade_world(self, settings: Settings) -> World {
        let version = Minor(if self == Self::Upgrade {
            31
        } else if self == Self::Downgrade {
            33
        } else {
            32
        });
        let world = World::new(Settings { version, ..settings });
        world.edit_timings(|it| {
            (it.eks_hop, it.eks_addon, it.drift_delay) = (seconds(30), seconds(6), seconds(10))
        });
        world.add_template(TEMPLATE, &["", ""]);
        world.add_node_pool(POOL, 2);
        world.add_app(App::deployment("api", 2).max_unavailable(1).select(NODE_POOL_LABEL, POOL));
        world.add_app(App::deployment("dns", 2).max_unavailable(1).on_fargate());
        world.add_app(App::deployment("solo", 1).on_fargate());
        match self {
            Self::UpgradeRefusedHop => {
                world.edit_timings(|it| it.eks_cooldown = seconds(70));
                world.add_upgrade_fault(UpgradeFault::TokensForgotten);
            }
            Self::UpgradeFailedHop => world.add_upgrade_fault(UpgradeFault::HopFails(Minor(34))),
            Self::UpgradeDegradedAddon => {
                world.add_upgrade_fault(UpgradeFault::AddonDegrades("coredns"))
            }
            Self::UpgradeBadPool => world.add_upgrade_fault(UpgradeFault::NewPoolNodesBreakPods),
            // An upgrade got as far as the add-ons and the managed group.
            Self::Downgrade => {
                world.edit_facts(|facts| {
                    facts.pools = facts.pools[0].with_hold(true).into_iter().collect()
                });
                world.upgrade_control_plane();
            }
            _ => {}
        }
        world.add_usual_addons();
        world.add_managed(Managed::new(MANAGED, 2).template(TEMPLATE, 1));
        world.add_app(
            App::deployment("web", 4)
                .max_unavailable(1)
                .select("eks.amazonaws.com/nodegroup", MANAGED),
        );
        world
    }

    pub(super) fn upgrade_properties(self) -> Value {
        let goal = self.goal().to_string();
        let downgrade = if self == Self::Downgrade { &*goal } else { "" };
        json!({
            "ClusterVersion": goal,
            "DowngradeClusterTo": downgrade,
            "BakeSeconds": "10",
            "PodReadyTimeoutSeconds": "240",
        })
    }
}

impl InvariantChecker {
    pub async fn watch_skew(self) {
        if self.scenario.is_upgrade() {
            skew::watch(self.world().clone(), true, |detail| {
                self.report(Check::WithinSkew, "out of skew", detail)
            })
            .await;
        }
    }

    pub fn check_upgraded(&self) {
        let (world, goal) = (self.world(), self.scenario.goal());
        let nodes = world.nodes().into_iter().filter(|it| !world.pods_on(&it.meta.name).is_empty());
        let proxy = Minor::leading(&world.addon("kube-proxy").version);
        let versions = BTreeSet::from_iter(
            nodes.map(|it| it.kubelet_minor()).chain([proxy, Some(world.cluster_version())]),
        );
        if versions != [Some(goal)].into() {
            self.report(
                Check::NoFalseSuccess,
                "a part is at another version",
                format!("{versions:?}"),
            );
        }
        for workload in world.account().workloads.iter().filter(|it| it.ready < it.desired) {
            self.report(Check::GreenMeansWhole, "a workload is short", &workload.workload);
        }
    }

    /// A hold may stay only if the last rollout said so. All else is put back.
    pub fn left_by_upgrade(&self, left: &mut Vec<(&'static str, String)>) {
        let (world, pool) = (self.world(), self.world().node_pool(POOL));
        let records = self.records().into_iter();
        let mut outcomes =
            records.filter(|it| it.standing.is_some()).filter_map(|it| it.outcome).peekable();
        let is_inherited = self.scenario == Scenario::Downgrade && outcomes.peek().is_none();
        let is_admitted = outcomes.any(|it| {
            !it.is_success() && it.left_behind.iter().any(|it| it.what == Leftover::DriftHeld)
        });
        if (pool.is_marked || pool.budgets != [json!({"nodes": "10%"})])
            && !(pool.is_held() && (is_admitted || is_inherited))
        {
            left.push(("a hold on drift", format!("{pool:?}")));
        }
        let serves = |name: &str| world.pods_on(name).iter().any(|pod| !pod.is_terminating());
        let cordoned = world.nodes().into_iter().filter(|it| {
            it.meta.name.starts_with("fargate") && it.unschedulable && serves(&it.meta.name)
        });
        left.extend(cordoned.map(|it| ("a Fargate node's cordon", it.reference())));
    }

    /// Nothing was updated twice or backwards, no add-on lost a setting, and no pod moved twice.
    pub fn check_upgrade_history(&self) {
        let (world, mut seen) = (self.world(), BTreeSet::new());
        for it in world
            .version_updates()
            .into_iter()
            .filter(|it| it.update.status != UpdateStatus::Failed)
        {
            let is_rollback = it.addon.is_none()
                && !it.update.replaces_nodes
                && self.scenario != Scenario::Downgrade;
            // A lost reply, a stale reading and a forgotten token leave no way to know of the first.
            let may_repeat = it.addon.is_some() && self.scenario == Scenario::UpgradeRefusedHop;
            if !(seen.insert((it.addon.clone(), it.to.clone())) || may_repeat) || is_rollback {
                self.report(Check::OneUpdate, "a version was asked for again", format!("{it:?}"));
            }
        }
        let cni = world.addon("vpc-cni");
        if cni.role.is_none() || cni.configuration.is_none() {
            self.report(Check::SettingsPutBack, "an add-on lost a setting", "");
        }
        // EKS may move a pod twice within one update, and a single replica's move may begin again.
        let is_counted = |name: &str| name.ends_with("/api") || name.ends_with("/dns");
        let workloads = world.account().workloads.into_iter();
        let moved = workloads.filter(|it| it.moves > it.desired.into() && is_counted(&it.workload));
        moved.for_each(|it| self.report(Check::OneUpdate, "a pod moved twice", it.workload));
    }

    pub fn eks_is_upgrading(&self) -> bool {
        self.world().version_updates().iter().any(|it| it.update.status == UpdateStatus::InProgress)
    }
}
