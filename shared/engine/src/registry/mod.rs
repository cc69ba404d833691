//! Answers the requests of `Custom::RegisterType`.

mod steps;

use noderoll_cfn::{Failure, Kind, Reply, Request};
use noderoll_core::{
    digest,
    registry::{
        Holding, Registration, Submission, TypeId, TypeMark, Version, Wanted, earlier_defaults,
        explain_refusal, former_defaults, is_quota,
    },
};
use noderoll_ports::{Fault, OrAbsent, registry::Registry};
use serde_json::Value;
use std::time::Duration;
use steps::Steps;
use tokio::time::Instant;

/// Kept back for taking away a version that an update cannot keep.
const UNDO_TIME: Duration = Duration::from_secs(60);

pub async fn handle(
    registry: &dyn Registry,
    request: &Request,
    allowed: Duration,
) -> Result<Reply, Failure> {
    let allowed = allowed.min(stack_patience(&request.properties));
    let end = Instant::now() + allowed.mul_f32(0.95);
    let work = Work {
        steps: Steps { registry, deadline: end - UNDO_TIME.min(allowed / 4) },
        undo: Steps { registry, deadline: end },
        request,
        mark: TypeMark::read(&request.address.physical_id)?,
    };
    match request.kind {
        // The properties are not read: they may be why the Create failed.
        Kind::Delete => work.delete().await,
        Kind::Create | Kind::Update => work.apply(&Wanted::read(&request.properties)?).await,
    }
}

/// After `ServiceTimeout` the stack no longer listens, and would not learn which version it owns.
fn stack_patience(properties: &Value) -> Duration {
    let seconds = properties["ServiceTimeout"].to_string().trim_matches('"').parse();
    seconds.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds) / 10 * 9)
}

struct Work<'a> {
    steps: Steps<'a>,
    undo: Steps<'a>,
    request: &'a Request,
    mark: Option<TypeMark>,
}

