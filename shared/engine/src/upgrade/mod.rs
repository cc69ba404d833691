//! Plans an upgrade of a whole cluster, and runs the steps that only such an upgrade has.

mod confirm;
mod drive;
mod observe;
mod prepare;
mod survey;

pub(crate) use confirm::{confirm, control_plane_changed};
pub(crate) use drive::drive;
pub(crate) use prepare::prepare;
pub use survey::{addons, self_managed_groups};
