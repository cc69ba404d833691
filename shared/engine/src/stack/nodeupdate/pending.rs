//! Keeps a request that is still being planned from starting work after its stack has stopped.
//!
//! A request notes its id and then reads the stack's status. A rollback or Delete follows a change
//! of status, and stops every noted id. So at least one of the two sees the other.

use crate::{rollout::store::REQUESTS, stack::host::StackHost};
use noderoll_cfn::Request;
use noderoll_core::{Cause, stack::StackPhase};
use noderoll_ports::{Call, retry_for, stack::Stacks};
use std::time::Duration;

/// Lambda gives up on an event long before a stack has made this many more.
const IDS_KEPT: usize = 8;

/// Whether the request may start a rollout.
pub async fn register(
    stacks: &dyn Stacks,
    host: &StackHost,
    request: &Request,
    patience: Duration,
) -> Call<bool> {
    let (id, address) = (request.address.rollout_id(), &request.address);
    let with_ours = |ids: Option<Vec<String>>| -> Vec<String> {
        let others = ids.into_iter().flatten().filter(|other| *other != id);
        [id.clone()].into_iter().chain(others).take(IDS_KEPT).collect()
    };
    let place = (REQUESTS, address.physical_id.as_str());
    retry_for(patience, || host.store.modify(place, with_ours)).await?;
    let status = retry_for(patience, || stacks.status(&address.stack_id)).await?;
    let control = retry_for(patience, || host.store.control(&id)).await?;
    Ok(StackPhase::of(&status) == StackPhase::Deploying && control.stop.is_none())
}

/// Stops the resource's earlier requests, or every resource's, before they have a record.
///
/// It stops `request` too, whose repeat during a later update would look like a deployment.
pub async fn cancel(
    host: &StackHost,
    request: &Request,
    everything: bool,
    spared: &[String],
    why: &Cause,
) -> Call<()> {
    let store = &host.store;
    let noted = match everything {
        true => store.read_all::<Vec<String>>(REQUESTS).await?,
        false => store.read(REQUESTS, &request.address.physical_id).await?.into_iter().collect(),
    };
    let mut ids: Vec<String> = noted.into_iter().flat_map(|stored| stored.value).collect();
    ids.retain(|id| !spared.contains(id));
    ids.push(request.address.rollout_id());
    for id in ids {
        if store.closed(&id).await?.is_none() {
            host.store.ask_to_stop(&id, why).await?;
        }
    }
    Ok(())
}
