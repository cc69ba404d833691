//! EC2, Auto Scaling, load balancing and EKS.

mod addons;
mod autoscaler;
mod balancers;
mod eks;
mod hops;
mod incidents;
mod inspect;
mod inventory;
mod leaving;
mod machines;
mod node_template;
mod port;
mod protection;
mod scaling;
mod scene;
mod update;
mod versions;
mod what_if;

pub use inventory::Inventory;
pub use scene::{Group, Managed};
pub use what_if::WhatIf;
