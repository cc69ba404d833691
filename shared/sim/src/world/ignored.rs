//! Where the model and a real cluster part ways.

/// Show these beside any result that comes from the model.
pub const IGNORED: &[&str] = &[
    "Boot, pod start and pod stop times are settings, not measurements of your cluster.",
    "Autoscalers, scaling policies and operators do nothing. Each workload keeps the number of \
     pods that it has now, and Jobs do not finish.",
    "Pods do not depend on one another. Admission webhooks, quotas and image pulls never fail.",
    "The scheduler has no preemption, and knows no resources but CPU, memory, GPUs and pod slots.",
    "New nodes get the labels, taints and size that their group's nodes share now, even on \
     another instance type. They get no static pods.",
    "A snapshot has no lifecycle hooks, warm instances, alarms, instance refreshes or running \
     updates. Every target group has the same deregistration delay, which is a setting.",
    "Pods use no subnet addresses, and capacity never runs out unless you ask for that.",
    "Kubernetes notices a dead node at once, and its controllers go on working while its API \
     is down.",
    "EKS follows its documented phases. Where those are silent, the model guesses.",
];
