//! The order of an upgrade: one minor at a time, with nodes replaced as seldom as the skew allows.

use super::{
    AddonOffer, Compute, Goal, NodePool, Renewal, addons::AddonPath, skew::is_within_skew,
};
use crate::{Code, Finding, Minor, counted, inventory::ComputeKind};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Leg {
    Hop {
        from: Minor,
        to: Minor,
    },
    Addon {
        name: String,
        from: String,
        to: String,
    },
    /// `from` is absent if it has no node. It equals `to` where a group may have other work, such as
    /// a new template version, or a pool may have a hold to release.
    Nodes {
        compute: usize,
        from: Option<Minor>,
        to: Minor,
        is_last: bool,
    },
}

#[derive(Debug, Default)]
pub struct Path {
    pub legs: Vec<Leg>,
    pub findings: Vec<Finding>,
}

impl Path {
    pub fn new(from: Minor, goal: Goal, compute: &[Compute], addons: &[AddonOffer]) -> Self {
        let (mut path, mut at) = (Self::default(), from);
        let mut addons =
            Vec::from_iter(addons.iter().map(|it| AddonPath::new(it, goal, &mut path)));
        let mut oldest = Vec::from_iter(compute.iter().map(|it| it.oldest));
        let mut is_refused = vec![false; compute.len()];
        for next in goal.hops(from) {
            // New nodes may need a newer add-on, and an older add-on may need older nodes.
            if next > at {
                addons.iter_mut().for_each(|addon| addon.before_hop(at, next, &mut path));
            }
            for (index, it) in compute.iter().enumerate() {
                if !is_refused[index] {
                    is_refused[index] = !path.make_way((index, it), &mut oldest[index], (at, next));
                }
            }
            if next < at {
                addons.iter_mut().for_each(|addon| addon.before_hop(at, next, &mut path));
            }
            path.legs.push(Leg::Hop { from: at, to: next });
            addons.iter_mut().for_each(|addon| addon.after_hop(next, &mut path));
            at = next;
        }
        addons.iter_mut().for_each(|addon| addon.finish(&mut path));
        for (index, it) in compute.iter().enumerate().filter(|(index, _)| !is_refused[*index]) {
            path.finish((index, it), oldest[index], goal);
        }
        path
    }

    /// Replaces nodes that could not stay through the hop. False if they cannot be replaced.
    ///
    /// Waiting until then is best: the later nodes are replaced, the longer they last.
    fn make_way(
        &mut self,
        (compute, it): (usize, &Compute),
        oldest: &mut Option<Minor>,
        (at, next): (Minor, Minor),
    ) -> bool {
        let lowers = next < at;
        let (from, to) = if lowers { (it.newest, next) } else { (*oldest, at) };
        let is_in_the_way =
            |version| if lowers { version > next } else { !is_within_skew(version, next) };
        let Some(version) = from.filter(|version| is_in_the_way(*version)) else { return true };
        let fix = match (&it.renewal, lowers) {
            // EKS lowers these itself, as the first part of the rollback.
            _ if lowers && it.kind == ComputeKind::AutoMode => return true,
            (Renewal::AnyVersion, _) | (Renewal::Follows, false) | (Renewal::Image, true) => {
                self.legs.push(Leg::Nodes { compute, from, to, is_last: lowers });
                *oldest = Some(to);
                return true;
            }
            (Renewal::Follows, true) if it.kind == ComputeKind::Fargate => {
                "Scale their workloads to zero until the control plane is back.".to_owned()
            }
            (_, true) if it.kind == ComputeKind::Karpenter => format!(
                "Select an AMI of {next} by its id, and let them drift. If the pool has the \
                 annotation {}, remove that and its last budget.",
                NodePool::HOLD_ANNOTATION
            ),
            (Renewal::Image, false) => {
                format!("Go to {at} first, with a template version for {at}.")
            }
            (_, true) if it.group().is_some() => {
                format!("Name the group with a template version whose image has {next}.")
            }
            (_, true) => format!("Take them to {next} first."),
            (Renewal::Never(fix), false) => format!("Go no further than {at} for now. {fix}"),
        };
        self.findings.push(out_of_skew(it, version, next, &fix));
        false
    }

    fn finish(&mut self, (compute, it): (usize, &Compute), from: Option<Minor>, goal: Goal) {
        let to = goal.version;
        let is_lowered = |leg: &Leg| match *leg {
            Leg::Nodes { compute: other, is_last, .. } => is_last && other == compute,
            _ => false,
        };
        match &it.renewal {
            Renewal::Never(fix) => {
                let illegal = [it.oldest, it.newest]
                    .into_iter()
                    .flatten()
                    .find(|it| !is_within_skew(*it, to));
                let refusal = illegal.map(|version| out_of_skew(it, version, to, fix));
                self.findings.extend(refusal.or_else(|| left_behind(it, to, fix)));
                // An earlier upgrade may have held it, while it still followed the control plane.
                let stays = Leg::Nodes { compute, from, to: from.unwrap_or(to), is_last: true };
                self.legs.extend((it.kind == ComputeKind::Karpenter).then_some(stays));
            }
            _ if self.legs.iter().any(is_lowered) => {}
            // Going back raises nothing that it does not have to.
            Renewal::AnyVersion if goal.is_downgrade => {
                let to = it.newest.map_or(to, |own| own.min(to));
                self.legs.push(Leg::Nodes { compute, from, to, is_last: true });
            }
            Renewal::Follows if goal.is_downgrade && it.kind == ComputeKind::Fargate => {}
            _ => self.legs.push(Leg::Nodes { compute, from, to, is_last: true }),
        }
    }
}

fn out_of_skew(it: &Compute, version: Minor, control_plane: Minor, fix: &str) -> Finding {
    let message = format!(
        "{} runs {version}, which Kubernetes does not allow with a {control_plane} control plane.",
        it.reference()
    );
    Finding::blocker(Code::WouldBreakSkew, message, fix).about([it.reference()]).at(control_plane)
}

fn left_behind(it: &Compute, goal: Minor, fix: &str) -> Option<Finding> {
    let message = match it.oldest {
        Some(version) if version < goal => {
            format!(
                "{} stays on {version}, with {}.",
                it.reference(),
                counted(it.nodes.len(), "node")
            )
        }
        None if it.kind == ComputeKind::SelfManaged => {
            format!("{} stays as it is, and has no node that shows its version.", it.reference())
        }
        _ => return None,
    };
    Some(Finding::warning(Code::NodesLeftBehind, message, fix).about([it.reference()]).at(goal))
}
