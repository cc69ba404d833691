//! A Create, or an Update that is no rollback.

use super::{
    pending::register,
    rollback::{attempt_of, note_attempt},
};
use crate::{
    rollout::{attend, plan_for},
    stack::{host::StackHost, salvage, stop::stop, verdict},
};
use jiff::{SignedDuration, Timestamp};
use noderoll_cfn::{Answer, Failure, Reply, Request, deliver};
use noderoll_core::{
    Cause, Code, GroupName, Outcome, Phase,
    rollout::{Plan, Record, Verdict, Waiter, nothing_to_do},
    sentences,
    stack::{Attempt, NodeUpdate, PENDING, StackPhase, pending},
};
use noderoll_ports::{Call, retry_for, stack::Stacks};
use std::time::Duration;
use tokio::time::Instant;

/// How long the answer waits for EKS's update id.
const START_LIMIT: SignedDuration = SignedDuration::from_secs(80);
const PATIENCE: Duration = Duration::from_secs(300);

pub async fn deploy(
    stacks: &dyn Stacks,
    host: &StackHost,
    request: &Request,
    phase: StackPhase,
    limit: Instant,
) -> Result<Answer, Failure> {
    let arrived = host.now();
    let attempt = match phase {
        StackPhase::Deploying => note_attempt(host, request).await,
        _ => attempt_of(request),
    };
    let (asked, earlier) = NodeUpdate::read_change(&request.properties, &request.old_properties)?;
    let (waiter, seconds) = asked.waiter(&attempt, &request.address);
    let deployment =
        Deployment { host, request, asked, earlier, attempt, waiter, seconds, limit, arrived };
    let id = request.address.rollout_id();
    let mut record = match retry_for(PATIENCE, || host.store.find(&id)).await? {
        Some(repeated) => repeated,
        None if phase == StackPhase::Deploying
            && register(stacks, host, request, PATIENCE).await? =>
        {
            deployment.open().await?
        }
        // The stack may have moved on because a copy of this request has finished meanwhile.
        None => retry_for(PATIENCE, || host.store.find(&id))
            .await?
            .ok_or("The stack no longer waits for this request, so nothing was started.")?,
    };
    if record.finished.is_none() {
        if !matches!(deployment.waiter, Waiter::Resource(_)) {
            record = start(host, record).await;
        }
        host.remote().wake().await;
    }
    Ok(answer(&record, &deployment.waiter))
}

fn answer(record: &Record, waiter: &Waiter) -> Answer {
    let reason = match (verdict::reply(record), waiter) {
        (_, Waiter::Resource(_)) if record.finished.is_none() => return Answer::Later,
        (Some(reply), _) => return Answer::Now(reply),
        (None, Waiter::Nobody) => {
            "Wait=false: the stack is not following it, so use noderoll watch."
        }
        (None, _) => "The resources after this one wait for its result.",
    };
    let reason = sentences([&format!("Rollout {} has begun.", record.update_id()), reason]);
    let reply =
        verdict::with_attributes(Reply::success(reason), record.update_id(), record.warnings());
    Answer::Now(reply.with(PENDING, pending(record)))
}

/// Takes the first steps here, so that the answer can carry EKS's id or its refusal.
async fn start(host: &StackHost, record: Record) -> Record {
    let under_way = |record: &Record| {
        record.eks_update.is_some()
            || record.outcome.is_some()
            || record.progress.phase == Phase::Waiting
            || !matches!(record.step().map(|step| &step.group), Some(GroupName::Managed(_)))
    };
    // The record is stored, so from here `status` carries on whatever goes wrong.
    if let Err(error) = attend(host, host, &record.id, host.now() + START_LIMIT, under_way).await {
        tracing::warn!(%error, "leaving the start to the status function");
    }
    host.store.find(&record.id).await.ok().flatten().unwrap_or(record)
}

struct Deployment<'a> {
    host: &'a StackHost,
    request: &'a Request,
    asked: NodeUpdate,
    earlier: Option<NodeUpdate>,
    attempt: Attempt,
    waiter: Waiter,
    /// How long the waiter waits.
    seconds: Option<u32>,
    arrived: Timestamp,
    limit: Instant,
}

