//! The template, deployed with `sam deploy` on ministack. The harness is `noderoll_bed::stack`.

mod commands;
mod managed;
mod nodeevents;
mod registry;
mod self_managed;

use noderoll_sim::world::{Managed, World};

/// Three managed nodes on version 1 of a template that has 14.
fn add_workers(world: &World) {
    world.add_template("workers", &[""; 14]);
    world.add_managed(Managed::new("workers", 3).template("workers", 1));
}
