//! Answers CloudFormation. An Update that rolls back always succeeds, and says what it left.

use super::converge::{Report, converge};
use futures::FutureExt;
use noderoll_cfn::{Kind, Reply, Request};
use noderoll_core::{
    Code, Severity,
    access::{Mappings, MayLeave, Owner, Principal, Wish},
    counted, sentences,
};
use noderoll_ports::{Call, CallError, Fault, access::Site, retry_for, stack::Stacks};
use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};
use tokio::time::{Instant, timeout_at};

/// Ends the work before the function's own limit would answer FAILED.
const MARGIN: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(10);

/// `open` gives a cluster by its name. `own_role` is the ARN of the role that it acts as, or why
/// that is not known.
pub async fn answer(
    request: &Request,
    allowed: Duration,
    own_role: Result<String, String>,
    stacks: &dyn Stacks,
    open: impl AsyncFn(&str) -> Call<Site>,
) -> Reply {
    let deadline = Instant::now() + allowed.saturating_sub(MARGIN);
    let owner = Owner::new(&request.address.stack_id, &request.address.logical_id);
    let own_role = own_role.map(|arn| Principal::key_of(&arn));
    let status = match request.kind {
        Kind::Create => Ok(String::new()),
        _ => retry_for(PATIENCE, || stacks.status(&request.address.stack_id)).await,
    };
    let may_leave = match (request.kind, status.as_deref().unwrap_or_default()) {
        // Only a Create that succeeded has given the resource such an id.
        (Kind::Delete, _) if Owner::from_physical_id(&request.address.physical_id).is_none() => {
            MayLeave::Anything
        }
        // The rollback of a stack's creation deletes all of it too.
        (Kind::Delete, "DELETE_IN_PROGRESS" | "ROLLBACK_IN_PROGRESS") => {
            MayLeave::NodeRolesAndLastAdmin
        }
        (Kind::Delete, _) => MayLeave::NodeRoles,
        (_, status) if status.contains("ROLLBACK") => MayLeave::Anything,
        _ => MayLeave::Nothing,
    };
    let task = Task { owner: &owner, own_role, may_leave, open };
    let mut report = Report::default();
    let work = AssertUnwindSafe(Box::pin(task.run(request, &mut report))).catch_unwind();
    let ended = match timeout_at(deadline, work).await {
        Ok(ended) => ended.unwrap_or_else(|_| Err("noderoll crashed, which is a bug.".to_owned())),
        Err(_) => {
            let last = report.last_error.as_ref().map(|error| format!(" Last: {error}"));
            Err(format!("The function ran out of time.{}", last.unwrap_or_default()))
        }
    };

    let blockers = worded(&report, Severity::Blocker);
    let ended = ended.and_then(|id| if blockers.is_empty() { Ok(id) } else { Err(blockers) });
    match ended {
        Ok(physical_id) => {
            let changed: BTreeSet<_> = report.changes.iter().map(|c| &c.principal).collect();
            let warnings = worded(&report, Severity::Warning);
            let reason = format!("Changed {}. {warnings}", counted(changed.len(), "mapping"));
            Reply { physical_id, ..Reply::success(reason.trim_end()) }
        }
        Err(why) if may_leave == MayLeave::Anything => {
            tracing::warn!(why, "mappings may be left as they were");
            Reply::success(format!("Mappings may be left as they were; check them by hand. {why}"))
        }
        Err(why) if request.kind == Kind::Delete => Reply::failed(format!(
            "Its principals may still have their access. {why} To leave them, set DeletionPolicy: \
             Retain, or run aws cloudformation delete-stack --retain-resources {}.",
            request.address.logical_id
        )),
        Err(why) => {
            let doubt =
                status.err().map(|error| format!(" A rollback cannot be recognised: {error}"));
            Reply::failed(why + &doubt.unwrap_or_default())
        }
    }
}

/// Those about this resource's own principals come before those about the rest of aws-auth.
fn worded(report: &Report, severity: Severity) -> String {
    let mut findings: Vec<_> = report.findings.iter().filter(|f| f.severity == severity).collect();
    findings.sort_by_key(|finding| finding.code == Code::DuplicateMapping);
    findings.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

struct Task<'a, Open> {
    owner: &'a Owner,
    own_role: Result<String, String>,
    may_leave: MayLeave,
    open: Open,
}

impl<Open: AsyncFn(&str) -> Call<Site>> Task<'_, Open> {
    /// Gives the physical id, if the resource has a new one.
    async fn run(&self, request: &Request, report: &mut Report) -> Result<Option<String>, String> {
        let new = match (Mappings::read(&request.properties), request.kind) {
            (Ok(new), _) => new,
            // Properties that cannot be read were never applied.
            (Err(_), Kind::Delete) => return Ok(None),
            (Err(error), _) => return Err(error.0),
        };
        if request.kind == Kind::Delete {
            return self.release(new, report).await.map(|()| None);
        }
        let old = Mappings::read(&request.old_properties).ok();
        let (stayed, moved) = match old {
            Some(old) if old.cluster != new.cluster => (None, Some(old)),
            old => (old, None),
        };
        let earlier = stayed.into_iter().flat_map(|old| old.wanted.into_keys()).collect();
        let site = self.site(&new.cluster).await.map_err(explain)?;
        self.bring(&site, &new, &earlier, report).await?;

        // CloudFormation deletes the old id after a move, but nothing after a move that failed.
        let undoing = self.may_leave == MayLeave::Anything;
        let renamed = request.kind == Kind::Create || (moved.is_some() && !undoing);
        if let Some(abandoned) = moved.filter(|_| undoing) {
            self.release(abandoned, report).await?;
        }
        Ok(renamed.then(|| self.owner.physical_id(&new.cluster)))
    }

    async fn release(&self, mappings: Mappings, report: &mut Report) -> Result<(), String> {
        match self.site(&mappings.cluster).await {
            Err(error) if error.fault == Fault::NotFound => Ok(()),
            Err(error) => Err(explain(error)),
            Ok(site) => {
                let earlier = mappings.wanted.into_keys().collect();
                self.bring(&site, &Mappings::default(), &earlier, report).await
            }
        }
    }

    async fn site(&self, cluster: &str) -> Call<Site> {
        retry_for(PATIENCE, || Box::pin((self.open)(cluster))).await
    }

    async fn bring(
        &self,
        site: &Site,
        mappings: &Mappings,
        earlier: &BTreeSet<String>,
        report: &mut Report,
    ) -> Result<(), String> {
        let Self { owner, may_leave, .. } = *self;
        let own_role = Some(self.own_role.as_deref()?);
        let wish = Wish { owner, wanted: &mappings.wanted, own_role, may_leave };
        Box::pin(converge(site, &wish, earlier, report)).await.map_err(explain)
    }
}

fn explain(error: CallError) -> String {
    let hint = "noderoll's stack grants these rights only with AuthMap=true.";
    sentences([&error.cause().message, if error.fault == Fault::Denied { hint } else { "" }])
}