impl Deployment<'_> {
    async fn open(&self) -> Result<Record, Failure> {
        if !self.asked.starts_work(self.earlier.as_ref(), &self.attempt) {
            return self.without_new_work().await;
        }
        // A request that will be refused must not cost the running rollout its work.
        let open = self.open_records().await?;
        let (mut planned, mut stopped) = (self.acceptable_plan().await, String::new());
        if planned.is_ok() && open.iter().any(|record| self.supersedes(record)) {
            let why = &Cause::new(Code::Superseded, "A newer request replaced this rollout.");
            let stopping =
                stop(self.host, |record| self.supersedes(record), why, self.time_left()).await;
            if !stopping.complete {
                return Err(Failure(stopping.report));
            }
            (planned, stopped) = (self.acceptable_plan().await, stopping.report);
        }
        // A copy of this request may have begun meanwhile, and then our plan shows its work.
        let id = self.request.address.rollout_id();
        if let Some(begun) = retry_for(PATIENCE, || self.host.store.find(&id)).await? {
            return Ok(begun);
        }
        let plan = planned.map_err(|refusal| match stopped.is_empty() {
            true => refusal.between("Nothing was changed.", ""),
            false => {
                refusal.between("The earlier rollout was stopped, but no new one began.", &stopped)
            }
        })?;
        let record = self.record(&plan);
        if plan.verdict == Verdict::NothingToDo {
            return self.succeed(record, nothing_to_do(&plan)).await;
        }
        self.admit(&record).await?;
        Ok(record)
    }

    async fn without_new_work(&self) -> Result<Record, Failure> {
        if let Some(refusal) = self.asked.refusal() {
            return Err(refusal.between("Nothing was changed.", "").into());
        }
        let mut record = self.record(&Plan::empty());
        if self.waiter != Waiter::Nobody {
            let open = self.open_records().await?;
            record.follows =
                open.into_iter().filter(|r| self.supersedes(r)).map(|r| r.id).collect();
        }
        if !record.follows.is_empty() {
            self.admit(&record).await?;
            return Ok(record);
        }
        let plan = match self.waiter.handle() {
            Some(_) => {
                Some(self.plan().await.map_err(|it| it.between("Nothing was changed.", ""))?)
            }
            None => None,
        };
        self.succeed(record, NodeUpdate::unchanged(plan.as_ref())?).await
    }

    /// Ends without the schedule or `status`.
    async fn succeed(&self, mut record: Record, outcome: Outcome) -> Result<Record, Failure> {
        record.conclude(outcome);
        if let Some((url, body)) = record.waiter.handle().and(verdict::message(&record)) {
            deliver(&*self.host.courier, &url, &body, PATIENCE).await?;
        }
        retry_for(PATIENCE, || self.host.store.archive(record.clone())).await?;
        Ok(Record { finished: Some(self.host.now()), ..record })
    }

    async fn open_records(&self) -> Call<Vec<Record>> {
        let listing = retry_for(PATIENCE, || salvage::open_records(self.host)).await?;
        Ok(listing.stored.into_iter().map(|stored| stored.value).collect())
    }

    async fn admit(&self, record: &Record) -> Call<()> {
        let remote = self.host.remote();
        retry_for(PATIENCE, || remote.admit(record)).await
    }

    async fn plan(&self) -> Result<Plan, Cause> {
        plan_for(self.host, &self.asked.spec, self.time_left() / 2)
            .await
            .map_err(|error| error.cause())
    }

    async fn acceptable_plan(&self) -> Result<Plan, Cause> {
        let mut plan = self.plan().await?;
        plan.findings.extend(self.seconds.and_then(|seconds| plan.overrun(seconds)));
        plan.refusal().map_or(Ok(plan), Err)
    }

    fn record(&self, plan: &Plan) -> Record {
        let owner = self.request.address.physical_id.clone();
        let wait = (self.waiter.clone(), self.seconds);
        Record::new(
            self.request.address.rollout_id(),
            owner,
            self.arrived,
            self.asked.spec.clone(),
            plan,
            wait,
        )
    }

    fn supersedes(&self, record: &Record) -> bool {
        record.owner == self.request.address.physical_id
            && record.id != self.request.address.rollout_id()
    }

    fn time_left(&self) -> Duration {
        self.limit - Instant::now()
    }
}
