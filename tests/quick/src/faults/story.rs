//! A run in words: its writes and failed calls, what the world did, and what the stack heard.

use super::{Run, checks::describe};
use jiff::Timestamp;
use std::fmt::Write;

impl Run {
    /// One line for each event, with its seconds from the start of the deployment.
    pub fn story(&self, with_reads: bool) -> String {
        let second = |at: Timestamp| at.duration_since(self.began).as_secs_f64();
        let mut lines = self.notes.clone();
        for call in &self.calls {
            if !(call.is_write || with_reads || call.refusal.is_some()) {
                continue;
            }
            let fate = match (call.served, call.refusal) {
                (None, _) => " (never arrived)".to_owned(),
                (_, Some(fault)) => format!(" ({fault:?})"),
                (Some(at), _) if second(at) > second(call.at) + 1.0 => {
                    lines.push((at, format!("arrives: {}", describe(call))));
                    " (delayed)".to_owned()
                }
                _ => String::new(),
            };
            lines.push((call.at, format!("{}{fate}", describe(call))));
        }
        lines.extend(self.timeline.iter().map(|entry| (entry.at, format!("  {:?}", entry.what))));
        for put in &self.received {
            let (url, body) = (put.url.split('?').next().unwrap_or_default(), &put.body);
            lines.push((put.at, format!("PUT {url} {} {}", body["Status"], body["Reason"])));
        }
        for found in &self.violations {
            let line = format!("VIOLATION {:?}: {}: {}", found.check, found.kind, found.detail);
            lines.push((found.at, line));
        }
        lines.retain(|(at, _)| *at >= self.began);
        lines.sort_by_key(|(at, _)| *at);
        lines.dedup_by(|later, earlier| later.1 == earlier.1);
        lines.into_iter().fold(String::new(), |mut story, (at, line)| {
            writeln!(story, "{:9.3} {line}", second(at)).ok();
            story
        })
    }
}
