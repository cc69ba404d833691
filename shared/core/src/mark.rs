//! What a rollout changed on a node, kept on the node.
//!
//! The mark and the changes that it lists go in one conditional write, so they never disagree,
//! and the stored state does not grow with the number of nodes in flight.

use crate::{
    cordon::{Cordon, Holder, ROLLOUT_MARK},
    drain::Edit,
    kube::{Effect, Node, Taint},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Steers evicted pods away from nodes whose turn is still to come.
const STEER_TAINT: &str = "noderoll.io/outdated";
const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutMark {
    format: u32,
    pub rollout: String,
    pub group: String,
    steered: bool,
    /// We set cluster-autoscaler's annotation.
    #[serde(rename = "pinned")]
    scale_down_disabled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retiring: Option<Retirement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retirement {
    pub since: Timestamp,
    /// It goes to give back the surge, and not because it is outdated.
    pub surplus: bool,
    /// Where to register it again if it stays after all.
    pub targets: Vec<Registration>,
    #[serde(flatten)]
    cordon: Cordon,
    /// It has pods that only it can serve, so it stays in its load balancers until they have moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingress: Option<Ingress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ingress {
    Serving,
    ExcludedSince(Timestamp),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub target_group: String,
    pub port: Option<u16>,
}

/// The annotation is damaged, or was written by a newer release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unreadable;

impl RolloutMark {
    pub fn read(node: &Node) -> Result<Option<Self>, Unreadable> {
        let text = node.meta.annotations.get(ROLLOUT_MARK);
        let parse = |text| serde_json::from_str(text).ok().filter(|m: &Self| m.format == FORMAT);
        text.map(|text| parse(text).ok_or(Unreadable)).transpose()
    }

    /// Whether the node needs no write to be held by `rollout`, in service.
    pub fn holds(&self, node: &Node, rollout: &str, steering: Option<Effect>) -> bool {
        self.rollout == rollout
            && self.steered == steering.is_some()
            && self.retiring.is_none()
            && steer_effect(node).is_none_or(|effect| Some(effect) == steering)
    }
}

fn steer_effect(node: &Node) -> Option<Effect> {
    node.taints.iter().find(|taint| taint.key == STEER_TAINT).map(|taint| taint.effect)
}

/// Builds one write. A mark left by an earlier rollout is taken over with what it lists.
pub struct Marker<'a> {
    node: &'a Node,
    mark: RolloutMark,
    edit: Edit,
}

impl<'a> Marker<'a> {
    pub fn new(node: &'a Node, found: Option<&RolloutMark>, rollout: &str, group: &str) -> Self {
        let mark = RolloutMark {
            format: FORMAT,
            rollout: rollout.to_owned(),
            group: group.to_owned(),
            steered: found.is_some_and(|mark| mark.steered),
            scale_down_disabled: found.is_some_and(|mark| mark.scale_down_disabled),
            retiring: found.and_then(|mark| mark.retiring.clone()),
        };
        let if_version = Some(node.meta.resource_version.to_string());
        Self { node, mark, edit: Edit { if_version, ..Edit::default() } }
    }

    pub fn steer(mut self, steering: Option<Effect>) -> Self {
        let is_other = steer_effect(self.node).is_some_and(|effect| Some(effect) != steering);
        if is_other || (self.mark.steered && steering.is_none()) {
            self.edit.remove_taints.push(STEER_TAINT.to_owned());
        }
        self.edit.add_taints.extend(steering.map(|effect| Taint::new(STEER_TAINT, "", effect)));
        self.mark.steered = steering.is_some();
        self
    }

    pub fn retire(
        mut self,
        since: Timestamp,
        surplus: bool,
        targets: Vec<Registration>,
        is_ingress: bool,
    ) -> Self {
        if let Some(retirement) = &mut self.mark.retiring {
            (retirement.since, retirement.surplus) = (since, surplus);
            return self;
        }
        let (mut cordon, ingress) = (Cordon::default(), is_ingress.then_some(Ingress::Serving));
        cordon.close(self.node, &mut self.edit);
        self.mark.retiring = Some(Retirement { since, surplus, targets, cordon, ingress });
        if is_ingress { self } else { self.exclude(since) }
    }

    /// Takes a retiring node out of the load balancers of Services.
    pub fn exclude(mut self, now: Timestamp) -> Self {
        let Some(retirement) = &mut self.mark.retiring else { return self };
        retirement.ingress = retirement.ingress.map(|_| Ingress::ExcludedSince(now));
        retirement.cordon.exclude(Holder::Rollout, self.node, &mut self.edit);
        self
    }

    pub fn release(mut self) -> Self {
        if let Some(retirement) = self.mark.retiring.take() {
            retirement.cordon.release(Holder::Rollout, self.node, &mut self.edit);
        }
        self
    }

    /// Also keeps cluster-autoscaler off the node: it would take our surge for spare capacity.
    pub fn keep(mut self) -> Edit {
        if !self.node.meta.annotations.contains_key(NO_SCALE_DOWN) {
            self.mark.scale_down_disabled = true;
            self.edit.annotations.insert(NO_SCALE_DOWN.to_owned(), Some("true".to_owned()));
        }
        let text = serde_json::to_string(&self.mark).expect("a mark holds only text and numbers");
        self.edit.annotations.insert(ROLLOUT_MARK.to_owned(), Some(text));
        self.edit
    }

    /// Takes back everything that the mark lists, and the mark.
    pub fn clear(self) -> Edit {
        let Self { node, mark, mut edit } = self.release().steer(None);
        if mark.scale_down_disabled && node.meta.annotations.get(NO_SCALE_DOWN) == Some("true") {
            edit.annotations.insert(NO_SCALE_DOWN.to_owned(), None);
        }
        edit.annotations.insert(ROLLOUT_MARK.to_owned(), None);
        edit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

    fn edited(node: &Node, edit: &Edit) -> Node {
        let mut node = node.clone();
        let meta = &mut node.meta;
        for (changes, held) in
            [(&edit.labels, &mut meta.labels), (&edit.annotations, &mut meta.annotations)]
        {
            for (key, value) in changes {
                match value {
                    Some(value) => held.insert(key, value),
                    None => held.remove(key),
                }
            }
        }
        node.unschedulable = edit.cordon.unwrap_or(node.unschedulable);
        node.taints.retain(|taint| !edit.remove_taints.iter().any(|key| taint.key == *key));
        node.taints.extend(edit.add_taints.clone());
        node
    }

    fn retired(node: &Node) -> Node {
        let marker = Marker::new(node, None, "first", "g").steer(Some(Effect::PreferNoSchedule));
        edited(node, &marker.retire(Timestamp::UNIX_EPOCH, false, vec![], false).keep())
    }

    fn cleared(node: &Node) -> Node {
        let mark = RolloutMark::read(node).unwrap();
        edited(node, &Marker::new(node, mark.as_ref(), "second", "g").clear())
    }

    #[test]
    fn clearing_takes_back_our_changes_and_no_others() {
        let mut theirs = Node { unschedulable: true, ..Node::default() };
        theirs.meta.labels.insert(NO_BALANCERS, "");
        theirs.meta.annotations.insert(NO_SCALE_DOWN, "true");
        theirs.taints.push(Taint::new("theirs", "", Effect::NoSchedule));
        for node in [Node::default(), theirs] {
            let retired = retired(&node);
            assert!(retired.unschedulable && retired.meta.labels.contains_key(NO_BALANCERS));
            assert_eq!(cleared(&retired), node);
        }
    }

    #[test]
    fn a_node_that_is_being_interrupted_stays_cordoned() {
        let mut node = retired(&Node::default());
        node.meta.annotations.insert(crate::cordon::NODE_EVENT_MARK, "spot");
        assert!(cleared(&node).unschedulable);
    }

    #[test]
    fn a_mark_of_format_one_is_read_and_a_newer_one_is_refused() {
        let text = r#"{"format":1,"rollout":"r","group":"g","steered":true,"pinned":true,
            "retiring":{"since":"2026-12-01T08:00:00Z","surplus":false,"cordoned":true,
            "excluded":true,"targets":[{"target_group":"arn","port":443}]}}"#;
        let mut node = Node::default();
        node.meta.annotations.insert(ROLLOUT_MARK, text);
        assert!(RolloutMark::read(&node).unwrap().unwrap().retiring.is_some());
        node.meta.annotations.insert(ROLLOUT_MARK, text.replace(":1,", ":2,"));
        assert_eq!(RolloutMark::read(&node), Err(Unreadable));
    }
}