impl Work<'_> {
    async fn apply(&self, wanted: &Wanted) -> Result<Reply, Failure> {
        // Compared with what was registered, not with the old properties: those also differ in
        // the rollback of an update that failed and so changed nothing.
        if let Some(mark) = &self.mark
            && mark.fingerprint == wanted.submission.fingerprint()
        {
            let live = self.steps.versions(&mark.of).await?;
            if let Some(ours) = live.iter().find(|version| self.owns(&mark.of, version)) {
                self.switch_default(wanted, ours, &live).await?;
                return Ok(describing(ours, format!("Version {} is unchanged.", ours.id)));
            }
        }
        self.register(wanted).await
    }

    fn owns(&self, of: &TypeId, version: &Version) -> bool {
        self.mark.as_ref().is_some_and(|mark| {
            mark.of == *of
                && matches!(&mark.holding, Holding::Version { id, .. } if *id == version.id)
        })
    }

    /// Acts only on a change of `SetAsDefault`, since another stack may have taken the default.
    async fn switch_default(
        &self,
        wanted: &Wanted,
        ours: &Version,
        live: &[Version],
    ) -> Result<(), Failure> {
        let switched = Wanted::read(&self.request.old_properties).is_ok_and(|old| {
            old.submission == wanted.submission && old.set_as_default != wanted.set_as_default
        });
        let earlier = self.mark.as_ref().map(TypeMark::earlier_defaults).unwrap_or_default();
        let of = &wanted.submission.of;
        if !switched || wanted.set_as_default == ours.is_default {
            return Ok(());
        }
        if wanted.set_as_default {
            return Ok(self.steps.set_default(of, &ours.id).await?);
        }
        for heir in former_defaults(earlier, live) {
            // Its stack may have deleted it since the listing.
            if self.steps.set_default(of, &heir.id).await.or_absent()?.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn register(&self, wanted: &Wanted) -> Result<Reply, Failure> {
        let (submission, address) = (&wanted.submission, &self.request.address);
        let (of, fingerprint) = (&submission.of, submission.fingerprint());
        let marked =
            |holding| TypeMark { of: of.clone(), fingerprint: fingerprint.clone(), holding };
        let client_token = digest(&[&address.stack_id, &address.logical_id, &address.request_id]);
        let token = match self.steps.register(submission, &client_token).await {
            Err(error) if error.fault == Fault::Rejected || is_quota(&error.message) => {
                return Err(self.refusal(submission, &error.message).await);
            }
            other => other?,
        };
        let id = match self.steps.follow(&token).await {
            Ok(Registration::Complete { version_id }) => version_id,
            Ok(Registration::Failed { reason }) => {
                return Err(self.refusal(submission, &reason).await);
            }
            unseen => {
                let cause = unseen.map_or_else(|e| e.to_string(), |_| "time ran out".to_owned());
                let reason =
                    format!("The registration of {} was not seen to end: {cause}.", of.name);
                return Ok(self.abandon(marked(Holding::Registration { token }), reason).await);
            }
        };
        let inherited = self.mark.as_ref().filter(|mark| mark.of == *of);
        let inherited = inherited.map(TypeMark::earlier_defaults).unwrap_or_default();
        let listed = self.steps.listed(of, &id).await;
        let earlier_defaults = match &listed {
            Ok((_, live)) => earlier_defaults(&id, inherited, live),
            Err(_) => Vec::new(),
        };
        let mark = marked(Holding::Version { id: id.clone(), earlier_defaults });
        let settled = match listed {
            Ok((ours, _)) if wanted.set_as_default && !ours.is_default => {
                self.steps.set_default(of, &id).await.map(|()| ours)
            }
            other => other.map(|(ours, _)| ours),
        };
        Ok(match settled {
            Ok(ours) => {
                let reply = describing(&ours, format!("Registered version {id} of {}.", of.name));
                Reply { physical_id: Some(mark.to_string()), ..reply }
            }
            Err(error) => {
                let reason = format!("Version {id} of {} was not put to use: {error}.", of.name);
                self.abandon(mark, reason).await
            }
        })
    }

    async fn refusal(&self, submission: &Submission, reason: &str) -> Failure {
        let mut prunable = Vec::new();
        if is_quota(reason) {
            prunable = self.steps.versions(&submission.of).await.unwrap_or_default();
            prunable.retain(|version| !self.owns(&submission.of, version));
        }
        Failure(explain_refusal(submission, reason, &prunable))
    }

    /// Fails a request that has left something in the registry.
    ///
    /// A failed Create is followed by a Delete of the id that it answers with. A failed Update
    /// keeps its id, so that its rollback finds the version that is still in use.
    async fn abandon(&self, left: TypeMark, reason: String) -> Reply {
        if self.request.kind == Kind::Create {
            return Reply { physical_id: Some(left.to_string()), ..Reply::failed(reason) };
        }
        let outcome = match &left.holding {
            Holding::Registration { token } => format!(
                "It may yet add a version that no stack owns; see aws cloudformation \
                 describe-type-registration --registration-token {token}"
            ),
            Holding::Version { id, earlier_defaults } => {
                match self.undo.remove(&left.of, id, earlier_defaults).await {
                    Ok(outcome) => outcome,
                    Err(error) => format!("Deregister it yourself, because {error}."),
                }
            }
        };
        Reply::failed(format!("{reason} {outcome}"))
    }

    async fn delete(&self) -> Result<Reply, Failure> {
        let nothing = || Ok(Reply::success("This resource owns no version."));
        let Some(mark) = &self.mark else { return nothing() };
        let id = match &mark.holding {
            Holding::Version { id, .. } => id.clone(),
            Holding::Registration { token } => match self.steps.follow(token).await {
                Ok(Registration::Complete { version_id }) => version_id,
                Ok(Registration::Failed { .. }) => return nothing(),
                Ok(Registration::InProgress) => {
                    let advice = "is still in progress. Delete the stack again when it has ended";
                    return Err(Failure(format!("Registration {token} {advice}.")));
                }
                // Nothing can say any more which version was ours, so trying again cannot help.
                Err(error) if matches!(error.fault, Fault::NotFound | Fault::Rejected) => {
                    return Ok(Reply::success(format!("Nothing was removed: {error}.")));
                }
                Err(error) => return Err(error.into()),
            },
        };
        match self.undo.remove(&mark.of, &id, mark.earlier_defaults()).await {
            Ok(outcome) => Ok(Reply::success(outcome)),
            Err(error) => {
                Err(Failure(format!("Version {id} of {} was not removed: {error}.", mark.of.name)))
            }
        }
    }
}

fn describing(version: &Version, reason: String) -> Reply {
    Reply::success(reason)
        .with("TypeArn", version.type_arn())
        .with("TypeVersionArn", &version.arn)
        .with("VersionId", &version.id)
}
