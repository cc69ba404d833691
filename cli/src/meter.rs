//! Shows a rollout's progress on standard error: a bar on a terminal, plain lines elsewhere.

use crate::terminal::{BARS, fit, tell, width};
use console::{Term, truncate_str};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{SignedDuration, Timestamp};
use noderoll_core::{Phase, rollout::Record, span};

/// Some CI services end a job that prints nothing for ten minutes.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(5);

/// What the bar and its margins take of a line.
const BAR_COLUMNS: usize = 23;

pub struct Meter {
    bar: ProgressBar,
    /// What the last plain line said of the rollout, and when.
    last: (String, Timestamp),
}

impl Meter {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("  {bar:20.green} {msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: BARS.add(ProgressBar::new(0).with_style(style)), last: Default::default() }
    }

    pub fn is_live(&self) -> bool {
        !self.bar.is_hidden()
    }

    pub fn show(&mut self, record: &Record, now: Timestamp) {
        let ((replaced, total), blocker) = (record.nodes(), waiting(record));
        let state = match record.step().filter(|_| record.standing.is_some()) {
            Some(step) if step.nodes == 0 => format!(
                "{} {}, {}",
                step.group,
                step.to.as_deref().unwrap_or_default(),
                record.progress.phase
            ),
            _ => format!("{replaced}/{total} nodes, {}", record.progress.phase),
        };
        let elapsed = span(now.duration_since(record.created).as_secs().unsigned_abs());
        let left =
            seconds_left(record, now).map(|left| format!(", {} min left", left.div_ceil(60)));
        let times = format!("{elapsed}{}", left.unwrap_or_default());
        if self.is_live() {
            let below = blocker
                .map(|it| format!("\n{}", fit(&format!("  Waiting: {it}"), &Term::stderr())));
            self.bar.set_length(total.into());
            self.bar.set_position(replaced.into());
            let room = width(&Term::stderr()).unwrap_or(usize::MAX).saturating_sub(BAR_COLUMNS);
            let beside = format!("{state}, {times}");
            let beside = truncate_str(&beside, room, "…");
            return self.bar.set_message(format!("{beside}{}", below.unwrap_or_default()));
        }
        let line = state + &blocker.map(|it| format!(": {it}")).unwrap_or_default();
        if line != self.last.0 || now >= self.last.1 + LONGEST_SILENCE {
            tell(&format!("{times:>22}  {line}"));
            self.last = (line, now);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// Absent while the pace so far says nothing about it.
pub fn seconds_left(record: &Record, now: Timestamp) -> Option<u64> {
    let is_held = record.progress.gives_up_at.is_some()
        || matches!(record.progress.phase, Phase::Paused | Phase::Waiting);
    (!is_held).then(|| record.seconds_left(now))
}

/// What is in the way, and when the rollout stops waiting for it.
pub fn waiting(record: &Record) -> Option<String> {
    let (blocker, limit) = (record.progress.blocker.as_ref()?, record.progress.gives_up_at);
    let limit = limit.map(|at| format!(" {}", giving_up(at, record.spec.drain.force)));
    Some(format!("{blocker}{}", limit.unwrap_or_default()))
}

/// With `Force`, the end of a drain's wait is not the end of the drain.
pub fn giving_up(at: Timestamp, is_forced: bool) -> String {
    format!("{} at {at:.0}.", if is_forced { "Stops waiting" } else { "Gives up" })
}
