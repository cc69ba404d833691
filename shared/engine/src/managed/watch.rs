//! Beside a managed update: counts replaced nodes, and names what blocks.

use super::{moves, observe::Observer};
use crate::preflight::blocker_now;
use noderoll_core::{
    drain,
    finding::Finding,
    fleet::Update,
    kube::{Kind, Node, Object},
    managed::{Sighting, State},
    outcome::Outcome,
    progress::{NodeEvent, NodeStep, Phase, Progress},
    target::GroupName,
};
use noderoll_ports::{
    Call, Journal, LeaseLost,
    cloud::Cloud,
    cluster::{Cluster, Query},
};
use std::{
    collections::{BTreeSet, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};
use tokio::time::{sleep, timeout};

const LOOK_EVERY: Duration = Duration::from_secs(10);
const STILL_LOOKS: u32 = 3;
const GLANCE: Duration = Duration::from_secs(1);
/// Explaining a failure must not make its signal late.
const EXPLAIN_WITHIN: Duration = Duration::from_secs(3);
const GROUP_LABEL: &str = "eks.amazonaws.com/nodegroup";

pub struct Watch<'a> {
    cloud: &'a Cloud,
    observer: Observer<'a>,
    group: &'a str,
    options: &'a drain::Options,
    journal: &'a dyn Journal<State>,
    cluster: OnceLock<Arc<dyn Cluster>>,
    shown: Mutex<Shown>,
}

#[derive(Default)]
struct Shown {
    progress: Progress,
    /// What the driver waits for, and what blocks in the cluster.
    driver_blocker: Option<String>,
    pod_blocker: Option<Finding>,
    /// A budget holds pods for moments all the time, so only one seen twice running is shown.
    pod_blocker_lasts: bool,
    members: Option<BTreeSet<String>>,
    /// Looks in a row that found the same members.
    still_looks: u32,
    /// Old nodes that EKS has cordoned.
    doomed: Vec<String>,
}

impl<'a> Watch<'a> {
    pub fn new(
        cloud: &'a Cloud,
        cluster: &'a str,
        group: &'a str,
        options: &'a drain::Options,
        journal: &'a dyn Journal<State>,
        total: u32,
    ) -> Self {
        let shown =
            Shown { progress: Progress { total, ..Progress::default() }, ..Shown::default() };
        let observer = Observer::new(cloud, cluster, group);
        Self {
            cloud,
            observer,
            group,
            options,
            journal,
            cluster: OnceLock::new(),
            shown: Mutex::new(shown),
        }
    }

