//! What a rehearsal supposes about its groups.

use crate::world::{
    World,
    state::{Flaw, Machine, NO_CAPACITY, Novelty, State},
};
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhatIf {
    /// Whatever the groups do not run yet is bad. Going back to what they run now works.
    BadImage(Flaw),
    /// Every launch fails.
    NoCapacity,
    /// One running instance gets a Spot warning after this long.
    SpotLoss(Duration),
}

impl World {
    /// For an Auto Scaling group's launches from now on.
    pub fn set_boot_time(&self, group: &str, boot: Duration) {
        self.with(|state| state.group_mut(group).boot = Some(boot));
    }

    /// `groups` are Auto Scaling groups or managed node groups. Unknown names are passed over.
    pub fn what_if(&self, what_if: WhatIf, groups: &[&str]) {
        self.with(|state| {
            let names = groups.iter().map(|name| state.scaling_name(name));
            let names: Vec<_> = names.filter(|name| state.aws.groups.contains_key(name)).collect();
            match what_if {
                WhatIf::BadImage(flaw) => names.iter().for_each(|name| state.spoil(name, flaw)),
                WhatIf::NoCapacity => names.iter().for_each(|name| {
                    state.group_mut(name).launch_failure = Some(NO_CAPACITY.to_owned());
                }),
                WhatIf::SpotLoss(delay) => {
                    state.after(delay, move |state| state.reclaim_one(&names))
                }
            }
        });
    }
}

impl State {
    fn serving_in<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Machine> + use<'a> {
        self.aws.groups[name].active().map(|member| &self.aws.machines[&member.id])
    }

    fn spoil(&mut self, name: &str, flaw: Flaw) {
        let mut proven = Vec::new();
        for machine in self.serving_in(name) {
            let launch =
                (machine.template.clone(), machine.configuration.clone(), machine.image.clone());
            if !proven.contains(&launch) {
                proven.push(launch);
            }
        }
        self.group_mut(name).novelty = Some(Novelty { flaw, proven });
    }

    fn reclaim_one(&mut self, names: &[String]) {
        let running =
            names.iter().flat_map(|name| self.serving_in(name)).filter(|m| m.is_running());
        let ids: Vec<_> = running.map(|machine| machine.id.clone()).collect();
        if let Some(id) = self.rng.choice(&ids) {
            self.interrupt(id);
        }
    }
}
