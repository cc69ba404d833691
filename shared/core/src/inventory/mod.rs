//! What a cluster runs, what of that is behind, and until when EKS supports it.

mod addons;
mod compute;
mod support;

pub use addons::{Addon, AddonReport, AddonVersion};
pub use compute::{ComputeReport, FoundCompute, TemplateVersions, compute};
pub use support::{Support, SupportDates, SupportPhase};
