//! The real handlers on the model, in virtual time. `scripts/quick` runs them.

mod defaults;
mod drain;
mod faults;
mod foreground;
mod formats;
mod group_move;
mod halfway;
mod nodeevents;
mod registry;
mod roll;
mod rollout;
mod upgrade;
