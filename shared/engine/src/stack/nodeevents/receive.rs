//! From one notice to a cordoned node, if the instance is ours.

use super::lookup::{Lookup, PATIENCE, nodes};
use crate::nodeevents::record_event;
use futures::future::{join, try_join};
use noderoll_core::{
    drain::Edit,
    fleet::{Instance, LifecycleAction},
    kube::{Kind, Node},
    nodeevents::{Cause, Hook, Interruption, Notice, Response, respond},
    ownership::GROUP_TAG,
};
use noderoll_ports::{
    Call, Fault, OrAbsent,
    cluster::{Cluster, Query, Subject},
    retry_for,
};
use std::sync::Arc;

/// The least that a hook can have, for when its own cannot be read.
const SHORTEST_HEARTBEAT: u32 = 30;
const EDIT_ATTEMPTS: u32 = 6;

pub(super) enum Received {
    /// Nothing more to do, and why.
    Settled(&'static str),
    Draining(Box<Interruption>),
    /// It is for `status` to say when.
    Waiting(Box<Interruption>),
}

pub(super) async fn receive(lookup: &Lookup<'_>, notice: &Notice) -> Call<Received> {
    let (cloud, settings) = (&lookup.engine.cloud, lookup.settings);
    let action = match notice.cause.clone() {
        Cause::Hook { group, hook } => {
            Some(LifecycleAction { group, hook, instance: notice.instance.clone() })
        }
        _ => None,
    };
    let instance = match notice.cause {
        // Worth a connection that may turn out not to be needed.
        Cause::Spot => join(lookup.instance(&notice.instance), lookup.drainer()).await.0?,
        _ => lookup.instance(&notice.instance).await?,
    };
    let instance = instance.as_ref();
    let response = instance.map(|found| respond(notice, found, settings, cloud.clock.now()));
    if let Some(Response::Ignore(cause)) = response {
        return Ok(Received::Settled(cause));
    }

    let mut tags = instance.map(|instance| instance.tags.clone()).unwrap_or_default();
    let group = action.as_ref().map(|action| &action.group).or(tags.get(GROUP_TAG)).cloned();
    if let Some(group) = group.filter(|_| settings.needs_group_tags(&tags)) {
        tags.append(&mut lookup.group_tags(&group).await?);
    }
    if let Some(why) = settings.disowns(&tags, &notice.cause) {
        return Ok(Received::Settled(why));
    }

    let node = match instance.filter(|found| action.is_none() || found.is_running()) {
        Some(instance) if response == Some(Response::Release) => {
            lookup.marked_node(instance).await?
        }
        Some(instance) => lookup.node(instance).await?,
        None => None,
    };
    let (Some(instance), Some(node), Some(response)) = (instance, node, response) else {
        let Some(action) = action.filter(|_| settings.is_ours(&tags) == Some(true)) else {
            return Ok(Received::Settled("the instance is gone, or is no node of the cluster"));
        };
        retry_for(PATIENCE, || cloud.scaling.complete(&action)).await.or_absent()?;
        return Ok(Received::Settled("there is nothing to drain, so the hook is complete"));
    };
    let hook = match action {
        Some(action) => match waiting_hook(lookup, action).await? {
            None => return Ok(Received::Settled("the lifecycle action has already ended")),
            hook => hook,
        },
        None => None,
    };
    act(lookup, notice, instance, node, response, hook).await
}

async fn act(
    lookup: &Lookup<'_>,
    notice: &Notice,
    instance: &Instance,
    node: Arc<Node>,
    response: Response,
    hook: Option<Hook>,
) -> Call<Received> {
    let (clock, settings) = (&*lookup.engine.cloud.clock, lookup.settings);
    let cluster = lookup.drainer().await?.cluster();
    let interruption = Interruption::new(notice, &node, hook, settings, clock.now());
    let wanted = |node: &Node| response.edit(node, notice, instance, settings.marking, clock.now());
    let changed = edit(cluster, node, wanted).await?;
    if response == Response::Drain {
        return Ok(Received::Draining(interruption.into()));
    }
    if changed {
        record_event(
            cluster,
            clock,
            &interruption,
            (notice.cause.reason(), false),
            interruption.why(),
        )
        .await;
    }
    if response == Response::DrainInTurn {
        return Ok(Received::Waiting(interruption.waiting(clock.now()).into()));
    }
    Ok(Received::Settled("the node's marks are as they should be"))
}

/// A heartbeat is the only way to learn whether an action still waits.
async fn waiting_hook(lookup: &Lookup<'_>, action: LifecycleAction) -> Call<Option<Hook>> {
    let scaling = &lookup.engine.cloud.scaling;
    let beat = async { retry_for(PATIENCE, || scaling.heartbeat(&action)).await.or_absent() };
    let hooks = async { Ok(scaling.hooks(&action.group).await.unwrap_or_default()) };
    let (waits, hooks) = try_join(beat, hooks).await?;
    let ours = hooks.iter().find(|hook| hook.name == action.hook);
    let heartbeat_seconds = ours.map_or(SHORTEST_HEARTBEAT, |hook| hook.heartbeat_seconds);
    Ok(waits.map(|()| Hook { action, heartbeat_seconds }))
}

/// Says whether it changed anything.
async fn edit(
    cluster: &dyn Cluster,
    mut node: Arc<Node>,
    wanted: impl Fn(&Node) -> Option<Edit>,
) -> Call<bool> {
    let mut attempts = 1;
    while let Some(edit) = wanted(&node) {
        let name = &*node.meta.name;
        match retry_for(PATIENCE, || cluster.edit(Subject::Node(name), &edit)).await.or_absent() {
            Err(error) if error.fault == Fault::Conflict && attempts < EDIT_ATTEMPTS => {
                attempts += 1
            }
            written => return Ok(written?.is_some()),
        }
        match nodes(cluster, Query::all(Kind::Node).named(name)).await?.pop() {
            Some(newer) if newer.meta.uid == node.meta.uid => node = newer,
            _ => break,
        }
    }
    Ok(false)
}
