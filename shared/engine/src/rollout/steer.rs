//! Starts, lists and steers rollouts from outside a worker, with only the store.

use super::store::{CLAIMS, CONTROL, DONE, OPEN, Store, Unreadable};
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{
    Cause, digest,
    rollout::{Control, Record, RolloutSpec, Steer, Steering, Stop},
};
use noderoll_ports::Call;

/// Between claiming an id and storing its record.
const STILL_STARTING: SignedDuration = SignedDuration::from_mins(10);

impl Store {
    /// The id for a command's rollout. Identical commands that race get the same one, and so make
    /// one record between them.
    pub async fn id_for(&self, spec: &RolloutSpec) -> Call<String> {
        let key = format!("request/{}", digest(&[&serde_json::json!(spec).to_string()]));
        loop {
            let (claim, now) =
                (self.read::<(String, Timestamp)>(CLAIMS, &key).await?, self.clock.now());
            if let Some((id, claimed)) = claim.as_ref().map(|claim| &claim.value) {
                let is_current = match self.find(id).await? {
                    Some(record) => !self.is_ending(&record).await?,
                    None => now < *claimed + STILL_STARTING,
                };
                if is_current {
                    return Ok(id.clone());
                }
            }
            let fresh = (digest(&[&self.first_revision().writer]), now);
            if self.write((CLAIMS, &key), &fresh, claim.as_ref().map(|it| &it.revision)).await? {
                return Ok(fresh.0);
            }
        }
    }

    /// It has ended, or has only settings left to put back.
    pub async fn is_ending(&self, record: &Record) -> Call<bool> {
        let is_over = record.outcome.is_some() || self.clock.now() >= record.stop_at;
        Ok(is_over || self.binding_control(&record.id).await?.stop.is_some())
    }

    /// `by` names the person or the role.
    pub async fn steer(&self, id: &str, action: Steer, by: &str) -> Call<()> {
        let steering = Steering { at: self.clock.now(), action, by: by.to_owned() };
        self.change_control(id, |old| old.steered(&steering)).await
    }

    /// An earlier stop keeps its own cause and limit.
    pub async fn ask_to_stop(&self, id: &str, cause: &Cause) -> Call<()> {
        let stop = Stop::new(self.clock.now(), cause.clone());
        self.change_control(id, |old| Control {
            stop: old.stop.or(Some(stop.clone())),
            awaited_by: old.awaited_by.or(Some(stop.by)),
            ..old
        })
        .await
    }

    async fn change_control(&self, id: &str, change: impl Fn(Control) -> Control) -> Call<()> {
        self.binding_control(id).await?;
        self.modify((CONTROL, id), |control| change(control.unwrap_or_default())).await
    }

    /// Open and finished rollouts, newest first, and the records that cannot be read.
    pub async fn rollouts(&self) -> Call<(Vec<Record>, Vec<Unreadable>)> {
        let (open, closed) = (self.list::<Record>(OPEN).await?, self.list::<Record>(DONE).await?);
        let mut records: Vec<Record> = open.stored.into_iter().map(|stored| stored.value).collect();
        records.retain(|open| {
            open.is_rollout() && !closed.stored.iter().any(|done| done.value.id == open.id)
        });
        records.extend(closed.stored.into_iter().map(|stored| stored.value));
        records.sort_by_key(|record| std::cmp::Reverse(record.created));
        Ok((records, open.unreadable.into_iter().chain(closed.unreadable).collect()))
    }
}
