//! The Kubernetes Leases that keep two rollouts, of any host, off one group or one control plane.

use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Directive, GroupName, READ_LAG_SECONDS, after, clip, digest,
    lock::{HOLDER_BYTES, LockStatus},
};
use noderoll_ports::{
    Call, CallError, Clock, Fault, Fence, LeaseLost, StepError, backoff,
    cluster::{Cluster, Lease},
    unless_lease_lost,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{collections::BTreeMap, sync::Arc};
use tokio::{sync::watch::Receiver, time::sleep};

const NAMESPACE: &str = "kube-system";
const GUARDS: &str = "noderoll.io/guards";
const UNDO: &str = "noderoll.io/undo";
/// A move's own, since only another move can put back what it lists.
const MOVE_UNDO: &str = "noderoll.io/move";
const CHANGED_BY: &str = "noderoll.io/changed-by";
/// Outlasts a crashed worker's handover, and the replacement of a single master.
const SECONDS: u32 = 900;
const RENEW_AFTER: SignedDuration = SignedDuration::from_secs(60);
const TRUST_FOR: SignedDuration = SignedDuration::from_secs(120);
const RELEASE_PATIENCE: SignedDuration = SignedDuration::from_secs(180);

fn lease_name(group: &GroupName) -> String {
    let key = match group {
        GroupName::SelfManaged(name) => digest(&[name]),
        GroupName::Move(name) => digest(&["move", name]),
        GroupName::Managed(name) => digest(&["managed", name]),
        // One Lease serves all of an upgrade's own steps, so that no upgrade releases drift while
        // another makes a hop.
        GroupName::ControlPlane(_)
        | GroupName::Addon(_)
        | GroupName::NodePool(_)
        | GroupName::Fargate(_) => digest(&["upgrade", ""]),
    };
    format!("noderoll-group-{}", &key[..20])
}

/// Whether a rollout has the group, or was lost with it. Its nodes may then all be new while their
/// pods are not back, so the group does not count as being at the target.
pub(crate) async fn is_in_work(
    cluster: Option<&Arc<dyn Cluster>>,
    group: &GroupName,
) -> Call<bool> {
    let Some(cluster) = cluster else { return Ok(false) };
    match cluster.lease(NAMESPACE, &lease_name(group)).await {
        Err(error) if error.is_temporary() => Err(error),
        // A snapshot has no Leases, and someone who only plans need not be able to read them.
        lease => Ok(lease.ok().flatten().is_some_and(|it| it.holder.is_some())),
    }
}

/// `Undo` is what a kind of step has to put back.
pub(crate) struct GroupLock<'a, Undo> {
    cluster: Arc<dyn Cluster>,
    clock: &'a dyn Clock,
    fence: &'a dyn Fence,
    rollout: &'a str,
    /// Each Lease's name with what it guards. The control plane's comes first, so no two rollouts
    /// can each hold what the other waits for.
    names: Vec<(String, String)>,
    renewed: Option<Timestamp>,
    /// Whether to let reads catch up after another rollout's release. A managed group that we did
    /// not have to wait for is spared that, so that the stack's answer can name its update.
    awaits_reads: bool,
    /// The annotation that carries `undo`.
    undo_key: &'static str,
    /// Why the Lease lacks what we last gave it to carry.
    uncarried: Option<CallError>,
    /// What the group's Lease carries.
    pub undo: Undo,
    /// The rollout that it names as the last to change the group, if any.
    pub changed_by: String,
}

