//! The stored state of one rollout. Everything else is read again from AWS and Kubernetes.

use super::{
    ClusterRef, Lease, OwnerValues, Plan, RolloutSpec, Steering, Step, StepState, Waiter,
    cleanup_seconds,
};
use crate::{
    Cause, Code, Finding, LeftBehind, Outcome, Progress, Severity, Status, after, clip, counted,
    nodeevents::Interruption, upgrade::Standing,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// The limit on a rollout that no stack waits for.
const UNWATCHED_SECONDS: u32 = 7 * 24 * 3600;

/// The `owner` of what `noderoll start` began.
pub const START_OWNER: &str = "command";
const INTERRUPTION_OWNER: &str = "nodeevents";
/// A drain ends by itself well within this, after its own deadline.
const INTERRUPTION_OVERRUN: SignedDuration = SignedDuration::from_mins(5);
/// Longer than it takes a stack to replace a worker that crashed.
const UNATTENDED_AFTER: SignedDuration = SignedDuration::from_secs(100);
const FINDINGS_KEPT: usize = 10;
const FINDING_OBJECTS_KEPT: usize = 3;
const TEXT_BYTES_KEPT: usize = 300;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// The custom resource's physical id, or what else started this.
    pub owner: String,
    pub created: Timestamp,
    pub spec: RolloutSpec,
    /// While false, `steps` is empty. A worker plans it, with the functions' own access.
    pub planned: bool,
    pub steps: Vec<Step>,
    /// The driver's state for the first step that is not done.
    pub step_state: Option<StepState>,
    pub progress: Progress,
    /// When the phase or the count of replaced nodes last changed.
    pub progressed: Timestamp,
    /// Earlier rollouts whose verdict this one waits for and passes on.
    pub follows: Vec<String>,
    /// The gravest few.
    pub findings: Vec<Finding>,
    /// What the finished steps could not put back. The outcome takes it over.
    #[serde(default)]
    pub left_behind: Vec<LeftBehind>,
    pub waiter: Waiter,
    /// When work stops, so that the verdict is out by `deadline`.
    pub stop_at: Timestamp,
    pub deadline: Timestamp,
    /// After this no new node is started.
    pub wind_down_at: Option<Timestamp>,
    /// The first EKS update that this rollout followed.
    pub eks_update: Option<String>,
    /// Stored before it is sent, and never changed.
    pub outcome: Option<Outcome>,
    pub finished: Option<Timestamp>,
    pub lease: Option<Lease>,
    /// When a worker last wrote it.
    #[serde(default)]
    pub attended: Option<Timestamp>,
    /// When a worker last took it after nobody had attended to it for long.
    #[serde(default)]
    pub resumed: Option<Timestamp>,
    /// Whoever gave the command, and where it acts. A stack's own rollouts have neither.
    #[serde(default)]
    pub started_by: Option<String>,
    #[serde(default)]
    pub acts_on: ClusterRef,
    /// Copied from its [`super::Control`], so that a list of finished rollouts shows it.
    #[serde(default)]
    pub steering: Vec<Steering>,
    /// Where an upgrade of the cluster has got to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<Standing>,
}

impl Record {
    /// `wait_seconds` is how long `waiter` will wait.
    pub fn new(
        id: String,
        owner: String,
        now: Timestamp,
        mut spec: RolloutSpec,
        plan: &Plan,
        (waiter, wait_seconds): (Waiter, Option<u32>),
    ) -> Self {
        plan.brief(&mut spec.drain);
        let seconds = wait_seconds.unwrap_or(UNWATCHED_SECONDS);
        Self {
            id,
            owner,
            created: now,
            spec,
            planned: true,
            steps: plan.steps.clone(),
            step_state: None,
            progress: Progress::default(),
            progressed: now,
            follows: Vec::new(),
            findings: gravest(plan),
            left_behind: Vec::new(),
            waiter,
            stop_at: after(now, seconds.saturating_sub(cleanup_seconds(&plan.steps, seconds))),
            deadline: after(now, seconds),
            wind_down_at: None,
            eks_update: None,
            outcome: None,
            finished: None,
            lease: None,
            attended: None,
            resumed: None,
            started_by: None,
            acts_on: ClusterRef::default(),
            steering: Vec::new(),
            standing: plan.standing.clone(),
        }
    }

    pub fn unplanned(id: String, owner: &str, now: Timestamp, spec: RolloutSpec) -> Self {
        let record =
            Self::new(id, owner.to_owned(), now, spec, &Plan::empty(), (Waiter::Nobody, None));
        Self { planned: false, ..record }
    }

