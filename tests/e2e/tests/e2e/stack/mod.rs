//! The template, deployed with `sam deploy` on ministack. `site` puts a real cluster under it.

mod commands;
mod group_move;
mod guards;
mod managed;
mod never_worse;
mod nodeevents;
mod registry;
mod released;
mod self_managed;
mod site;
mod upgrade;

use noderoll_sim::world::{Managed, World};

/// Three managed nodes on version 1 of a template that has 14.
fn add_workers(world: &World) {
    world.add_template("workers", &[""; 14]);
    world.add_managed(Managed::new("workers", 3).template("workers", 1));
}
