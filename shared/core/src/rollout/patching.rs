//! A maintenance window that has just opened.

use super::{Record, RolloutSpec};
use crate::{Release, Target, digest};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

const OWNER: &str = "schedule";

/// EventBridge Scheduler's event. The time zone is applied there.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct PatchWindow {
    /// The physical id of the custom resource whose groups and settings apply.
    pub resource: String,
    /// When the event was due, so that a late or repeated one cannot stretch the window.
    pub opened: Timestamp,
    pub minutes: u16,
}

impl PatchWindow {
    pub fn record(&self, spec: RolloutSpec, now: Timestamp) -> Record {
        let target = Target { release: Some(Release::Latest), ..Target::default() };
        let id = digest(&[OWNER, &self.resource, &self.opened.to_string()]);
        let length = SignedDuration::from_mins(self.minutes.into());
        let spec = RolloutSpec {
            target,
            versions: [].into(),
            move_to: None,
            upgrade: Default::default(),
            patching: true,
            ..spec
        };
        let wind_down_at = Some(self.opened.checked_add(length).unwrap_or(now));
        Record { wind_down_at, ..Record::unplanned(id, OWNER, now, spec) }
    }
}
