//! How large the destination has to be, and whether the pods can run on it at all.

use super::{
    action::Output,
    hold::{resize, safe_size},
    memory::Memory,
    sides::Sides,
    state::{MoveStage, Run},
};
use crate::{
    Cause, Code, after, counted,
    fleet::{InstanceType, Sizes},
    health::{Forecast, Reach, Remedy},
    kube::INSTANCE_TYPE_LABEL,
    roll::{
        choose::{Choice, is_in_doubt},
        group::{Group, InstanceStatus},
        room::{DOUBT_SECONDS, FORECAST_SECONDS, SET_UP_SECONDS},
        zones::Spread,
    },
    waiver,
};

/// Works out the size once that of a node is known, from the destination's own or from any node of
/// its `instance_type`. Until then it goes by the type's name, or starts with a node for each zone.
pub(super) fn plan_size(
    sides: &Sides,
    run: &mut Run,
    memory: &Memory,
    instance_type: Option<&str>,
) {
    let (group, zones) = (sides.destination(), zones(sides.destination()));
    let (Some(health), Ok(cache), None) = (sides.health(memory), group.cluster, run.growth.planned)
    else {
        return;
    };
    let layout = &cache.pods.layout;
    let serving = group.instances.iter().filter(|it| it.serves());
    let own =
        serving.filter_map(|it| Some((layout.room_when_empty(&it.node?.node), it.units()))).min();
    let of_its_type = || {
        let mut nodes = layout.nodes().filter(|node| node.ready && instance_type.is_some());
        let node = nodes.find(|node| node.meta.labels.get(INSTANCE_TYPE_LABEL) == instance_type)?;
        Some((layout.room_when_empty(node), 1))
    };
    let planned = own
        .or_else(of_its_type)
        .map(|(room, units)| health.demand().wanted(room, zones).saturating_mul(units));
    // A node offers less than its hardware, so this is never too many.
    let hardware = instance_type.and_then(InstanceType::named).and_then(|it| it.hardware());
    let at_least = || hardware.map_or(run.total.min(zones), |it| health.demand().wanted(it, zones));
    let size = planned.unwrap_or_else(at_least).min(run.destination().original.max);
    run.growth.size = run.growth.size.max(size);
    run.growth.planned = planned.map(|_| run.growth.size);
}

fn zones(group: &Group) -> u32 {
    group.seen.group.zones.len().max(1) as u32
}

/// The minimum is what we need, so no autoscaler can take that away, and whatever lies above it is
/// someone else's. True once a reading has shown it.
pub(super) fn grow(sides: &Sides, run: &mut Run, out: &mut Output) -> bool {
    let bounds = run.destination();
    let (Sizes { min, max, desired }, size) = (bounds.held, run.growth.size);
    let more = size.saturating_sub(bounds.raised.max(bounds.original.desired));
    let min = min.max(size).min(max);
    let more = if min > bounds.held.min { more } else { 0 };
    let desired = safe_size(sides.destination(), desired + more).clamp(min, max);
    resize(sides, sides.last(), run, Sizes { min, max, desired }, out)
}

/// The capacity that is on its way.
pub(super) fn coming(sides: &Sides, run: &Run) -> u32 {
    let group = sides.destination();
    let Sizes { max, desired, .. } = run.destination().held;
    let unasked = run
        .growth
        .size
        .min(max)
        .saturating_sub(run.destination().raised.max(run.destination().held.min));
    group.units(InstanceStatus::is_awaited) + desired.saturating_sub(group.capacity()) + unasked
}

/// What the destination's nodes say about all the pods that are still to move, if it is bad.
pub(super) fn look_ahead(sides: &Sides, run: &Run, memory: &mut Memory) -> Option<Cause> {
    let (group, earlier) = (sides.destination(), memory.nodes.forecast.take());
    let health = sides.health(memory).filter(|_| group.has_new_node())?;
    let current = earlier.filter(|(at, forecast)| {
        let is_clear = forecast.in_doubt.is_empty() && verdict(forecast, sides, run).is_none();
        (run.stage != MoveStage::Canary || *at >= memory.nodes.last_arrival)
            && group.now() < after(*at, if is_clear { FORECAST_SECONDS } else { DOUBT_SECONDS })
    });
    let forecast = current.unwrap_or_else(|| {
        let to_come = run.destination().held.max.saturating_sub(group.available());
        let mut forecast = health.forecast(to_come, health.has_autoscaler());
        forecast.lacks_room &= !health.has_provisioner();
        (group.now(), forecast)
    });
    verdict(&memory.nodes.forecast.insert(forecast).1, sides, run)
}