    /// A plan that refuses, or has nothing to do, ends the rollout.
    pub fn adopt_plan(&mut self, plan: &Plan) {
        (self.planned, self.findings) = (true, gravest(plan));
        plan.brief(&mut self.spec.drain);
        match plan.refusal() {
            Some(refusal) => {
                self.conclude(refusal.between("Nothing was changed.", "").ends(Status::Failed))
            }
            None if plan.steps.is_empty() => self.conclude(nothing_to_do(plan)),
            None => {
                (self.steps, self.standing) = (plan.steps.clone(), plan.standing.clone());
                let cleanup = cleanup_seconds(&plan.steps, UNWATCHED_SECONDS);
                self.stop_at = self.deadline - SignedDuration::from_secs(cleanup.into());
            }
        }
    }

    pub fn for_interruption(interruption: &Interruption, now: Timestamp) -> Self {
        let (cluster, kubeconfig_secret) =
            (interruption.cluster.clone(), interruption.kubeconfig_secret.clone());
        let spec = RolloutSpec { cluster, kubeconfig_secret, ..RolloutSpec::default() };
        let (id, owner) = (interruption.id.clone(), INTERRUPTION_OWNER.to_owned());
        let stop_at = interruption.job.deadline.max(now) + INTERRUPTION_OVERRUN;
        Self {
            step_state: Some(StepState::Interruption(Box::new(interruption.clone()))),
            stop_at,
            deadline: stop_at + INTERRUPTION_OVERRUN,
            ..Self::new(id, owner, now, spec, &Plan::empty(), (Waiter::Nobody, None))
        }
    }

    /// Called by a worker that takes it. Time in which nobody worked must not use up a drain's
    /// limit, or count as a bake.
    pub fn resume(&mut self, now: Timestamp) {
        if self.attended.is_none_or(|last| now < last + UNATTENDED_AFTER) {
            return;
        }
        self.resumed = Some(now);
        match &mut self.step_state {
            Some(StepState::Managed(state)) => state.resume(now),
            Some(StepState::SelfManaged(state)) => state.resume(now),
            Some(StepState::Move(state)) => state.resume(now),
            Some(StepState::Upgrade(state)) => state.resume(now),
            Some(StepState::Interruption(_)) | None => {}
        }
    }

    pub fn is_rollout(&self) -> bool {
        self.owner != INTERRUPTION_OWNER
    }

    /// It was allowed to start without access to the cluster.
    pub fn is_blind(&self) -> bool {
        self.findings.iter().any(|finding| finding.code == Code::RolledBlind)
    }

    /// The `UpdateID` attribute.
    pub fn update_id(&self) -> &str {
        self.eks_update.as_deref().unwrap_or(&self.id)
    }

    pub fn step(&self) -> Option<&Step> {
        self.steps.iter().find(|step| !step.done)
    }

    /// Nodes replaced, and nodes in all, over every group.
    pub fn nodes(&self) -> (u32, u32) {
        let done: u32 = self.steps.iter().filter(|s| s.done).map(|s| s.nodes).sum();
        let mut open = self.steps.iter().filter(|step| !step.done);
        let current = open.next().map_or(0, |step| step.nodes.max(self.progress.total));
        let later: u32 = open.map(|step| step.nodes).sum();
        (done + self.progress.replaced.min(current), done + current + later)
    }

    /// The plan's estimate, giving way to the pace so far as nodes are replaced.
    pub fn seconds_left(&self, now: Timestamp) -> u64 {
        let (replaced, total) = self.nodes();
        let (replaced, total) = (u64::from(replaced), u64::from(total));
        let estimate: u64 = self.steps.iter().map(|step| step.estimate_seconds).sum();
        let since = |moment: Timestamp| now.duration_since(moment).as_secs().max(0).unsigned_abs();
        let elapsed = since(self.created);
        if self.outcome.is_none() && self.standing.is_some() {
            // Its steps are unlike each other, so the pace of one says nothing about the next.
            let mut open = self.steps.iter().filter(|it| !it.done).map(|it| it.estimate_seconds);
            let Progress { replaced, total, .. } = self.progress;
            let current = open.next().unwrap_or_default();
            let done = current * u64::from(replaced) / u64::from(total.max(1));
            return current.saturating_sub(done + since(self.progressed)) + open.sum::<u64>();
        } else if self.outcome.is_some() || total == 0 {
            return 0;
        }
        // The planned and the measured time per node, weighted by the nodes left and the nodes done.
        let remaining = total - replaced;
        let expected = (estimate * remaining / total + elapsed
            - since(self.progressed).min(elapsed))
            * remaining
            / total;
        expected.saturating_sub(since(self.progressed))
    }

