//! The Kubernetes Leases that keep two stacks from rolling one group, or one control plane.

use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    digest::digest,
    progress::Directive,
    roll::{Spec, Tenure, Undo},
    text::clip,
};
use noderoll_ports::{
    Call, Clock, Fault, Journal, LeaseLost,
    cluster::{Cluster, Lease},
};
use std::{collections::BTreeMap, time::Duration};
use tokio::time::sleep;

const NAMESPACE: &str = "kube-system";
const GUARDS: &str = "noderoll.io/guards";
const UNDO: &str = "noderoll.io/undo";
/// Outlasts a crashed worker's handover, and the replacement of a single master.
const SECONDS: u32 = 900;
const RENEW_AFTER: SignedDuration = SignedDuration::from_secs(60);
const TRUST_FOR: SignedDuration = SignedDuration::from_secs(120);
const RELEASE_PATIENCE: SignedDuration = SignedDuration::from_secs(180);
const RELEASE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Leases<'a> {
    cluster: &'a dyn Cluster,
    clock: &'a dyn Clock,
    rollout: &'a str,
    /// Each name with what it guards. The control plane's comes first, so no two rollouts can
    /// each hold what the other waits for.
    names: Vec<(String, String)>,
    renewed: Option<Timestamp>,
    /// What the group's Lease carries.
    pub undo: Undo,
}

impl<'a> Leases<'a> {
    pub fn new(
        cluster: &'a dyn Cluster,
        clock: &'a dyn Clock,
        rollout: &'a str,
        spec: &Spec,
    ) -> Self {
        let whole = ("noderoll-control-plane".to_owned(), "the control plane".to_owned());
        let group = (format!("noderoll-group-{}", &digest(&[&spec.group])[..20]), spec.subject());
        let names = spec.control_plane.map(|_| whole).into_iter().chain([group]).collect();
        Self { cluster, clock, rollout, names, renewed: None, undo: Undo::default() }
    }

    pub async fn hold<S>(&mut self, journal: &dyn Journal<S>) -> Result<Call<Tenure>, LeaseLost> {
        let now = self.clock.now();
        let age = self.renewed.map(|renewed| now.duration_since(renewed));
        if age.is_some_and(|age| age < RENEW_AFTER) {
            return Ok(Ok(Tenure::Held));
        }
        for at in 0..self.names.len() {
            match self.take(at, None, journal).await? {
                Ok(Tenure::Held) => {}
                Err(_) if age.is_some_and(|age| age < TRUST_FOR) => return Ok(Ok(Tenure::Held)),
                other => return Ok(other),
            }
        }
        self.renewed = Some(now);
        Ok(Ok(Tenure::Held))
    }

    /// Writes `undo` on the group's Lease, for whoever takes it if this rollout is lost. The record
    /// has the same, so a failure waits for the next turn.
    pub async fn carry<S>(
        &mut self,
        undo: Option<Undo>,
        journal: &dyn Journal<S>,
    ) -> Result<(), LeaseLost> {
        if let Some(undo) = undo.filter(|undo| *undo != self.undo && self.renewed.is_some()) {
            self.take(self.names.len() - 1, Some(undo), journal).await?.ok();
        }
        Ok(())
    }

    async fn take<S>(
        &mut self,
        at: usize,
        undo: Option<Undo>,
        journal: &dyn Journal<S>,
    ) -> Result<Call<Tenure>, LeaseLost> {
        let (name, guarded) = &self.names[at];
        let found = match self.cluster.lease(NAMESPACE, name).await {
            Ok(found) => found.unwrap_or_default(),
            Err(error) => return Ok(Err(error)),
        };
        let now = self.clock.now();
        let live = now.duration_since(found.renewed).as_secs() < i64::from(found.seconds);
        if let Some(holder) = found.holder.filter(|h| live && !h.is_empty() && h != self.rollout) {
            let holder = clip(&holder, 80);
            let text = format!("Rollout {holder} holds Lease/{NAMESPACE}/{name}, for {guarded}.");
            return Ok(Ok(Tenure::Taken(text)));
        }
        let carried = || serde_json::from_str(found.annotations.get(UNDO)?).ok();
        let undo = undo.or_else(carried).unwrap_or_default();
        let lease = Lease {
            namespace: NAMESPACE.to_owned(),
            name: name.to_owned(),
            version: found.version,
            holder: Some(self.rollout.to_owned()),
            renewed: now,
            seconds: SECONDS,
            annotations: with_undo([(GUARDS.to_owned(), guarded.to_owned())].into(), &undo),
        };
        let _pinned = journal.pin().await?;
        let written = self.cluster.put_lease(&lease).await;
        if written.is_ok() && at + 1 == self.names.len() {
            self.undo = undo;
        }
        Ok(written.map(|_| Tenure::Held))
    }

    /// A lease that cannot be released expires, and until then the group's next rollout waits.
    pub async fn release<S>(
        &self,
        undo: Option<Undo>,
        journal: &dyn Journal<S>,
    ) -> Result<(), LeaseLost> {
        let usual = self.clock.now() + RELEASE_PATIENCE;
        let give_up = || match *journal.directive().borrow() {
            Directive::Stop { by } => by.min(usual),
            _ => usual,
        };
        for (at, (name, _)) in self.names.iter().enumerate() {
            let undo = undo.as_ref().filter(|_| at + 1 == self.names.len());
            while let Err(error) = self.release_one(name, undo, journal).await? {
                let may_pass = error.is_temporary() || error.fault == Fault::Conflict;
                if !may_pass || self.clock.now() >= give_up() {
                    tracing::warn!(%error, name, "the lease was not released");
                    break;
                }
                sleep(RELEASE_PAUSE).await;
            }
        }
        Ok(())
    }

    async fn release_one<S>(
        &self,
        name: &str,
        undo: Option<&Undo>,
        journal: &dyn Journal<S>,
    ) -> Result<Call<()>, LeaseLost> {
        Ok(match self.cluster.lease(NAMESPACE, name).await {
            Ok(Some(mut lease)) if lease.holder.as_deref() == Some(self.rollout) => {
                if let Some(undo) = undo {
                    lease.annotations = with_undo(lease.annotations, undo);
                }
                let _pinned = journal.pin().await?;
                self.cluster.put_lease(&Lease { holder: None, ..lease }).await.map(drop)
            }
            other => other.map(drop),
        })
    }
}

fn with_undo(mut annotations: BTreeMap<String, String>, undo: &Undo) -> BTreeMap<String, String> {
    annotations.remove(UNDO);
    let text = serde_json::to_string(undo).ok().filter(|_| *undo != Undo::default());
    annotations.extend(text.map(|text| (UNDO.to_owned(), text)));
    annotations
}