impl<'a, Undo: Default + PartialEq + Serialize + DeserializeOwned> GroupLock<'a, Undo> {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        clock: &'a dyn Clock,
        fence: &'a dyn Fence,
        rollout: &'a str,
        (group, is_control_plane): (&GroupName, bool),
    ) -> Self {
        let awaits_reads = matches!(group, GroupName::SelfManaged(_));
        let whole = ("noderoll-control-plane".to_owned(), "the control plane".to_owned());
        let group = (lease_name(group), group.to_string());
        let names = is_control_plane.then_some(whole).into_iter().chain([group]).collect();
        let (renewed, uncarried, undo, changed_by) = Default::default();
        Self {
            cluster,
            clock,
            fence,
            rollout,
            names,
            renewed,
            awaits_reads,
            undo_key: UNDO,
            uncarried,
            undo,
            changed_by,
        }
    }

    pub fn for_a_move(self) -> Self {
        Self { awaits_reads: true, undo_key: MOVE_UNDO, ..self }
    }

    pub async fn hold(&mut self) -> Result<LockStatus, StepError> {
        let (now, renewed) = (self.clock.now(), self.renewed);
        let is_within = |age| renewed.is_some_and(|renewed| now < renewed + age);
        if !is_within(RENEW_AFTER) {
            for at in 0..self.names.len() {
                match self.take(at, None).await {
                    Ok(LockStatus::Held) => {}
                    Err(StepError::Call(_)) if is_within(TRUST_FOR) => return Ok(LockStatus::Held),
                    other => return other,
                }
            }
            self.renewed = Some(now);
        }
        Ok(LockStatus::Held)
    }

    /// Writes `undo` on the group's Lease, for whoever takes it if this rollout is lost. A failure
    /// waits for the next round.
    pub async fn carry(&mut self, undo: Option<Undo>) -> Result<(), LeaseLost> {
        self.uncarried = None;
        let is_news = |undo: &Undo| *undo != self.undo || self.changed_by != self.rollout;
        if let Some(undo) = undo.filter(|undo| self.renewed.is_some() && is_news(undo)) {
            self.uncarried =
                unless_lease_lost(self.take(self.names.len() - 1, Some(undo)).await)?.err();
        }
        Ok(())
    }

    /// Call before a change that needs undoing. It is refused until the Lease says how.
    pub fn check_carried(&self) -> Call<()> {
        // The change itself was never sent, so it must not look like a write that may have landed.
        let refusal = |it: &CallError| CallError {
            fault: if it.may_pass() { Fault::Conflict } else { Fault::Denied },
            ..it.clone()
        };
        self.uncarried.as_ref().map(refusal).map_or(Ok(()), Err)
    }

    async fn take(&mut self, at: usize, undo: Option<Undo>) -> Result<LockStatus, StepError> {
        let (name, guarded) = &self.names[at];
        let found = self.cluster.lease(NAMESPACE, name).await?.unwrap_or_default();
        let (now, is_group) = (self.clock.now(), at + 1 == self.names.len());
        let mut changed_by = found.annotations.get(CHANGED_BY).cloned().unwrap_or_default();
        if is_group {
            self.changed_by.clone_from(&changed_by);
        }
        let live = now.duration_since(found.renewed).as_secs() < i64::from(found.seconds);
        let holder = found.holder.filter(|it| !it.is_empty());
        if let Some(holder) = holder.as_ref().filter(|it| live && *it != self.rollout) {
            let holder = clip(holder, HOLDER_BYTES);
            let text = format!("Rollout {holder} holds Lease/{NAMESPACE}/{name}, for {guarded}.");
            self.awaits_reads = true;
            return Ok(LockStatus::Taken(text));
        }
        if self.undo_key != MOVE_UNDO && found.annotations.contains_key(MOVE_UNDO) {
            let other = clip(&changed_by, HOLDER_BYTES);
            return Ok(LockStatus::Taken(format!(
                "Rollout {other} left a move of {guarded} unfinished. Finish or abort that move, or \
                 remove the annotation {MOVE_UNDO} from Lease/{NAMESPACE}/{name}."
            )));
        }
        let is_just_released = holder.is_none() && now < after(found.renewed, READ_LAG_SECONDS);
        if self.awaits_reads && is_just_released && !["", self.rollout].contains(&&*changed_by) {
            let other = clip(&changed_by, HOLDER_BYTES);
            let text = format!("Rollout {other} has just ended, and reads of {guarded} may lag.");
            return Ok(LockStatus::Taken(text));
        }
        if undo.is_some() {
            self.rollout.clone_into(&mut changed_by);
        }
        let mut annotations = found.annotations.clone();
        annotations.extend(
            [(GUARDS, guarded), (CHANGED_BY, &changed_by)]
                .map(|(key, value)| (key.to_owned(), value.clone())),
        );
        let carried = || serde_json::from_str(found.annotations.get(self.undo_key)?).ok();
        let undo = undo.or_else(carried).unwrap_or_default();
        let lease = Lease {
            namespace: NAMESPACE.to_owned(),
            name: name.to_owned(),
            version: found.version,
            holder: Some(self.rollout.to_owned()),
            renewed: now,
            seconds: SECONDS,
            annotations: with_undo(annotations, self.undo_key, &undo),
        };
        let _guard = self.fence.guard_write().await?;
        self.cluster.put_lease(&lease).await?;
        if is_group {
            (self.undo, self.changed_by) = (undo, changed_by);
        }
        Ok(LockStatus::Held)
    }

    /// A Lease that cannot be released expires, and until then the group's next rollout waits.
    pub async fn release(
        &self,
        undo: Option<Undo>,
        directive: Receiver<Directive>,
    ) -> Result<(), LeaseLost> {
        let usual = self.clock.now() + RELEASE_PATIENCE;
        let give_up = || directive.borrow().stop_by().map_or(usual, |by| by.min(usual));
        for (at, (name, _)) in self.names.iter().enumerate() {
            let undo = undo.as_ref().filter(|_| at + 1 == self.names.len());
            for (attempt, pause) in backoff().enumerate() {
                let Err(error) = unless_lease_lost(self.release_one(name, undo).await)? else {
                    break;
                };
                let has_time = self.clock.now() < give_up() || error.is_early_throttle(attempt);
                if !(error.may_pass() && has_time) {
                    tracing::warn!(%error, name, "the lease was not released");
                    break;
                }
                sleep(pause).await;
            }
        }
        Ok(())
    }

    async fn release_one(&self, name: &str, undo: Option<&Undo>) -> Result<(), StepError> {
        let found = self.cluster.lease(NAMESPACE, name).await?;
        if let Some(mut lease) = found.filter(|it| it.holder.as_deref() == Some(self.rollout)) {
            if let Some(undo) = undo {
                lease.annotations = with_undo(lease.annotations, self.undo_key, undo);
                lease.annotations.insert(CHANGED_BY.to_owned(), self.rollout.to_owned());
            }
            let _guard = self.fence.guard_write().await?;
            self.cluster
                .put_lease(&Lease { holder: None, renewed: self.clock.now(), ..lease })
                .await?;
        }
        Ok(())
    }
}

fn with_undo<Undo: Default + PartialEq + Serialize>(
    mut annotations: BTreeMap<String, String>,
    key: &str,
    undo: &Undo,
) -> BTreeMap<String, String> {
    annotations.remove(key);
    let text = serde_json::to_string(undo).ok().filter(|_| *undo != Undo::default());
    annotations.extend(text.map(|text| (key.to_owned(), text)));
    annotations
}
