//! Starts the scheduled rollout that brings a resource's groups to their newest AMI.

use super::host::StackHost;
use crate::rollout::store::SPECS;
use noderoll_cfn::Request;
use noderoll_core::{
    rollout::{PatchWindow, RolloutSpec},
    stack::NodeUpdate,
};
use noderoll_ports::{Call, CallError, Fault};

/// Keeps the groups and settings, so that no user's text has to travel in the schedule's event.
pub async fn remember_spec(host: &StackHost, request: &Request) {
    let Ok(asked) = NodeUpdate::read(&request.properties) else { return };
    let place = (SPECS, request.address.physical_id.as_str());
    if let Err(error) = host.store.modify(place, |_| asked.spec.clone()).await {
        tracing::warn!(%error, "scheduled patching will use the earlier settings");
    }
}

pub async fn open_window(host: &StackHost, window: &PatchWindow) -> Call<()> {
    let Some(spec) = host.store.read::<RolloutSpec>(SPECS, &window.resource).await? else {
        let problem =
            "the stack's groups are not on record. Deploy it again with WaitSlot flipped.";
        return Err(CallError::new("patching", Fault::NotFound, problem));
    };
    host.remote().admit(&window.record(spec.value, host.now())).await
}