fn verdict(forecast: &Forecast, sides: &Sides, run: &Run) -> Option<Cause> {
    let (subject, destination) = (sides.subject(), &sides.route.destination);
    let waivers = &sides.destination().spec.drain.waivers;
    if let Some(pod) = &forecast.stranded {
        Some(pod.cause(&subject, destination))
    } else if forecast.lacks_room && !waivers.covers(Code::NoRoom, &subject) {
        let message = format!(
            "{destination} may have {}, and they cannot hold the pods. Raise its maximum size, \
             or if other groups will grow, waive {}.",
            counted(run.destination().held.max as usize, "node"),
            waiver(Code::NoRoom, &subject)
        );
        Some(Cause::new(Code::NoRoom, message).about([destination]))
    } else {
        forecast.unproven(&subject, waivers)
    }
}

/// When no drain can start or end for want of room: adds nodes, or lets an autoscaler try. Gives
/// the failure that this is if neither helps. `in_flight` drains may still change the picture.
pub(super) fn make_room(
    sides: &Sides,
    run: &mut Run,
    memory: &Memory,
    (choice, in_flight): (&mut Choice, usize),
    out: &mut Output,
) -> Option<Cause> {
    let (group, monitor, now) = (sides.destination(), &memory.nodes.workloads, sides.now());
    let is_stuck = !monitor.remedies.is_empty() || (in_flight == 0 && !choice.refused.is_empty());
    if !(is_stuck && choice.chosen.is_empty() && coming(sides, run) == 0) {
        return None;
    }
    let set_up = after(memory.nodes.last_arrival, SET_UP_SECONDS);
    if now < set_up {
        out.nodes.by(set_up, now);
        return None;
    }
    // No node is removed before the end, so a pod that counts on that needs a new one too.
    let waiting = monitor.remedies.values().map(|remedy| match remedy {
        Remedy::NewNode(reach) => reach,
        Remedy::Removal => &Reach::EveryZone,
    });
    let reaches = waiting.chain(choice.refused.iter().filter_map(|(_, pod)| pod.reach.as_ref()));
    let spread = Spread::of(group, |_| true);
    let launches = reaches.map(|reach| match reach {
        Reach::EveryZone => 1,
        Reach::Zones(zones) => spread.launches_to_reach(zones),
    });
    let (bounds, growth) = (run.destination(), &run.growth);
    let units = group.instances.iter().map(InstanceStatus::units).max().unwrap_or(1);
    // Enough for every old node to have a successor, even if all are needed in one zone.
    let most =
        growth.planned.unwrap_or(growth.size).saturating_add(run.total * zones(group) * units);
    let more = launches.min().map(|launches| launches * units);
    if let Some(more) = more.filter(|more| bounds.held.desired + more <= bounds.held.max.min(most))
    {
        (run.growth.size, run.last_progress) = (run.growth.size + more, now);
        out.nodes.at_once();
        return None;
    }
    // The old node stays, so trying costs only that pod's wait.
    let is_autoscaled = group.spec.drain.waivers.covers(Code::NoRoom, &sides.subject())
        || sides.health(memory).is_some_and(|it| it.has_provisioner());
    let mut refused = choice.refused.iter();
    let hopeful = refused.find(|(it, pod)| match pod.objection {
        None => is_autoscaled,
        Some(_) => is_in_doubt(&memory.nodes, it),
    });
    if let Some((it, _)) = hopeful {
        choice.chosen.extend((in_flight == 0 && monitor.shortfalls.is_empty()).then_some(*it));
        return None;
    }
    let cause = choice.refused.first()?.1.cause(&sides.subject(), &sides.route.destination);
    let is_full = more.is_some_and(|more| bounds.held.desired + more > bounds.held.max);
    let limit = format!(
        "{} would have to pass its maximum size of {}.",
        sides.route.destination, bounds.held.max
    );
    Some(cause.between(if is_full { &limit } else { "" }, ""))
}
