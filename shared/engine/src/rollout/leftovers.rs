//! A `maxUnavailable` that could not go back because EKS was still updating.
//!
//! The rollout closes, so that the schedule can stop. The group's next rollout or the daily sweep
//! puts the setting back.

use super::{
    engine::Engine,
    guard::LeaseGuard,
    store::{LEFTOVERS, Stored},
};
use noderoll_core::{
    GroupName,
    managed::{PutBack, Restore},
    rollout::{RolloutSpec, StepState},
};
use noderoll_ports::{Call, OrAbsent};

pub fn group_key(cluster: Option<&str>, group: &GroupName) -> String {
    match group {
        GroupName::Managed(_) => format!("{group}/{}", cluster.unwrap_or_default()),
        _ => group.to_string(),
    }
}

fn key(cluster: &str, group: &str) -> String {
    group_key(Some(cluster), &GroupName::Managed(group.to_owned()))
}

/// Stores what the managed driver left, or clears what it inherited and has put back.
pub(super) async fn keep(guard: &LeaseGuard<'_>) {
    let Some(StepState::Managed(state)) = guard.read(|record| record.step_state.clone()) else {
        return;
    };
    let (store, key) = (&guard.engine.store, key(&state.cluster, &state.group));
    let kept = async {
        match (&state.restore, store.read::<Restore>(LEFTOVERS, &key).await?) {
            (Some(restore), _) => store.modify((LEFTOVERS, &key), |_| restore.clone()).await,
            (None, Some(stored)) => store.remove(LEFTOVERS, &key, &stored.revision).await,
            (None, None) => Ok(()),
        }
    };
    if let Err(error) = kept.await {
        tracing::error!(%error, restore = ?state.restore, "a leftover setting was not recorded");
    }
}

pub async fn inherit(
    engine: &Engine,
    spec: &RolloutSpec,
    group: &GroupName,
) -> Call<Option<Restore>> {
    let key = group_key(spec.cluster.as_deref(), group);
    Ok(engine.store.read(LEFTOVERS, &key).await?.map(|stored| stored.value))
}

pub async fn sweep(engine: &Engine) -> Call<()> {
    for Stored { value, revision } in engine.store.read_all::<Restore>(LEFTOVERS).await? {
        let (eks, Restore { cluster, group, .. }) = (&engine.cloud.eks, &value);
        let put_back = async {
            match value
                .put_back(eks.node_group(cluster, group).await.or_absent()?.as_ref(), engine.now())
            {
                PutBack::Done => {
                    engine.store.remove(LEFTOVERS, &key(cluster, group), &revision).await
                }
                PutBack::Write(config, token) => {
                    eks.update_config(cluster, group, &config, &token).await.map(drop)
                }
                PutBack::Wait => Ok(()),
            }
        };
        if let Err(error) = put_back.await {
            tracing::warn!(%error, group, "a setting is still not back");
        }
    }
    Ok(())
}
