//! The timeline and the capacity chart, on one time axis.
//!
//! Positions are percentages, so the charts stretch with the page and their text does not.

use super::{
    Page, Sample,
    course::{Lane, State, Stretch},
    moment,
};
use maud::{Markup, html};
use noderoll_core::{printable, span};
use std::fmt::Write;

/// With more lanes than this, each is a hairline and the named ones are folded away.
const MOST_NAMED_LANES: usize = 48;
const MOST_TICKS: f64 = 8.0;
const TICK_SECONDS: [u64; 17] =
    [1, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400];
/// The percentage of the axis that one letter of a phase's name needs.
const LETTER: f64 = 1.0;
const STATES: [(State, &str, &str); 5] = [
    (State::Old, "old", "Old, in service"),
    (State::Draining, "draining", "Cordoned, draining"),
    (State::Drained, "drained", "Empty"),
    (State::Booting, "booting", "Booting"),
    (State::New, "new", "New, in service"),
];

#[derive(Clone, Copy)]
struct Axis(f64);

impl Axis {
    fn share(self, seconds: f64) -> f64 {
        (seconds / self.0 * 100.0).clamp(0.0, 100.0)
    }

    fn at(self, seconds: f64) -> String {
        format!("{:.2}%", self.share(seconds))
    }

    /// Wide enough to be seen.
    fn width<T>(self, stretch: &Stretch<T>) -> String {
        format!("{:.2}%", (self.share(stretch.to) - self.share(stretch.from)).max(0.1))
    }

    fn ticks(self) -> impl Iterator<Item = u64> {
        let fits = TICK_SECONDS.into_iter().find(|step| self.0 / *step as f64 <= MOST_TICKS);
        let step = fits.unwrap_or(86_400 * (self.0 / 86_400.0 / MOST_TICKS).ceil() as u64);
        (0..=self.0 as u64 / step).map(move |index| index * step)
    }
}

pub fn timeline(page: &Page) -> Markup {
    let (course, axis) = (page.course, Axis(page.course.seconds));
    let crowded = course.old.len() + course.new.len() > MOST_NAMED_LANES;
    let mut groups: Vec<&str> = Vec::new();
    for lane in course.old.iter().chain(&course.new) {
        groups.extend((!groups.contains(&&*lane.group)).then_some(&*lane.group));
    }
    let sets = groups.iter().flat_map(|group| {
        [("Old", &course.old), ("New", &course.new)].map(|(age, lanes)| {
            let name = printable(group.split_once('/').map_or(group, |(_, name)| name));
            (
                format!("{age} nodes of {name}"),
                lanes.iter().filter(|it| it.group == *group).collect(),
            )
        })
    });
    let sets: Vec<(String, Vec<&Lane>)> = sets.collect();
    let sets = || sets.iter().filter(|(_, lanes)| !lanes.is_empty());
    let named = html! {
        @for (title, lanes) in sets() {
            div.row.set { b { (title) } }
            @for one in lanes.iter() { (lane(one, axis)) }
        }
    };
    html! {
        ul.legend {
            @for (_, class, name) in STATES { li { i class=(class) {} (name) } }
            @if page.stall.is_some() { li { i.stalled {} "Stalled" } }
        }
        (frame(page, html! {
            (phases(page, axis))
            @if page.steps.len() > 1 { (steps(page, axis)) }
            @if crowded {
                @for (title, lanes) in sets() { (hairlines(title, lanes, axis)) }
            } @else {
                (named)
            }
            (capacity(page, axis))
        }))
        @if crowded {
            details { summary { "Every node by name" } (frame(page, named.clone())) }
        }
    }
}

/// The time axis above `rows`, with its grid and any stall behind them.
fn frame(page: &Page, rows: Markup) -> Markup {
    let axis = Axis(page.course.seconds);
    html! {
        div.scroll { div.chart {
            svg.grid aria-hidden="true" {
                @if let Some(stall) = page.stall {
                    rect.stalled x=(axis.at(stall.at_seconds)) width=(axis.at(stall.seconds))
                        height="100%" {}
                }
                @for tick in axis.ticks() {
                    @let x = axis.at(tick as f64);
                    line x1=(x) x2=(x) y2="100%" {}
                }
            }
            div.row.axis {
                span {}
                svg {
                    @for tick in axis.ticks() {
                        text x=(axis.at(tick as f64)) y="12" { (tick_name(tick)) }
                    }
                }
            }
            (rows)
        } }
    }
}

fn tick_name(seconds: u64) -> String {
    span(seconds).trim_end_matches(" 0m").to_owned()
}

