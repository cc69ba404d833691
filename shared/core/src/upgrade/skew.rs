//! Kubernetes' version skew policy.

use crate::Minor;

/// How many minors a kubelet or a kube-proxy of that version may trail the control plane by.
pub(crate) fn most_skew(version: Minor) -> u32 {
    if version < Minor(25) { 2 } else { 3 }
}

/// A kubelet and a kube-proxy that both pass this are also close enough to each other.
pub(super) fn is_within_skew(version: Minor, control_plane: Minor) -> bool {
    control_plane.0.checked_sub(version.0).is_some_and(|behind| behind <= most_skew(version))
}
