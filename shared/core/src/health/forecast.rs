//! Whether the pods of all outdated nodes will have a place, judged by the first new node.

use super::{Health, Role, Room, Unplaceable, cache::Template};
use crate::{
    Cause, Code, Waivers,
    kube::{Resources, Text},
    waiver,
};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// Each unplaceable pod has cost a look at every node.
const MOST_UNPLACEABLE: usize = 200;

#[derive(Debug, Clone, Default)]
pub struct Forecast {
    /// A pod that can run on no new node, nor on any other that stays or might be started.
    pub stranded: Option<Unplaceable>,
    /// The nodes with such a pod that an autoscaler might yet find a place for.
    pub in_doubt: BTreeSet<Text>,
    /// With every new node that is to come, there is still too little room for the pods.
    pub lacks_room: bool,
    /// The new nodes are smaller, and all of them together cannot hold the pods.
    pub is_too_small: bool,
    /// The outdated nodes have pods and a new one would take none. This is one of them.
    pub unused: Option<Unplaceable>,
}

impl Forecast {
    /// The failure that it is for the step `subject` if nothing would ever run on a new node.
    pub fn unproven(&self, subject: &str, waivers: &Waivers) -> Option<Cause> {
        let is_waived = waivers.covers(Code::CanaryUnproven, subject);
        let Unplaceable { workload, objection, .. } =
            self.unused.as_ref().filter(|_| !is_waived)?;
        let message = format!(
            "No pod of the old nodes can run on a new one, so nothing would prove it: for \
             {workload}, it {}. If that is intended, waive {}.",
            objection.as_ref()?,
            waiver(Code::CanaryUnproven, subject)
        );
        Some(Cause::new(Code::CanaryUnproven, message).about([workload]))
    }
}

impl<'a> Health<'a> {
    /// `to_come` is how many more new nodes there will be.
    pub fn forecast(self, to_come: u32, is_autoscaled: bool) -> Forecast {
        let outdated = || self.nodes_that(|role| matches!(role, Role::Outdated | Role::Draining));
        let (mut room, mut forecast) = (Room::new(self), Forecast::default());
        outdated().for_each(|node| room.simulation.remove_node(&node.meta.name));
        let has_provisioner = self.has_provisioner();

        let mut suits_new_nodes = HashMap::<*const Template, bool>::default();
        let (mut demand, mut turned_away) = (Resources::default(), None);
        let pods = outdated().flat_map(|node| {
            self.replaced_on(&node.meta.name).map(move |pod| (&node.meta.name, pod))
        });
        for (node, pod) in pods.filter(|(_, pod)| !pod.failing) {
            let template = &*pod.template;
            let suits = || self.objection_of_new_nodes(template).is_none();
            if *suits_new_nodes.entry(template).or_insert_with(suits) {
                demand = demand + template.shape.footprint();
                continue;
            }
            if forecast.in_doubt.len() >= MOST_UNPLACEABLE {
                break;
            } else if room.place(pod).is_some() {
                turned_away.get_or_insert((template, node));
            } else if !room.can_do_without(pod) {
                let filter = room.simulation.filter(&template.shape);
                let mut hosts = room.hosts.iter();
                let has_kin =
                    hosts.any(|it| filter.lasting_objection(it, it.allocatable).is_none());
                if !(has_provisioner || (is_autoscaled && has_kin)) {
                    let stranded = Some(self.unplaceable(template, node));
                    return Forecast { stranded, ..Forecast::default() };
                }
                forecast.in_doubt.insert(node.clone());
            }
        }

        let new_room = self.new_nodes().iter().fold(Resources::default(), |it, n| it.most(n.room));
        let free = room.hosts.iter().map(|host| room.simulation.room_on(host, 0));
        let supply = free.sum::<Resources>() + new_room.times(to_come.into());
        forecast.lacks_room = !demand.fits_in(supply);
        forecast.is_too_small = !is_autoscaled
            && forecast.lacks_room
            && outdated().any(|node| !self.room_when_empty(node).fits_in(new_room));
        let is_unused = demand.pods == 0 && !self.new_nodes_run_pods();
        let turned_away = turned_away.filter(|_| is_unused);
        forecast.unused = turned_away.map(|(pod, node)| self.unplaceable(pod, node));
        forecast
    }
}
