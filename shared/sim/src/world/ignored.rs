//! Where the model and a real cluster part ways.

use super::{World, state::is_movable};
use noderoll_core::kube::{Kind, NODE_POOL_LABEL, WorkloadKind};

impl World {
    /// Those that bear on a rollout of these Auto Scaling groups. Show them beside its result.
    pub fn ignored(&self, rolled: &[&str]) -> Vec<&'static str> {
        self.with(|state| {
            let groups = || rolled.iter().filter_map(|name| state.aws.groups.get(*name));
            let has = |kind| state.kube.store.kinds.get(&kind).is_some_and(|all| !all.is_empty());
            let nodes = || state.kube.store.layout.nodes();
            let pods = || state.kube.controllers.all.iter().map(|it| &it.prototype);
            let moved = || pods().filter(|pod| is_movable(pod));
            let kept = moved().filter(|it| it.is_kept_running());
            let mut owners = kept.filter_map(|it| it.meta.owner.as_deref());
            let is_managed = groups().any(|it| it.node_group.is_some());
            let points = [
                (
                    moved().next().is_some(),
                    "Pods do not depend on one another, and no image pull or quota fails.",
                ),
                (
                    has(Kind::ValidatingWebhooks) || has(Kind::MutatingWebhooks),
                    "Admission webhooks allow everything.",
                ),
                (has(Kind::Hpa), "Each workload keeps the number of pods that it has now."),
                (
                    owners.any(|owner| WorkloadKind::of(owner).is_none()),
                    "An operator brings each of its pods back as it was, and does nothing else.",
                ),
                (
                    moved().any(|pod| pod.will_finish()),
                    "A Job that holds no drain runs on to the end of the rollout.",
                ),
                (moved().any(|pod| pod.spec.priority != 0), "The scheduler preempts no pod."),
                (
                    groups().any(|it| it.view.is_autoscaled())
                        || nodes().any(|it| it.meta.labels.contains_key(NODE_POOL_LABEL)),
                    "An autoscaler only adds nodes, and only like those that the cluster has.",
                ),
                (
                    !rolled.is_empty(),
                    "New nodes have the labels, taints and size of their group's present ones. \
                     Their capacity and addresses do not run out.",
                ),
                (
                    groups().any(|it| it.node_group.is_none()),
                    "The group has no lifecycle hook, scaling policy or instance refresh.",
                ),
                (groups().any(|it| it.view.has_warm_pool), "The warm pool is empty."),
                (
                    groups().any(|it| !it.view.target_groups.is_empty()),
                    "Every target group has the delay of --deregistration-delay.",
                ),
                (
                    !state.kube.control_plane.servers.is_empty(),
                    "New nodes get no static pods, and the controllers go on working while the \
                     API is down.",
                ),
                (
                    state.aws.eks.versions.image_version.is_some(),
                    "A new Kubernetes or add-on version breaks nothing, and a new image has the \
                     new kubelet. Each hop takes ten minutes.",
                ),
                (is_managed, "EKS follows its documented phases, at the pace that users report."),
            ];
            points.into_iter().filter(|(bears, _)| *bears).map(|(_, point)| point).collect()
        })
    }
}
