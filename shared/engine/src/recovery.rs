//! Reads what the health check around others' work needs: the alarms, and the cluster.

use crate::{informer::Subscription, rollout::Engine};
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    GroupName, health::Monitor, lock::LockStatus, recovery::HealthCheck, rollout::Record,
};
use noderoll_ports::{Call, CallError};
use std::time::Duration;
use tokio::time::timeout;

const ALARMS_EVERY: SignedDuration = SignedDuration::from_secs(10);
const LISTING_PATIENCE: Duration = Duration::from_secs(2);

pub struct HealthReader<'a> {
    engine: &'a Engine,
    record: &'a Record,
    monitor: Monitor,
    /// Absent while EKS works, which can take hours.
    cache: Option<Subscription>,
    /// Why the cluster could not be read just now.
    failure: Option<String>,
    firing: Vec<String>,
    alarms_read: Timestamp,
}

impl<'a> HealthReader<'a> {
    pub fn new(engine: &'a Engine, record: &'a Record, monitor: Monitor) -> Self {
        let (cache, failure, firing, alarms_read) = Default::default();
        Self { engine, record, monitor, cache, failure, firing, alarms_read }
    }

    /// For while EKS works. Only an alarm is of interest then.
    pub async fn rest(&mut self, has_begun: bool, errors: &mut Vec<CallError>) {
        self.cache = None;
        if has_begun && self.engine.now() >= self.alarms_read + ALARMS_EVERY {
            errors.extend(self.read_alarms().await.err());
        }
    }

    pub async fn read(&mut self, subject: &GroupName, errors: &mut Vec<CallError>) -> Call<()> {
        if !self.record.is_blind() {
            let failed = self.read_cluster(&subject.to_string()).await.err();
            self.failure = failed.as_ref().map(|error| error.failure().text);
            errors.extend(failed);
        }
        self.read_alarms().await
    }

    async fn read_alarms(&mut self) -> Call<()> {
        let alarms = &self.record.spec.roll.alarms;
        if !alarms.is_empty() {
            self.firing = self.engine.cloud.alarms.firing(alarms).await?;
        }
        self.alarms_read = self.engine.now();
        Ok(())
    }

    async fn read_cluster(&mut self, name: &str) -> Call<()> {
        let link = self.engine.link(&self.record.spec).await?;
        let cache =
            self.cache.get_or_insert_with(|| link.informer.subscribe(&link.drainer.cluster, name));
        // A large cluster takes several rounds to list, and a stop must be heard meanwhile.
        let Ok(synced) = timeout(LISTING_PATIENCE, cache.synced()).await else { return Ok(()) };
        synced?;
        cache.refresh_for(&mut self.monitor, self.engine.now()).await
    }

    pub fn with<T>(&mut self, lock: &LockStatus, decide: impl FnOnce(HealthCheck) -> T) -> T {
        let watched = self.cache.as_ref().map(Subscription::lock);
        let cluster = match (&self.failure, &watched) {
            (Some(why), _) => Err(why.as_str()),
            (None, Some(watched)) if watched.is_current() => Ok(&watched.store.cache),
            _ => Err("Kubernetes is still being listed."),
        };
        decide(HealthCheck {
            settings: &self.record.spec.roll,
            waivers: &self.record.spec.drain.waivers,
            began: self.record.created,
            cluster: (!self.record.is_blind()).then_some(cluster),
            firing: &self.firing,
            monitor: &mut self.monitor,
            lock,
        })
    }
}
