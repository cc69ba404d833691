//! Puts a group's `maxUnavailable` back.

use noderoll_core::{
    digest::digest,
    fleet::UpdateConfig,
    managed::{PutBack, Restore, put_back},
};
use noderoll_ports::{Call, Fault, OrAbsent, cloud::Cloud};

/// What a fresh look at the group calls for.
pub async fn look(cloud: &Cloud, restore: &Restore) -> Call<PutBack> {
    let group = cloud.eks.node_group(&restore.cluster, &restore.group).await.or_absent()?;
    Ok(group.map_or(PutBack::Done, |group| put_back(restore, &group, cloud.clock.now())))
}

/// Only a later look says whether it worked.
pub async fn write(cloud: &Cloud, restore: &Restore, config: &UpdateConfig) -> Call<()> {
    // The token changes each minute, or a failed update would be handed back for ever.
    let minute = (cloud.clock.now().as_second() / 60).to_string();
    let token = digest(&[
        "restore",
        &restore.cluster,
        &restore.group,
        &restore.written.to_string(),
        &minute,
    ]);
    match cloud.eks.update_config(&restore.cluster, &restore.group, config, &token).await {
        Err(error) if error.fault != Fault::Conflict => Err(error),
        _ => Ok(()),
    }
}

/// `true` if nothing was left to do.
pub async fn put_back_once(cloud: &Cloud, restore: &Restore) -> Call<bool> {
    match look(cloud, restore).await? {
        PutBack::Write(config) => write(cloud, restore, &config).await.map(|()| false),
        next => Ok(next == PutBack::Done),
    }
}
