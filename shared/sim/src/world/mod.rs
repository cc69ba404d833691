//! A model of one cluster and the AWS services around it.
//!
//! It runs on tokio's clock: in virtual time on a paused runtime, or else in real time. It
//! shares no decision with the engine, so it can disagree with it.
//!
//! ```text
//! let world = World::new(Settings::default());
//! world.add_template("workers", &["ami-old", "ami-new"]);
//! world.add_group(Group::new("workers", 3).template("workers", 1));
//! world.add_app(App::deployment("web", 6).max_unavailable(1));
//! world.inject(Trouble::throttle("autoscaling:*").times(2));
//! let (cloud, cluster) = (world.cloud(), world.cluster());
//! ```

mod aws;
mod gate;
mod handle;
mod ignored;
mod kube;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod timeline;
mod trouble;

pub use aws::{Group, Inventory, Managed, WhatIf};
pub use gate::Trap;
pub use handle::World;
pub(crate) use handle::lock;
pub use kube::{Account, App, Availability};
pub use settings::{Settings, Timings};
pub use state::{
    Breach, CallRecord, Capacity, Cause, Ending, Entry, Flaw, Machine, Script, Side, TemplateSpec,
    Termination, UpdateRecord, UpgradeFault, VersionUpdate, WorldEvent,
};
pub use trouble::Trouble;