    fn shown(&self) -> MutexGuard<'_, Shown> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Shown)) {
        let mut shown = self.shown();
        change(&mut shown);
        // A new worker has not counted yet, and its zero would look like lost progress.
        if shown.members.is_some() || shown.progress.phase != Phase::Replacing {
            let lasting = shown.pod_blocker.as_ref().filter(|_| shown.pod_blocker_lasts);
            let blocker = shown.driver_blocker.clone().or_else(|| Some(lasting?.message.clone()));
            self.journal.report(Progress { blocker, ..shown.progress.clone() });
        }
    }

    pub fn show(&self, phase: Phase, blocker: Option<String>) {
        self.update(|shown| (shown.progress.phase, shown.driver_blocker) = (phase, blocker));
    }

    pub async fn run(
        &self,
        connection: impl Future<Output = Call<Arc<dyn Cluster>>>,
    ) -> Result<Infallible, LeaseLost> {
        let moving = async {
            match connection.await.map(|cluster| self.cluster.get_or_init(|| cluster)) {
                Ok(cluster) if self.options.move_single_replicas => {
                    let doomed = || self.shown().doomed.clone();
                    return moves::continually(
                        self.cloud,
                        cluster,
                        self.options,
                        self.journal,
                        doomed,
                    )
                    .await;
                }
                Ok(_) => {}
                Err(error) => tracing::info!(%error, "following the update without the cluster"),
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            lost = moving => lost,
            never = self.keep_looking() => Ok(never),
        }
    }

    async fn keep_looking(&self) -> Infallible {
        loop {
            while self.shown().progress.phase != Phase::Replacing {
                sleep(GLANCE).await;
            }
            if let Err(error) = self.look().await {
                tracing::warn!(%error, "could not read the update's progress");
            }
            // A look reads the whole group, so a large one gets fewer.
            let rarer = (1 + self.shown().progress.total / 200).min(6);
            sleep(LOOK_EVERY * rarer).await;
        }
    }

    async fn look(&self) -> Call<()> {
        let seen = self.observer.glance().await?;
        self.count(&seen);
        let Some(cluster) = self.cluster.get() else { return Ok(()) };
        // While instances come and go, nothing is in the way that is worth a search.
        let is_still = self.shown().still_looks >= STILL_LOOKS;
        let mut doomed = Vec::new();
        if is_still || self.options.move_single_replicas {
            let old: HashSet<&str> = seen.stragglers().map(|member| member.id.as_str()).collect();
            let is_doomed = |node: &Node| {
                node.unschedulable && node.instance_id().is_some_and(|id| old.contains(id))
            };
            doomed = self.node_names(cluster, is_doomed).await?;
        }
        let searched = if is_still { &doomed[..] } else { &[] };
        let blocker = blocker_now(&**cluster, searched, self.cloud.clock.now()).await?;

        self.update(|shown| {
            shown.pod_blocker_lasts = shown.pod_blocker == blocker;
            (shown.doomed, shown.pod_blocker) = (doomed, blocker);
        });
        Ok(())
    }

    pub fn count(&self, seen: &Sighting) {
        let members: BTreeSet<&str> = seen.members().map(|member| member.id.as_str()).collect();
        let old = seen.stragglers().count() as u32;
        self.update(|shown| {
            match &shown.members {
                Some(before) if before.iter().eq(members.iter()) => shown.still_looks += 1,
                before => {
                    before.iter().for_each(|before| self.note_changes(before, &members));
                    shown.members = Some(members.iter().map(|id| (*id).to_owned()).collect());
                    shown.still_looks = 0;
                }
            }
            let progress = &mut shown.progress;
            progress.total = progress.total.max(old);
            // Until EKS has switched the template, no instance looks old and none is replaced.
            if old > 0 || progress.replaced > 0 {
                progress.replaced = progress.total - old;
            }
        });
    }

    fn note_changes(&self, before: &BTreeSet<String>, now: &BTreeSet<&str>) {
        let before: BTreeSet<&str> = before.iter().map(String::as_str).collect();
        let launched = now.difference(&before).map(|id| (id, NodeStep::Launched));
        let terminated = before.difference(now).map(|id| (id, NodeStep::Terminated));
        for (id, step) in launched.chain(terminated) {
            let (at, instance) = (self.cloud.clock.now(), (*id).to_owned());
            self.journal.note(NodeEvent { at, instance, node: None, step });
        }
    }

    async fn node_names(
        &self,
        cluster: &Arc<dyn Cluster>,
        chosen: impl Fn(&Node) -> bool,
    ) -> Call<Vec<String>> {
        let nodes =
            cluster.list(&Query::all(Kind::Node).labelled(GROUP_LABEL, Some(self.group))).await?;
        let name = |object| match object {
            Object::Node(node) if chosen(&node) => Some(node.meta.name.to_string()),
            _ => None,
        };
        Ok(nodes.into_iter().filter_map(name).collect())
    }

    /// The pod and budget behind a failed eviction. EKS names nodes by name or by instance id.
    pub async fn culprit(&self, update: &Update) -> Option<Finding> {
        let failures = update.errors.iter().filter(|error| error.code == "PodEvictionFailure");
        let named: Vec<&str> =
            failures.clone().flat_map(|e| &e.resources).map(String::as_str).collect();
        failures.clone().next()?;
        let cluster = self.cluster.get()?;
        let is_named = |node: &Node| {
            named.is_empty()
                || named
                    .iter()
                    .any(|name| *name == &*node.meta.name || Some(*name) == node.instance_id())
        };
        let explain = async {
            let nodes = self.node_names(cluster, is_named).await?;
            blocker_now(&**cluster, &nodes, self.cloud.clock.now()).await
        };
        let fresh = timeout(EXPLAIN_WITHIN, explain).await.ok().and_then(Result::ok).flatten();
        fresh.or_else(|| self.shown().pod_blocker.clone())
    }

    pub async fn finish(
        &self,
        outcome: Outcome,
        connection: impl Future<Output = Call<Arc<dyn Cluster>>>,
    ) -> Result<Outcome, LeaseLost> {
        if outcome.is_success() {
            self.update(|shown| shown.progress.replaced = shown.progress.total);
        }
        self.update(|shown| {
            (shown.progress.phase, shown.driver_blocker, shown.pod_blocker) =
                (Phase::Finished, None, None)
        });
        if !self.options.move_single_replicas {
            return Ok(outcome);
        }
        let left = moves::undo(self.cloud, connection, self.journal).await?;
        Ok(outcome.leaving(GroupName::Managed(self.group.to_owned()), left))
    }
}
