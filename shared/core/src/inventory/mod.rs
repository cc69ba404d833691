//! What a cluster runs, what of that is behind, and until when EKS supports it.

mod addons;
mod compute;
mod providers;
mod support;

pub use addons::AddonReport;
pub use compute::{ComputeReport, FoundCompute, TemplateVersions, compute};
pub use providers::{ComputeKind, Providers};
pub use support::{Support, SupportDates, SupportPhase};