fn phases(page: &Page, axis: Axis) -> Markup {
    html! {
        div.row.phases {
            b { "Phase" }
            svg {
                @for phase in page.course.phases.iter().filter(|phase| phase.to > phase.from) {
                    @let name = phase.what.to_string().replace('-', " ");
                    rect x=(axis.at(phase.from)) width=(axis.width(phase)) height="100%" rx="4" {
                        title { (name) (times(phase)) }
                    }
                    @if axis.share(phase.to - phase.from) > LETTER * name.len() as f64 {
                        text x=(axis.at(phase.from.midpoint(phase.to))) y="50%" { (name) }
                    }
                }
            }
        }
    }
}

/// One that never began has a row and no bar.
fn steps(page: &Page, axis: Axis) -> Markup {
    html! {
        div.row.set { b { "Steps" } }
        @for (at, step) in page.steps.iter().enumerate() {
            @let about = printable(&format!("{} {}", step.group, step.change()));
            @let version = step.task.as_ref().and(step.to.as_deref()).unwrap_or_default();
            div.row.lane.step {
                span title=(about) { (printable(format!("{} {version}", step.group).trim_end())) }
                svg {
                    @for ran in page.course.steps.iter().filter(|it| it.what == at) {
                        rect.new x=(axis.at(ran.from)) width=(axis.width(ran)) height="100%" {
                            title { (about) (times(ran)) }
                        }
                    }
                }
            }
        }
    }
}

fn times<T>(stretch: &Stretch<T>) -> String {
    format!(": {} to {}", moment(stretch.from), moment(stretch.to))
}

fn lane(lane: &Lane, axis: Axis) -> Markup {
    let about = printable(&format!("{}, {} in {}", lane.name(), lane.instance, lane.group));
    html! {
        div.row.lane {
            span title=(about) { (printable(lane.name())) }
            svg {
                @for stretch in &lane.stretches {
                    @for (_, class, name) in STATES.iter().filter(|it| it.0 == stretch.what) {
                        rect class=(class) x=(axis.at(stretch.from)) width=(axis.width(stretch))
                            height="100%" { title { (name) (times(stretch)) } }
                    }
                }
            }
        }
    }
}

fn hairlines(title: &str, lanes: &[&Lane], axis: Axis) -> Markup {
    let outline = |state: State| {
        let mut path = String::new();
        for (row, lane) in lanes.iter().enumerate() {
            for stretch in lane.stretches.iter().filter(|stretch| stretch.what == state) {
                let (from, to) = (axis.share(stretch.from), axis.share(stretch.to));
                let _ = write!(path, "M{from:.2} {row}H{to:.2}v1H{from:.2}z");
            }
        }
        path
    };
    html! {
        div.row.hairlines {
            b { (title) small { (lanes.len()) ", one line each" } }
            svg viewBox={ "0 0 100 " (lanes.len()) } preserveAspectRatio="none"
                height=((lanes.len() * 6).clamp(16, 190)) role="img" aria-label=(title) {
                @for (state, class, name) in STATES {
                    path class=(class) d=(outline(state)) { title { (name) } }
                }
            }
        }
    }
}

fn capacity(page: &Page, axis: Axis) -> Markup {
    let samples = &page.capacity[..page.capacity.partition_point(|sample| sample.at <= axis.0)];
    let Some(first) = samples.first() else { return html! {} };
    let most = samples.iter().map(|sample| sample.ready).max().unwrap_or_default();
    let least = samples.iter().map(|sample| sample.schedulable).min().unwrap_or_default();
    let margin = (f64::from(most.abs_diff(least)) * 0.15).max(0.3);
    let (bottom, top) = (f64::from(least) - margin, f64::from(most) + margin);
    let height = |count: u32| (top - f64::from(count)) / (top - bottom) * 100.0;
    let steps = |count: fn(&Sample) -> u32| {
        let mut path = format!("M0 {:.2}", height(count(first)));
        for sample in samples {
            let _ = write!(path, "H{:.2}V{:.2}", axis.share(sample.at), height(count(sample)));
        }
        path + "H100"
    };
    let apart = |count: &u32| (height(*count) - height(first.ready)).abs() > 12.0;
    let levels = [most, least].into_iter().filter(apart).chain([first.ready]);
    html! {
        div.row.capacity {
            div {
                b { "Capacity" small { "nodes " (page.capacity_scope) } }
                ul.legend { li { i.ready {} "Ready" } li { i.open {} "Not cordoned" } }
            }
            svg role="img" aria-label={ "Between " (least) " and " (most) " nodes" } {
                @for level in levels {
                    @let y = format!("{:.2}%", height(level));
                    line x2="100%" y1=(y) y2=(y) {}
                    text x="-8" y=(y) { (level) }
                }
                svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                    path.area d={ (steps(|sample| sample.ready)) "V100H0z" } {}
                    path.ready d=(steps(|sample| sample.ready)) {}
                    path.open d=(steps(|sample| sample.schedulable)) {}
                }
            }
        }
    }
}
