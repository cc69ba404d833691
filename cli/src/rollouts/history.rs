//! `noderoll history`.

use super::{select::WhichRollout, summary::Summary};
use crate::{
    output::{Exit, Globals},
    report::write_history,
    terminal::tell,
};
use noderoll_core::rollout::{Control, HistoryEvent};
use serde_json::json;
use std::path::Path;

pub async fn run(which: &WhichRollout, report: Option<&Path>, globals: &Globals) -> Exit {
    let site = which.site.connect(globals).await?;
    let store = site.store();
    let summarise = |record| Summary::of(record, &Control::default(), store.clock.now());
    if which.rollout.is_none() && report.is_none() {
        let (records, unreadable) = store.rollouts().await?;
        let unreadable: Vec<String> =
            unreadable.iter().map(|it| it.error.cause().to_string()).collect();
        let summaries: Vec<Summary> = records.iter().map(summarise).collect();
        let lines = summaries.iter().flat_map(Summary::overview).chain(unreadable.iter().cloned());
        globals.print(&json!({ "rollouts": summaries, "unreadable": unreadable }), lines);
        return Ok(unreadable.is_empty());
    }
    let record = which.select_one(store).await?;
    let history = store.history(&record.id).await?;
    if let Some(path) = report {
        write_history(path, &record, &history, store.clock.now())?;
        tell(&format!("Wrote {}.", path.display()));
    }
    let summary = summarise(&record);
    let lines = summary.lines().into_iter().chain(history.iter().map(line));
    globals.print(&json!({ "rollouts": [summary], "happenings": history }), lines);
    Ok(true)
}

fn line(entry: &HistoryEvent) -> String {
    match entry {
        HistoryEvent::Node { event, .. } => {
            let node = event.node.as_deref().unwrap_or_default();
            format!("{:.0}  {} {} {node}", event.at, event.step, event.instance)
        }
        HistoryEvent::Progress { at, group, progress, .. } => {
            let blocker = progress.blocker.as_deref().unwrap_or_default();
            format!(
                "{at:.0}  {group} {} {}/{} {blocker}",
                progress.phase, progress.replaced, progress.total
            )
        }
    }
}
