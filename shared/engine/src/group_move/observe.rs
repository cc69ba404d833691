//! Reads the groups of a move.

use crate::roll::{
    calls::Calls,
    observe::{ACTIVITY_WINDOW, ALARMS_AFTER, read_group, read_instances},
    resolve,
};
use jiff::Timestamp;
use noderoll_core::{
    fleet::UpdateStatus,
    group_move::{Reading, State},
    roll::GroupSpec,
};
use noderoll_ports::{Call, OrAbsent};
use std::collections::BTreeMap;

pub(super) struct Observer<'a> {
    cluster: &'a str,
    /// One for each side.
    pub readings: Vec<Reading>,
    /// By side, the id of the EKS update for our latest change of sizes, until its end is read.
    pub resizes: BTreeMap<usize, String>,
    alarms_read: Timestamp,
}

impl<'a> Observer<'a> {
    pub fn new(cluster: &'a str, state: &State) -> Self {
        let spec = |group: &String| GroupSpec { group: group.clone(), ..state.spec.clone() };
        let readings =
            state.scaling_groups.iter().map(|it| Reading { spec: spec(it), ..Reading::default() });
        let (resizes, alarms_read) = (BTreeMap::new(), Timestamp::UNIX_EPOCH);
        Self { cluster, readings: readings.collect(), resizes, alarms_read }
    }

    pub async fn read(
        &mut self,
        Calls { cloud, cache, .. }: Calls<'_>,
        state: &State,
        sees_nodes: bool,
    ) -> Call<()> {
        let last = state.route.sources.len();
        for (side, (name, reading)) in state.route.groups().zip(&mut self.readings).enumerate() {
            let (group, seen) = (&reading.spec.group, &mut reading.seen);
            read_group(seen, cloud, group).await?;
            reading.is_updating = false;
            if state.needs_status(side, seen.group.sizes) && !seen.group.deleting {
                let described =
                    cloud.eks.node_group(self.cluster, name.name()).await.or_absent()?;
                reading.is_updating = described.is_some_and(|it| it.status == "UPDATING");
            }
            // This only explains a wait, so its failure spoils nothing.
            if !state.is_retrying(side) {
                reading.failed_resize = None;
            } else if !reading.is_updating
                && let Some(id) = self.resizes.get(&side)
                && let Ok(update) = cloud.eks.update(self.cluster, name.name(), id).await
                && update.status != UpdateStatus::InProgress
            {
                self.resizes.remove(&side);
                reading.failed_resize =
                    (update.status != UpdateStatus::Successful).then_some(update);
            }
            if !(state.has_begun() || seen.group.deleting) {
                seen.balancer_seconds = resolve::balancer_seconds(cloud, &seen.group).await?;
                seen.refresh = cloud.scaling.active_refresh(group).await?;
            }
            if side == last
                && seen.group.is_below_desired()
                && state.has_begun()
                && state.can_be_undone()
            {
                let since = cloud.clock.now() - ACTIVITY_WINDOW;
                seen.activities = Some(cloud.scaling.activities_since(group, since).await?);
            }
            read_instances(seen, cloud, sees_nodes, cache, (false, state.is_closing())).await?;
        }
        let (alarms, now) = (&state.spec.settings.alarms, cloud.clock.now());
        let seen = &mut self.readings[last].seen;
        if alarms.is_empty() || !state.can_be_undone() {
            seen.firing.clear();
        } else if seen.listed || now >= self.alarms_read + ALARMS_AFTER {
            // The nodes are listed just before the way back is given up, so the alarms are too.
            (seen.firing, self.alarms_read) = (cloud.alarms.firing(alarms).await?, now);
        }
        Ok(())
    }
}
