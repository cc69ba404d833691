//! The registry's calls, repeated through temporary errors and ended by a deadline.

use noderoll_core::registry::{Registration, Removal, Submission, TypeId, Version, plan_removal};
use noderoll_ports::{Call, CallError, Fault, registry::Registry, retry_for};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often to look again when a listing lags a write, or another stack gets in between.
const SECOND_LOOKS: u32 = 10;
/// The stack that asks has often just let our role pass its roles and read its package.
const GRANT_SPREADS: Duration = Duration::from_secs(20);
const LIST: &str = "cloudformation:ListTypeVersions";

pub struct Steps<'a> {
    pub registry: &'a dyn Registry,
    pub deadline: Instant,
}

impl Steps<'_> {
    pub async fn register(&self, submission: &Submission, client_token: &str) -> Call<String> {
        let call = || self.registry.register(submission, client_token);
        let (started, mut looks) = (Instant::now(), 0);
        loop {
            match self.patiently("cloudformation:RegisterType", call).await {
                Err(error)
                    if error.fault == Fault::Denied
                        && started.elapsed() < GRANT_SPREADS
                        && self.pause(&mut looks).await => {}
                ended => return ended,
            }
        }
    }

    pub async fn versions(&self, of: &TypeId) -> Call<Vec<Version>> {
        self.patiently(LIST, || self.registry.versions(of)).await
    }

    pub async fn set_default(&self, of: &TypeId, id: &str) -> Call<()> {
        let call = || self.registry.set_default(of, id);
        self.patiently("cloudformation:SetTypeDefaultVersion", call).await
    }

    /// `InProgress` only at the deadline.
    pub async fn follow(&self, token: &str) -> Call<Registration> {
        let mut looks = 0;
        loop {
            let call = || self.registry.registration(token);
            let seen = self.patiently("cloudformation:DescribeTypeRegistration", call).await?;
            if seen != Registration::InProgress || !self.pause(&mut looks).await {
                return Ok(seen);
            }
        }
    }

    /// Version `id` and the listing that shows it.
    pub async fn listed(&self, of: &TypeId, id: &str) -> Call<(Version, Vec<Version>)> {
        let mut looks = 0;
        loop {
            let live = self.versions(of).await?;
            if let Some(ours) = live.iter().find(|version| version.id == id) {
                return Ok((ours.clone(), live));
            }
            if looks == SECOND_LOOKS || !self.pause(&mut looks).await {
                return Err(CallError::new(LIST, Fault::NotFound, "the version is not listed"));
            }
        }
    }

    /// Says what it did. After any error it plans again from a fresh listing.
    pub async fn remove(&self, of: &TypeId, id: &str, earlier: &[String]) -> Call<String> {
        let (mut looks, mut refusals) = (0, 0);
        loop {
            let removal = plan_removal(id, earlier, &self.versions(of).await?);
            let attempt = self.carry_out(of, id, removal);
            let error = match self.in_time("cloudformation:DeregisterType", attempt).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            refusals += u32::from(!error.is_temporary());
            let hopeless = error.fault == Fault::Denied || refusals > SECOND_LOOKS;
            if hopeless || !self.pause(&mut looks).await {
                return Err(error);
            }
            tracing::warn!(%error, "reading the versions again");
        }
    }

    async fn carry_out(&self, of: &TypeId, id: &str, removal: Removal) -> Call<String> {
        let name = &of.name;
        match removal {
            Removal::AlreadyGone => Ok(format!("Version {id} of {name} is no longer registered.")),
            Removal::WholeType => {
                self.registry.deregister_type(of).await?;
                Ok(format!("Deregistered {name} with its last version, {id}."))
            }
            Removal::Version { new_default } => {
                let mut outcome = format!("Deregistered version {id} of {name}.");
                if let Some(heir) = new_default {
                    self.registry.set_default(of, &heir).await?;
                    outcome += &format!(" The default is now {heir}.");
                }
                self.registry.deregister_version(of, id).await?;
                Ok(outcome)
            }
        }
    }

    /// Waits longer each time. False if no time would be left for another look.
    async fn pause(&self, looks: &mut u32) -> bool {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(*looks)).min(LONGEST_PAUSE);
        *looks += 1;
        let worth_it = Instant::now() + pause * 2 < self.deadline;
        if worth_it {
            sleep(pause).await;
        }
        worth_it
    }

    async fn patiently<T, F>(&self, action: &str, call: impl FnMut() -> F) -> Call<T>
    where
        F: Future<Output = Call<T>>,
    {
        let patience = self.deadline.saturating_duration_since(Instant::now());
        self.in_time(action, retry_for(patience, call)).await
    }

    async fn in_time<T>(&self, action: &str, call: impl Future<Output = Call<T>>) -> Call<T> {
        let late = |_| CallError::new(action, Fault::Unavailable, "time ran out");
        timeout_at(self.deadline, call).await.map_err(late)?
    }
}
