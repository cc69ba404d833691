//! One group's driver on the model, with a journal in memory.

use async_trait::async_trait;
use noderoll_core::{
    Amount, Directive, NodeEvent, Outcome, Phase, Progress, Target, TemplateVersion, drain,
    fleet::ScalingGroup,
    health::Entries,
    roll::{Assessment, Settings, State},
};
use noderoll_engine::{
    drain::Drainer,
    informer::SharedInformer,
    roll::{Request, drive, prepare},
};
use noderoll_ports::{Fence, Journal, LeaseLost};
use noderoll_sim::world::{Cause, World};
use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::{sync::watch, time::timeout};

/// In virtual time. A rollout that is still running by then hangs.
const FOR_EVER: Duration = Duration::from_secs(48 * 3600);

/// Keeps the state as JSON, so that a restart sees only what was stored.
pub struct FakeJournal {
    stored: Mutex<Option<String>>,
    baseline: Mutex<Vec<Entries>>,
    largest: AtomicUsize,
    pub directive: watch::Sender<Directive>,
    pub progress: watch::Sender<Progress>,
    pub events: Mutex<Vec<NodeEvent>>,
}

impl FakeJournal {
    pub fn largest_state_bytes(&self) -> usize {
        self.largest.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl Journal<State> for FakeJournal {
    async fn save(&self, state: &State) -> Result<(), LeaseLost> {
        let text = serde_json::to_string(state).expect("a state that can be stored");
        self.largest.fetch_max(text.len(), Ordering::Relaxed);
        *self.stored.lock().unwrap() = Some(text);
        Ok(())
    }

    async fn add_to_baseline(&self, entries: &Entries) -> Result<(), LeaseLost> {
        self.baseline.lock().unwrap().push(entries.clone());
        Ok(())
    }

    async fn baseline(&self) -> Result<Result<Vec<Entries>, noderoll_core::Cause>, LeaseLost> {
        Ok(Ok(self.baseline.lock().unwrap().clone()))
    }

    fn directive(&self) -> watch::Receiver<Directive> {
        self.directive.subscribe()
    }

    fn report(&self, progress: Progress, events: Vec<NodeEvent>) {
        self.progress.send_replace(progress);
        self.events.lock().unwrap().extend(events);
    }
}

impl Fence for FakeJournal {}

pub struct DriverHarness {
    pub world: World,
    pub id: String,
    /// The group as it was when the harness was made.
    pub before: ScalingGroup,
    pub target: Target,
    pub settings: Settings,
    pub max_unavailable: Option<Amount>,
    pub drain: drain::Options,
    pub journal: FakeJournal,
}

impl DriverHarness {
    /// Follows whatever the group launches.
    pub fn following(world: &World, group: &str) -> Self {
        Self {
            world: world.clone(),
            id: format!("rollout-of-{group}"),
            before: world.group(group),
            target: Target::default(),
            settings: Settings::default(),
            max_unavailable: None,
            drain: drain::Options::default(),
            journal: FakeJournal {
                stored: Mutex::default(),
                baseline: Mutex::default(),
                largest: AtomicUsize::default(),
                directive: watch::Sender::new(Directive::Proceed),
                progress: watch::Sender::default(),
                events: Mutex::default(),
            },
        }
    }

    pub fn to_version(world: &World, group: &str, version: u64) -> Self {
        let mut harness = Self::following(world, group);
        harness.target.template_version = Some(TemplateVersion::Number(version));
        harness
    }

    #[must_use]
    pub fn surge(mut self, amount: Amount) -> Self {
        self.settings.max_surge = Some(amount);
        self
    }

    pub async fn prepare(&self) -> Assessment {
        let request = Request {
            cluster_name: None,
            group: &self.world.group(&self.before.name),
            target: &self.target,
            settings: &self.settings,
            max_unavailable: self.max_unavailable,
            drain: &self.drain,
        };
        let prepared = prepare(&self.world.cloud(), Some(&self.world.cluster()), request).await;
        prepared.expect("a group that can be read")
    }

    /// Stores the first state, unless there is one.
    pub async fn submit(&self) {
        if self.journal.stored.lock().unwrap().is_none() {
            let prepared = self.prepare().await;
            assert!(!prepared.findings.iter().any(|f| f.blocks()), "{:?}", prepared.findings);
            self.journal.save(&State::new(prepared.spec)).await.expect("no lease to lose");
        }
    }

    /// Starts from what is stored, so dropping it and calling again is a crash and a restart.
    pub async fn run(&self) -> Outcome {
        self.run_in(&self.world).await
    }

    /// Through another handle on the same world, such as one with a name of its own.
    pub async fn run_in(&self, world: &World) -> Outcome {
        self.submit().await;
        let stored = self.journal.stored.lock().unwrap().clone().expect("a submitted rollout");
        let state = serde_json::from_str(&stored).expect("a state that reads back");
        let (cloud, informer) = (world.cloud(), SharedInformer::default());
        let drainer = Drainer::new(world.cluster(), world.clock());
        let driven = drive(&cloud, &drainer, &informer, &self.id, state, &self.journal);
        match timeout(FOR_EVER, driven).await {
            Ok(outcome) => outcome.expect("no lease to lose"),
            Err(_) => panic!("it hangs in {:?}: {:?}", self.progress(), self.journal.stored),
        }
    }

    /// Runs the rollout while `meanwhile` disturbs it, which has to end first.
    pub async fn run_while(&self, meanwhile: impl Future<Output = ()>) -> Outcome {
        let mut run = Box::pin(self.run());
        tokio::select! {
            biased;
            outcome = &mut run => panic!("it ended before it was disturbed: {outcome:?}"),
            () = meanwhile => run.await,
        }
    }

    pub fn direct(&self, directive: Directive) {
        self.journal.directive.send_replace(directive);
    }

    pub fn progress(&self) -> Progress {
        self.journal.progress.borrow().clone()
    }

    pub async fn until(&self, reached: impl FnMut(&Progress) -> bool) {
        self.journal.progress.subscribe().wait_for(reached).await.expect("a live journal");
    }

    pub async fn reaches(&self, phase: Phase) {
        self.until(|progress| progress.phase == phase).await;
    }

    /// Whatever is not as it was before, or was harmed on the way, by the model's own account.
    /// Terminations that are under way are given the time to end.
    pub async fn damage(&self) -> Vec<String> {
        tokio::time::sleep(Duration::from_secs(900)).await;
        let (group, account) = (self.world.group(&self.before.name), self.world.account());
        let mut damage = account.harms();
        if (group.sizes, &group.suspended) != (self.before.sizes, &self.before.suspended) {
            damage.push(format!("left at {:?} with {:?} suspended", group.sizes, group.suspended));
        }
        let protected =
            |it: &ScalingGroup| (it.protects_new, it.members.iter().any(|m| m.protected));
        if protected(&group) != protected(&self.before) {
            damage.push(format!("left with scale-in protection {:?}", protected(&group)));
        }
        let picked = |cause| matches!(cause, Cause::ScaleIn | Cause::Rebalance);
        let victims = account.terminations.iter().filter(|end| picked(end.cause));
        damage.extend(victims.map(|end| format!("Auto Scaling picked {}", end.instance)));
        for node in self.world.nodes() {
            let keys =
                (node.meta.annotations.iter().chain(node.meta.labels.iter()).map(|(k, _)| k))
                    .chain(node.taints.iter().map(|taint| taint.key.as_str()));
            let marks = ["noderoll", "scale-down-disabled", "exclude-from", "unschedulable"];
            let ours = keys.filter(|key| marks.iter().any(|mark| key.contains(mark)));
            damage.extend(ours.map(|key| format!("{} keeps {key}", node.reference())));
        }
        for arn in &group.target_groups {
            let targets = self.world.targets(arn);
            let members = self.world.running(&group.name).into_iter();
            let missing = members.filter(|m| !targets.iter().any(|t| t.instance == m.id));
            damage.extend(missing.map(|machine| format!("{} is not registered", machine.id)));
        }
        let held = self.world.leases().into_iter().filter(|l| l.holder.as_ref() == Some(&self.id));
        damage.extend(held.map(|lease| format!("lease {} is still held", lease.name)));
        damage
    }
}
