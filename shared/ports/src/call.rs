//! How a call to AWS or Kubernetes fails, and whether trying again helps.

use noderoll_core::{code::Code, outcome::Cause};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub type Call<T> = Result<T, CallError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Turned away for now. It had no effect.
    Throttled,
    /// A timeout, a broken connection or a server error. A write may still have happened.
    Unavailable,
    Denied,
    NotFound,
    /// The object changed or is busy. Read it again.
    Conflict,
    /// The service will never accept this request.
    Rejected,
    /// A stored item is damaged, or is in a newer format.
    Unreadable,
    /// A snapshot has no file that answers this call.
    NotInSnapshot,
}

/// `message` never holds a signed URL or a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{action} {}: {message}", self.verb())]
pub struct CallError {
    /// The IAM action (`eks:DescribeUpdate`) or the Kubernetes verb and resource (`list pods`).
    pub action: String,
    pub fault: Fault,
    pub message: String,
}

impl CallError {
    pub fn new(action: impl Into<String>, fault: Fault, message: impl Into<String>) -> Self {
        Self { action: action.into(), fault, message: message.into() }
    }

    pub fn is_temporary(&self) -> bool {
        matches!(self.fault, Fault::Throttled | Fault::Unavailable)
    }

    pub fn cause(&self) -> Cause {
        let code = match self.fault {
            Fault::Unreadable => Code::RecordUnreadable,
            _ if self.is_temporary() => Code::CallFailed,
            _ => Code::CallRefused,
        };
        Cause::new(code, format!("{}.", self.to_string().trim_end_matches('.')))
    }

    fn verb(&self) -> &'static str {
        match self.fault {
            Fault::Throttled => "was throttled",
            Fault::Unavailable => "did not answer",
            Fault::Denied => "was denied; grant it to noderoll's role",
            Fault::NotInSnapshot => "is not in the snapshot",
            Fault::NotFound | Fault::Conflict | Fault::Rejected | Fault::Unreadable => "failed",
        }
    }
}

pub trait OrAbsent<T> {
    /// Turns "not found" into `None`.
    fn or_absent(self) -> Call<Option<T>>;

    /// Turns "not in the snapshot" into `None`.
    fn or_uncaptured(self) -> Call<Option<T>>;
}

impl<T> OrAbsent<T> for Call<T> {
    fn or_absent(self) -> Call<Option<T>> {
        none_on(Fault::NotFound, self)
    }

    fn or_uncaptured(self) -> Call<Option<T>> {
        none_on(Fault::NotInSnapshot, self)
    }
}

fn none_on<T>(fault: Fault, answer: Call<T>) -> Call<Option<T>> {
    match answer {
        Err(error) if error.fault == fault => Ok(None),
        other => other.map(Some),
    }
}

/// Repeats a call that is safe to repeat while it fails temporarily, for up to `patience`.
pub async fn retry_for<T, F: Future<Output = Call<T>>>(
    patience: Duration,
    mut call: impl FnMut() -> F,
) -> Call<T> {
    let started = Instant::now();
    let mut pause = FIRST_PAUSE;
    // A process that was frozen wakes with no patience left, and one throttle must not end it.
    let is_early =
        |error: &CallError, pause| error.fault == Fault::Throttled && pause < FIRST_PAUSE * 8;
    loop {
        match call().await {
            Err(error)
                if error.is_temporary()
                    && (started.elapsed() + pause < patience || is_early(&error, pause)) =>
            {
                tracing::warn!(%error, "trying again");
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            result => return result,
        }
    }
}
