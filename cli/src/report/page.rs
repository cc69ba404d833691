//! The page's sections. maud escapes markup, and `printable` what would reorder a line.

use super::{Page, Tone, Workload, charts, course::Wait, moment};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use noderoll_core::{Finding, Severity, counted, printable, some_of};

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                      base-uri 'none'; form-action 'none'";
/// Of each long list. The rest is folded away.
const UNFOLDED: usize = 8;
const OBJECTS_SHOWN: usize = 12;

pub fn render(page: &Page) -> Markup {
    let waits = page.course.longest_waits();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                // Without an icon of its own, a browser asks the server for one.
                link rel="icon" href="data:,";
                title { (page.kind) ": " (printable(page.subject)) }
                style { (PreEscaped(STYLE)) }
            }
            body { main {
                (verdict(page))
                @if page.course.seconds > 0.0 {
                    section { h2 { "Timeline" } (charts::timeline(page)) }
                }
                (findings(page.findings))
                @if page.course.seconds > 0.0 && !page.workloads.is_empty() {
                    (workloads(page.workloads))
                }
                @if !waits.is_empty() { (longest_waits(&waits)) }
                (small_print(page))
            } }
        }
    }
}

fn verdict(page: &Page) -> Markup {
    let (tone, sign) = match page.tone {
        Tone::Good => ("good", "M7 12.5l3.5 3.5 6.5-7.5"),
        Tone::Wary => ("wary", "M12 6.5v7M12 17.2v.1"),
        Tone::Bad => ("bad", "M8 8l8 8M16 8l-8 8"),
        Tone::Open => ("running", "M12 7v5.5l3.5 2"),
    };
    html! {
        header class=(tone) {
            p.eyebrow {
                b { "noderoll " (page.kind.to_lowercase()) }
                span { (printable(page.subject)) }
                @for tag in &page.tags { span.tag { (tag) } }
            }
            h1 {
                svg viewBox="0 0 24 24" aria-hidden="true" {
                    circle cx="12" cy="12" r="12" {}
                    path d=(sign) {}
                }
                (page.headline)
            }
            p.reason { (printable(&page.reason)) }
            @if let Some(stall) = page.stall {
                p.stall {
                    b { "Stalled at " (moment(stall.at_seconds)) " for " (moment(stall.seconds)) ". " }
                    (printable(&stall.reason))
                }
            }
        }
        @if !page.figures.is_empty() {
            dl.figures {
                @for figure in &page.figures {
                    div { dt { (figure.name) } dd { b { (figure.value) } (figure.remark) } }
                }
            }
        }
    }
}

/// Shows the first few of `items`, and the rest on a click.
fn folded<T>(items: &[T], noun: &str, show: impl Fn(&[T]) -> Markup) -> Markup {
    let (first, rest) = items.split_at(items.len().min(UNFOLDED));
    html! {
        (show(first))
        @if !rest.is_empty() {
            details { summary { (counted(rest.len(), noun)) } (show(rest)) }
        }
    }
}

fn findings(all: &[Finding]) -> Markup {
    let finding = |finding: &Finding| {
        let (tone, severity) = match finding.severity {
            Severity::Blocker => ("bad", "Blocker"),
            Severity::Warning => ("wary", "Warning"),
            Severity::Note => ("plain", "Note"),
        };
        let unnamed = finding.objects.iter().filter(|object| !finding.message.contains(*object));
        let objects = some_of(unnamed, OBJECTS_SHOWN);
        html! {
            li class=(tone) {
                span.tag { (severity) }
                div {
                    p { (printable(&finding.message)) " " code { (finding.code) } }
                    p.quiet { (printable(&finding.fix)) }
                    @if !objects.is_empty() { p.objects { (printable(&objects)) } }
                }
            }
        }
    };
    let list = |some: &[Finding]| html! { ul.findings { @for one in some { (finding(one)) } } };
    html! {
        section {
            h2 { "Findings" }
            @if all.is_empty() { p.quiet { "None." } } @else { (folded(all, "more finding", list)) }
        }
    }
}

fn workloads(all: &[Workload]) -> Markup {
    let row = |it: &Workload| {
        let share = f64::from(it.lowest_ready) / f64::from(it.desired.max(1));
        let tone = match it.share_kept() {
            0.0 => "bad",
            ..0.5 => "wary",
            _ => "good",
        };
        html! {
            tr class=(tone) {
                td.name { (printable(&it.workload)) }
                td { svg.meter aria-hidden="true" {
                    rect width="100%" height="100%" rx="4" {}
                    rect width=(format!("{:.0}%", share.min(1.0) * 100.0)) height="100%" rx="4" {}
                } }
                td.count { b { (it.lowest_ready) } " of " (it.desired) }
                td.count { (it.ready_after) }
                td.count { (it.moves) }
            }
        }
    };
    let table = |some: &[Workload]| {
        html! {
            div.scroll { table.workloads {
                thead { tr {
                    th { "Workload" }
                    th {}
                    th.count { "Fewest ready" }
                    th.count { "At the end" }
                    th.count { "Moves" }
                } }
                tbody { @for one in some { (row(one)) } }
            } }
        }
    };
    html! { section { h2 { "Lowest availability" } (folded(all, "more workload", table)) } }
}

fn longest_waits(waits: &[&Wait]) -> Markup {
    html! {
        section {
            h2 { "Longest waits" }
            div.scroll { table.waits {
                thead { tr { th { "At" } th { "For" } th { "Group" } th { "In the way" } } }
                tbody {
                    @for wait in waits {
                        tr {
                            td { (moment(wait.at_seconds)) }
                            td { b { (moment(wait.seconds)) } }
                            td { (printable(&wait.group)) }
                            td { (printable(&wait.reason)) }
                        }
                    }
                }
            } }
        }
    }
}

fn small_print(page: &Page) -> Markup {
    let (heading, limits) = &page.limits;
    html! {
        footer {
            div {
                h2 { "About this " (page.kind.to_lowercase()) }
                dl {
                    @for (name, fact) in &page.facts { dt { (name) } dd { (printable(fact)) } }
                    dt { "Written by" }
                    dd { "noderoll " (env!("CARGO_PKG_VERSION")) }
                }
            }
            div { h2 { (heading) } ul { @for limit in limits { li { (limit) } } } }
        }
    }
}
