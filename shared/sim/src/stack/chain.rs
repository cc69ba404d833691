//! The template's `Custom::RolloutWait` links. Each gets an Update only if its `Rollout` changes.

use super::{Deployment, Stack, cloudformation::text, lock};
use noderoll_core::stack::{LINK_SECONDS, NONE_PENDING, PENDING};
use serde_json::{Value, json};

const LINKS: usize = 14;

/// Each link's `Rollout`, unless that is `none`.
pub(super) type Links = [Option<String>; LINKS];

#[derive(Default)]
pub(super) struct Chain {
    pub rollouts: Links,
    /// In place of the template's.
    seconds: Option<u32>,
}

impl Stack {
    /// Makes each link hand on after this long.
    pub fn shorten_links(&self, seconds: u32) {
        lock(&self.cloudformation).chain.seconds = Some(seconds);
    }

    /// `first` is the answer of the resource that the chain follows.
    pub(super) async fn follow_chain(&self, first: &Value, deployment: &mut Deployment) -> bool {
        let mut rollout = pending(first);
        for link in 0..LINKS {
            let Some(answer) = self.update_link(link, rollout.clone()).await else { break };
            // A signal, or an earlier link, has given the rollout's reason already.
            if rollout.is_some() && (deployment.signal.is_none() || answer["Status"] != "SUCCESS") {
                deployment.reason = text(&answer["Reason"]);
            }
            if answer["Status"] != "SUCCESS" {
                return false;
            }
            rollout = pending(&answer);
        }
        true
    }

    pub(super) async fn restore_chain(&self, old: Links) -> bool {
        for (link, rollout) in old.into_iter().enumerate() {
            if self.update_link(link, rollout).await.is_some_and(|it| it["Status"] != "SUCCESS") {
                return false;
            }
        }
        true
    }

    /// Absent if nothing changed.
    async fn update_link(&self, link: usize, rollout: Option<String>) -> Option<Value> {
        let mut properties = json!({"Rollout": rollout.as_deref().unwrap_or(NONE_PENDING)});
        {
            let chain = &mut lock(&self.cloudformation).chain;
            if std::mem::replace(&mut chain.rollouts[link], rollout.clone()) == rollout {
                return None;
            }
            if link + 1 < LINKS {
                properties["HandOnSeconds"] = json!(chain.seconds.unwrap_or(LINK_SECONDS));
            }
        }
        let resource = ("Custom::RolloutWait", &*format!("RolloutWait{}", link + 1));
        Some(self.ask(resource, "Update", &properties, None).await)
    }
}

fn pending(answer: &Value) -> Option<String> {
    Some(text(&answer["Data"][PENDING])).filter(|id| id != NONE_PENDING)
}
