//! What we put on a node that is leaving, and take off again if its instance comes back.

use super::notice::{Cause, Notice};
use crate::{
    cordon::{Cordon, Holder, NODE_EVENT_MARK},
    drain::Edit,
    fleet::Instance,
    kube::{Effect, Node, Taint},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const FORMAT: u32 = 1;
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Steers pods away from a node that waits for its turn.
const AT_RISK: &str = "noderoll.io/at-risk";

/// What a user can have put on a leaving node, beside the cordon.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marking {
    pub taint: bool,
    pub exclude_from_load_balancers: bool,
    pub out_of_service_taint: bool,
}

/// The annotation [`NODE_EVENT_MARK`]: only what we changed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct NodeEventMark {
    format: u32,
    /// Of the latest notice.
    at: Timestamp,
    #[serde(flatten)]
    cordon: Cordon,
    taints: BTreeSet<String>,
    /// It has a notice with time to spare, and is still in service.
    #[serde(default)]
    waiting: bool,
    /// Every notice was of a scheduled change, so the end of that change releases it.
    #[serde(default)]
    only_scheduled: bool,
    /// When its turn came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    turn: Option<Timestamp>,
    /// It was closed with time to spare, so it reopens for a pod that finds no other node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    early: bool,
}

fn read(text: &str) -> Option<NodeEventMark> {
    serde_json::from_str(text).ok().filter(|mark: &NodeEventMark| mark.format == FORMAT)
}

pub(super) fn is_waiting(node: &Node) -> bool {
    mark_of(node).is_some_and(|mark| mark.waiting)
}

pub(super) fn turn_of(node: &Node) -> Option<Timestamp> {
    mark_of(node)?.turn
}

fn mark_of(node: &Node) -> Option<NodeEventMark> {
    read(node.meta.annotations.get(NODE_EVENT_MARK)?)
}

/// How pressing it is that a node is emptied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    TimeToSpare,
    Now,
    /// Its instance has stopped.
    Off,
}

/// Closes the node. Absent if it already has all that this notice asks for.
pub fn leave(
    node: &Node,
    notice: &Notice,
    urgency: Urgency,
    marking: Marking,
    now: Timestamp,
) -> Option<Edit> {
    let mut edit = Edit::default();
    edit.add_taints.extend(taint(&notice.cause).filter(|_| marking.taint));
    // On a machine that may still be writing, this taint could corrupt a volume.
    if marking.out_of_service_taint && urgency == Urgency::Off {
        edit.add_taints.push(Taint::new(OUT_OF_SERVICE, "nodeshutdown", Effect::NoExecute));
    }
    recorded(node, notice, edit, |mark, edit| {
        mark.cordon.close(node, edit);
        if marking.exclude_from_load_balancers {
            mark.cordon.exclude(Holder::NodeEvent, node, edit);
        }
        mark.early = urgency == Urgency::TimeToSpare && (mark.waiting || mark.early);
        mark.turn = mark.turn.or(std::mem::take(&mut mark.waiting).then_some(now));
    })
}

/// Leaves the node in service, and keeps new pods off it while they have anywhere else to go.
pub fn warn(node: &Node, notice: &Notice) -> Option<Edit> {
    let add_taints = vec![Taint::new(AT_RISK, "", Effect::PreferNoSchedule)];
    let is_closed = Holder::NodeEvent.holds(node);
    recorded(node, notice, Edit { add_taints, ..Edit::default() }, |mark, _| {
        mark.waiting = !is_closed
    })
}

/// Takes back an early [`leave`], and keeps the warning. Also gives when the node's turn came.
pub(super) fn reopen(node: &Node) -> Option<(Edit, Timestamp)> {
    let mut mark = mark_of(node).filter(|mark| mark.early)?;
    let turn = mark.turn.take()?;
    let mut edit = Edit {
        remove_taints: mark.taints.extract_if(.., |key| key != AT_RISK).collect(),
        ..Edit::default()
    };
    std::mem::take(&mut mark.cordon).release(Holder::NodeEvent, node, &mut edit);
    (mark.waiting, mark.early) = (true, false);
    edit.annotations.insert(NODE_EVENT_MARK.to_owned(), serde_json::to_string(&mark).ok());
    Some((conditional(node, edit)?, turn))
}

/// Adds the mark that lists what `edit` changes.
fn recorded(
    node: &Node,
    notice: &Notice,
    mut edit: Edit,
    change: impl Fn(&mut NodeEventMark, &mut Edit),
) -> Option<Edit> {
    let held = node.meta.annotations.get(NODE_EVENT_MARK);
    edit.add_taints.retain(|new| node.taints.iter().all(|held| held.key != new.key));
    let fresh = NodeEventMark { format: FORMAT, only_scheduled: true, ..NodeEventMark::default() };
    // A mark that we cannot read is a later version's, and stays as it is.
    let known = held.map_or(Some(fresh), read);
    let mut mark = known.clone().unwrap_or_default();
    change(&mut mark, &mut edit);
    if known.is_some() {
        mark.at = mark.at.max(notice.at);
        mark.only_scheduled &= matches!(notice.cause, Cause::Scheduled { .. });
        mark.taints.extend(edit.add_taints.iter().map(|taint| taint.key.to_string()));
        if !node.meta.labels.contains_key(NODE_EVENT_MARK) {
            edit.labels.insert(NODE_EVENT_MARK.to_owned(), Some(notice.instance.clone()));
        }
        let text = serde_json::to_string(&mark).ok().filter(|text| Some(&**text) != held);
        edit.annotations.extend(text.map(|text| (NODE_EVENT_MARK.to_owned(), Some(text))));
    }
    conditional(node, edit)
}

/// Absent unless whatever the node was marked for is over.
pub fn release(node: &Node, notice: &Notice, instance: &Instance) -> Option<Edit> {
    let mark = mark_of(node).filter(|mark| match notice.cause {
        // Neither a reboot nor a warm pool that keeps it running changes its launch time.
        Cause::Resolved if mark.only_scheduled => notice.at >= mark.at,
        Cause::Reused => notice.at > mark.at,
        _ => instance.launched > mark.at,
    })?;
    let gone = || [(NODE_EVENT_MARK.to_owned(), None)].into();
    let remove_taints = mark.taints.into_iter().collect();
    let mut edit = Edit { labels: gone(), annotations: gone(), remove_taints, ..Edit::default() };
    mark.cordon.release(Holder::NodeEvent, node, &mut edit);
    conditional(node, edit)
}

fn conditional(node: &Node, edit: Edit) -> Option<Edit> {
    let if_version = Some(node.meta.resource_version.to_string());
    (edit != Edit::default()).then_some(Edit { if_version, ..edit })
}

/// aws-node-termination-handler's keys, which other tools already look for.
fn taint(cause: &Cause) -> Option<Taint> {
    let name = match cause {
        Cause::Spot => "spot-itn",
        Cause::Hook { .. } => "asg-lifecycle-termination",
        Cause::Rebalance => "rebalance-recommendation",
        Cause::Scheduled { .. } => "scheduled-maintenance",
        Cause::Stopping | Cause::Started | Cause::Reused | Cause::Resolved => return None,
    };
    Some(Taint::new(format!("aws-node-termination-handler/{name}"), "noderoll", Effect::NoSchedule))
}
