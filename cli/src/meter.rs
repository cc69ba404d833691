//! Shows a rollout's progress on standard error: a bar on a terminal, plain lines elsewhere.

use crate::output::tell;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use noderoll_core::{printable, rollout::Record, span};

pub struct Meter {
    bar: ProgressBar,
    last_line: String,
}

impl Meter {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("  {bar:24.green} {wide_msg}");
        let bar =
            ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar, last_line: String::new() }
    }

    pub fn is_live(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub fn show(&mut self, record: &Record, now: Timestamp) {
        let (replaced, total) = record.nodes();
        let blocker = record.progress.blocker.as_ref().map(|blocker| format!(": {blocker}"));
        let line = format!(
            "{replaced}/{total} nodes, {}{}",
            record.progress.phase,
            blocker.unwrap_or_default()
        );
        let elapsed = span(now.duration_since(record.created).as_secs().unsigned_abs());
        let left = format!(", {:>3} min left", record.seconds_left(now).div_ceil(60));
        if self.is_live() {
            self.bar.set_length(total.into());
            self.bar.set_position(replaced.into());
            self.bar.set_message(printable(&format!("{elapsed:>7}{left}  {line}")));
        } else if line != self.last_line {
            tell(&format!("  {elapsed:>7}{left}  {line}"));
        }
        self.last_line = line;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