    pub fn set_step_state(&mut self, step_state: StepState) {
        if let (None, StepState::Managed(state)) = (&self.eks_update, &step_state) {
            self.eks_update = state.update().map(str::to_owned);
        }
        if let StepState::Upgrade(state) = &step_state {
            self.standing = Some(state.standing.clone());
        }
        self.step_state = Some(step_state);
    }

    /// Takes in how the current step ended. `stop` is the cause of the directive in force.
    pub fn end_step(&mut self, mut outcome: Outcome, stop: Option<Cause>) {
        let state = self.step_state.take();
        if let Some(step) = self.steps.iter_mut().find(|step| !step.done) {
            step.owner_values = match state {
                // EKS does not go back, even if the health check fails.
                Some(StepState::Managed(state)) => state.owner_values,
                Some(StepState::Upgrade(state)) => state.owner_values,
                _ if outcome.is_success() => OwnerValues::of_scaling_group(&step.target),
                _ => OwnerValues::default(),
            };
        }
        if let (Status::Stopped, Some(stop)) = (outcome.status, stop) {
            // Nobody asked for this stop.
            if stop.code == Code::RecordUnreadable {
                outcome.status = Status::Failed;
            }
            outcome.cause = stop.between("", &outcome.cause.message).about(outcome.cause.objects);
        }
        if !outcome.is_success() {
            return self.conclude(outcome);
        }
        if let Some(step) = self.steps.iter_mut().find(|step| !step.done) {
            step.done = true;
            step.nodes = step.nodes.max(self.progress.total);
        }
        if self.step().is_some() {
            self.left_behind.append(&mut outcome.left_behind);
            self.progress = Progress::default();
            return;
        }
        if let Some(standing) = &self.standing {
            outcome.cause = standing.success(&self.steps);
        } else if let groups @ 2.. = self.steps.len() {
            let nodes = counted(self.nodes().1 as usize, "node");
            let message = format!("All {groups} groups are at the target; {nodes} replaced.");
            let steps = self.steps.iter().map(|step| &step.group);
            outcome.cause = Cause::new(Code::Replaced, message).about(steps);
        }
        self.conclude(outcome);
    }

    pub fn conclude(&mut self, mut outcome: Outcome) {
        outcome.left_behind.append(&mut self.left_behind);
        outcome.left_behind.extend(self.standing.iter().flat_map(Standing::left_behind));
        self.outcome.get_or_insert(outcome);
    }
}

pub fn nothing_to_do(plan: &Plan) -> Outcome {
    let is_left_out = |it: &Finding| {
        matches!(
            it.code,
            Code::CustomAmiNotPatched
                | Code::GroupNotInCluster
                | Code::VersionNotApplied
                | Code::StandbyLeft
                | Code::NodesLeftBehind
        )
    };
    let message = match plan.findings.iter().any(is_left_out) {
        true => {
            "No update was started: but for what the warnings name, every node runs the target."
        }
        false => "Every node already runs the target, so no update was started.",
    };
    Cause::new(Code::NothingToDo, message).ends(Status::Succeeded)
}

/// A check that did not run is kept too, so that green never claims more than was checked.
fn gravest(plan: &Plan) -> Vec<Finding> {
    let is_notable = |it: &&Finding| it.severity != Severity::Note || it.code == Code::NotRun;
    let mut notable: Vec<&Finding> = plan.findings.iter().filter(is_notable).collect();
    let is_foremost =
        |it: &Finding| matches!(it.code, Code::RolledBlind | Code::Downgrade | Code::StaleOwner);
    notable.sort_by_key(|finding| (finding.severity, !is_foremost(finding)));
    notable.into_iter().take(FINDINGS_KEPT).map(abridged).collect()
}

fn abridged(finding: &Finding) -> Finding {
    Finding {
        objects: finding.objects.iter().take(FINDING_OBJECTS_KEPT).cloned().collect(),
        message: clip(&finding.message, TEXT_BYTES_KEPT),
        fix: clip(&finding.fix, TEXT_BYTES_KEPT),
        waivers: finding.waivers.iter().take(FINDING_OBJECTS_KEPT).cloned().collect(),
        ..finding.clone()
    }
}
