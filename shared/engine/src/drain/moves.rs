//! Starts a single replica's replacement before the replica goes.

use super::Drainer;
use crate::informer::ObjectInformer;
use futures::future::try_join_all;
use jiff::Timestamp;
use noderoll_core::{
    Code, Finding,
    drain::{Answer, Edit, Options, moves, moves::MoveStatus},
    inventory::ComputeKind,
    kube::{Kind, Node, Pod, Pvc, Workload, WorkloadKind},
    some_of,
};
use noderoll_ports::{
    Call, CallError, Fault, Fence, LeaseLost, OrAbsent, StepError,
    cluster::{Query, Subject},
    unless_lease_lost,
};
use std::{sync::Arc, time::Duration};
use tokio::{sync::Notify, time::timeout};

/// For the ReplicaSet to delete the old pod, after which the move starts over.
const SCALE_DOWN: Duration = Duration::from_secs(30);
/// For a Deployment's own update to end, so that it has one pod again.
const ROLLING_UPDATE: Duration = Duration::from_secs(120);
const UNDO_PATIENCE: Duration = Duration::from_secs(20);

/// Which moves to undo.
#[derive(Clone, Copy)]
pub enum MovesOff<'a> {
    Node(&'a str),
    /// Those off its nodes, and off nodes that have gone. Other rollouts may have moves under way.
    Provider(ComputeKind, &'a str),
    /// Those that outlived both their worker and their node.
    GoneNodes,
}

impl Drainer {
    /// For a cordoned node that someone else is draining. Nothing is evicted.
    /// The findings say which single replicas did not move, and why.
    pub async fn move_single_replicas(
        &self,
        node: &str,
        options: &Options,
        deadline: Timestamp,
        fence: &dyn Fence,
    ) -> Result<Vec<Finding>, LeaseLost> {
        let informer = self.pods_on(node);
        let synced = self.persist(deadline, || async { Ok(informer.synced().await?) }).await;
        if let Err(error) = unless_lease_lost(synced)? {
            let message = format!("No single replica was moved off {node}: {error}.");
            return Ok(vec![Finding::warning(Code::CannotMove, message, "Apply rbac.yaml.")]);
        }
        let now = self.clock.now();
        let is_free = |pod: &Pod| !pod.do_not_disrupt().is_some_and(|hold| hold.applies_at(now));
        let pods = informer.all().into_iter().filter(|pod| options.may_move(pod) && is_free(pod));
        let informer = &informer;
        let one = |pod: Arc<Pod>| async move {
            let moved = self.move_pod(&pod, node, informer, fence, &drop);
            Ok(match timeout(self.clock.until(deadline), moved).await {
                Ok(Ok(Answer::NotMoved(cause))) => cause.map(|cause| (pod, cause)),
                Ok(Ok(_)) => None,
                Ok(Err(lost)) => return Err(lost),
                Err(_) => Some((pod, "the new pod was not available in time".to_owned())),
            })
        };
        let running: Vec<_> = pods.map(one).collect();
        let mut findings = moves::not_moved(try_join_all(running).await?.into_iter().flatten());
        findings.extend(undone(self.undo_moves(MovesOff::Node(node), fence).await?));
        Ok(findings)
    }

    /// Scales back, and names, the Deployments whose moves are unfinished.
    pub async fn undo_moves(
        &self,
        off: MovesOff<'_>,
        fence: &dyn Fence,
    ) -> Result<Call<Vec<String>>, LeaseLost> {
        let undo = || async {
            let deployments = self.unfinished_moves(off).await?;
            for deployment in &deployments {
                self.scale_back(deployment, fence).await?;
            }
            let ours = deployments.iter().filter(|it| moves::scale_back(it).is_some());
            Ok(ours.map(|it| it.reference()).collect())
        };
        unless_lease_lost(self.persist(self.clock.now() + UNDO_PATIENCE, undo).await)
    }

    async fn unfinished_moves(&self, off: MovesOff<'_>) -> Call<Vec<Arc<Workload>>> {
        let marked = |mark: Option<&str>| Query::all(Kind::Deployment).labelled(moves::LABEL, mark);
        let provider = match off {
            MovesOff::Node(node) => return self.read(marked(Some(&moves::mark(node)))).await,
            MovesOff::Provider(kind, name) => Some((kind, name)),
            MovesOff::GoneNodes => None,
        };
        let mut deployments = self.read::<Workload>(marked(None)).await?;
        if !deployments.is_empty() {
            let nodes = self.read::<Node>(Query::all(Kind::Node)).await?;
            for other in nodes.iter().filter(|node| provider != Some(ComputeKind::of(node))) {
                let mark = moves::mark(&other.meta.name);
                deployments.retain(|it| it.meta.labels.get(moves::LABEL) != Some(&mark));
            }
        }
        Ok(deployments)
    }

    /// Has no deadline of its own. `waits` hears the Deployment that the pod is waiting for.
    pub(super) async fn move_pod(
        &self,
        pod: &Pod,
        node: &str,
        pods: &ObjectInformer<Pod>,
        fence: &dyn Fence,
        waits: &(dyn Fn(String) + Sync),
    ) -> Result<Answer, LeaseLost> {
        let attempt = || self.try_move(pod, node, pods, fence, waits);
        let moved = unless_lease_lost(self.persist(Timestamp::MAX, attempt).await)?;
        Ok(moved.unwrap_or_else(|error| Answer::NotMoved(Some(error.to_string()))))
    }

    /// The pod's Deployment if its new pod can start first. Or else why not, for a single replica.
    pub(super) async fn movable(
        &self,
        pod: &Pod,
        node: &str,
    ) -> Call<Result<Arc<Workload>, Option<String>>> {
        let found = self.deployment_of(pod).await?.filter(|found| {
            moves::move_status(found, node) != MoveStatus::NotSingle
                && !found.meta.waives(Code::SingleReplica)
        });
        let Some(found) = found else { return Ok(Err(None)) };
        let mut claims = Vec::new();
        for claim in &found.template.claims {
            let query = Query::all(Kind::Pvc).within(&found.meta.namespace).named(claim);
            claims.extend(self.read_one::<Pvc>(query).await?);
        }
        Ok(moves::obstacle(&found, &claims).map_or(Ok(found), |obstacle| Err(Some(obstacle))))
    }

    async fn try_move(
        &self,
        pod: &Pod,
        node: &str,
        pods: &ObjectInformer<Pod>,
        fence: &dyn Fence,
        waits: &(dyn Fn(String) + Sync),
    ) -> Result<Answer, StepError> {
        let found = match self.movable(pod, node).await? {
            Ok(found) => found,
            Err(obstacle) => return Ok(Answer::NotMoved(obstacle)),
        };
        let (namespace, name) = (&*found.meta.namespace, &*found.meta.name);
        waits(found.reference());

        let query = Query::all(Kind::Deployment).within(namespace).named(name);
        let (informer, notify) =
            (ObjectInformer::<Workload>::start(self.cluster(), query), Arc::<Notify>::default());
        informer.subscribe(&notify);
        pods.subscribe(&notify);
        let is_leaving = || {
            let seen = pods.get(namespace, &pod.meta.name);
            seen.is_none_or(|seen| seen.meta.uid != pod.meta.uid || seen.is_terminating())
        };
        let (mut scaled_from, rolled_out_by) = (None, self.clock.now() + ROLLING_UPDATE);
        loop {
            informer.synced().await?;
            let Some(deployment) = informer.get(namespace, name) else {
                return Ok(Answer::NotMoved(None));
            };
            let version = &deployment.meta.resource_version;
            let is_ours = deployment.meta.labels.get(moves::LABEL) == Some(&moves::mark(node));
            match moves::move_status(&deployment, node) {
                // The watch has yet to show our own write.
                _ if scaled_from.as_ref() == Some(version) => {}
                _ if is_leaving() => {
                    if is_ours {
                        self.scale_back(&deployment, fence).await?;
                    }
                    return Ok(Answer::Moved);
                }
                MoveStatus::NotSingle => return Ok(Answer::NotMoved(None)),
                MoveStatus::Rolling if self.clock.now() >= rolled_out_by => {
                    let cause = format!("{} is stuck in a rolling update", found.reference());
                    return Ok(Answer::NotMoved(Some(cause)));
                }
                MoveStatus::Rolling => {
                    timeout(self.clock.until(rolled_out_by), notify.notified()).await.ok();
                    continue;
                }
                MoveStatus::Wait => {}
                MoveStatus::Start => {
                    let _guard = fence.guard_write().await?;
                    let subject = Subject::Deployment { namespace, name };
                    self.cluster.edit(subject, &moves::scale_up(&deployment, node)).await?;
                    scaled_from = Some(version.clone());
                }
                MoveStatus::Overruled => {
                    self.scale_back(&deployment, fence).await?;
                    let cause =
                        format!("something else sets the replicas of {}", found.reference());
                    return Ok(Answer::NotMoved((deployment.replicas < 2).then_some(cause)));
                }
                MoveStatus::Finish => {
                    self.edit_pod(pod, &moves::goes_first(true), fence).await?;
                    self.scale_back(&deployment, fence).await?;
                    let left = async {
                        while !is_leaving() {
                            notify.notified().await;
                        }
                    };
                    if timeout(SCALE_DOWN, left).await.is_ok() {
                        return Ok(Answer::Moved);
                    }
                    self.edit_pod(pod, &moves::goes_first(false), fence).await?;
                    let kept = "the ReplicaSet kept the old pod";
                    return Err(CallError::new("patch deployments", Fault::Conflict, kept).into());
                }
            }
            notify.notified().await;
        }
    }

    async fn deployment_of(&self, pod: &Pod) -> Call<Option<Arc<Workload>>> {
        // A move in progress has two replicas. More than that saves a call.
        if self.ready_pods(pod, &[]) > Some(2) {
            return Ok(None);
        }
        let workload = self.siblings_of(pod).await?.workload.clone();
        Ok(workload.filter(|workload| workload.kind == WorkloadKind::Deployment))
    }

    async fn scale_back(&self, deployment: &Workload, fence: &dyn Fence) -> Result<(), StepError> {
        let Some(edit) = moves::scale_back(deployment) else { return Ok(()) };
        let (namespace, name) = (&*deployment.meta.namespace, &*deployment.meta.name);
        let _guard = fence.guard_write().await?;
        self.cluster.edit(Subject::Deployment { namespace, name }, &edit).await.or_absent()?;
        Ok(())
    }

    async fn edit_pod(&self, pod: &Pod, edit: &Edit, fence: &dyn Fence) -> Result<(), StepError> {
        let subject = Subject::Pod { namespace: &pod.meta.namespace, name: &pod.meta.name };
        let _guard = fence.guard_write().await?;
        self.cluster.edit(subject, edit).await.or_absent()?;
        Ok(())
    }
}

/// What to say of [`Drainer::undo_moves`].
pub fn undone(undone: Call<Vec<String>>) -> Option<Finding> {
    match undone {
        Ok(deployments) => (!deployments.is_empty()).then(|| {
            let message = format!("An unfinished move was undone: {}.", some_of(&deployments, 3));
            Finding::note(
                Code::MoveUndone,
                message,
                "Its extra replica is gone, so nothing is needed.",
            )
            .about(deployments)
        }),
        Err(error) => {
            let message =
                format!("A Deployment may still have the replica that we added: {error}.");
            let fix = format!(
                "Scale back to 1 each Deployment labelled {}, and unlabel it.",
                moves::LABEL
            );
            Some(Finding::warning(Code::MoveNotUndone, message, fix))
        }
    }
}
