//! How a call to AWS or Kubernetes fails, and whether trying again helps.

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use noderoll_core::{Cause, Code, clip, step::CallFailure};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Jitter adds up to as much again.
const FIRST_PAUSE: Duration = Duration::from_millis(150);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const FAILURE_BYTES: usize = 400;

pub type Call<T> = Result<T, CallError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Turned away for now. It had no effect.
    Throttled,
    /// A timeout, a broken connection or a server error. A write may still have happened.
    Unavailable,
    /// The AWS credentials are missing or have expired. It had no effect, and they may be renewed.
    Credentials,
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
        matches!(self.fault, Fault::Throttled | Fault::Unavailable | Fault::Credentials)
    }

    /// Temporary, or a race that the next attempt may win.
    pub fn may_pass(&self) -> bool {
        self.is_temporary() || self.fault == Fault::Conflict
    }

    /// A process that was frozen wakes with no patience left, and one throttle must not end it.
    pub fn is_early_throttle(&self, attempt: usize) -> bool {
        self.fault == Fault::Throttled && attempt < 3
    }

    pub fn failure(&self) -> CallFailure {
        let text = clip(self.to_string().trim_end_matches('.'), FAILURE_BYTES) + ".";
        CallFailure { text, lasting: !self.may_pass() }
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
            Fault::Credentials => "has no valid credentials",
            Fault::Denied => "was denied",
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

/// The pauses of every retry loop. The jitter is drawn from the thread's generator, which the model
/// seeds, so that its runs replay.
pub fn backoff() -> ExponentialBackoff {
    let doubling =
        ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    doubling.without_max_times().with_jitter().with_jitter_seed(fastrand::u64(..)).build()
}

/// Repeats a call that is safe to repeat while it fails temporarily, for up to `patience`.
pub async fn retry_for<T, F: Future<Output = Call<T>>>(
    patience: Duration,
    mut call: impl FnMut() -> F,
) -> Call<T> {
    let (started, mut pauses) = (Instant::now(), backoff().enumerate());
    loop {
        let (result, (attempt, pause)) = (call().await, pauses.next().unwrap_or_default());
        match result {
            Err(error)
                if error.is_temporary()
                    && (started.elapsed() + pause < patience
                        || error.is_early_throttle(attempt)) =>
            {
                tracing::warn!(%error, "trying again");
                sleep(pause).await;
            }
            result => return result,
        }
    }
}
