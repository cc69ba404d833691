//! Whether a queue suits the function.

use crate::{Code, Finding};

/// The function's time limit in the template. Lambda refuses a queue that hides messages for less.
pub const FUNCTION_SECONDS: u32 = 30;
/// A Spot warning that failed once must come back with time to spare.
const LONGEST_USEFUL_VISIBILITY: u32 = 60;
const TRIES_WANTED: u32 = 5;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Queue {
    pub name: String,
    pub visibility_seconds: u32,
    pub retention_seconds: u32,
    pub delay_seconds: u32,
    pub fifo: bool,
    /// The KMS key that encrypts it, unless SQS does that itself.
    pub key: Option<String>,
    pub has_dead_letter_queue: bool,
}

pub fn check(queue: &Queue) -> Vec<Finding> {
    let Queue { name, visibility_seconds: visibility, retention_seconds: retention, .. } = queue;
    let set_visibility = format!("Set its VisibilityTimeout to {FUNCTION_SECONDS}.");
    let mut findings = Vec::new();
    if *visibility < FUNCTION_SECONDS {
        let message = format!(
            "Queue {name} hides a message for {visibility} s, and the function may take \
             {FUNCTION_SECONDS} s."
        );
        findings.push(Finding::blocker(Code::QueueVisibility, message, set_visibility));
    } else if *visibility > LONGEST_USEFUL_VISIBILITY {
        let message = format!(
            "Queue {name} returns a failed message after {visibility} s, which is late for a Spot \
             warning."
        );
        findings.push(Finding::warning(Code::QueueVisibility, message, set_visibility));
    }
    let between_tries = (*visibility).max(FUNCTION_SECONDS);
    let wanted = between_tries.saturating_mul(TRIES_WANTED);
    if *retention < wanted {
        let (finding, cost): (fn(_, String, String) -> _, _) = match *retention <= between_tries {
            true => (Finding::blocker, "is lost before it is tried again"),
            false => (Finding::warning, "gets few more tries"),
        };
        let message =
            format!("Queue {name} keeps a message for {retention} s, so one that fails {cost}.");
        let fix = format!("Set its MessageRetentionPeriod to at least {wanted}.");
        findings.push(finding(Code::QueueRetention, message, fix));
    }
    if queue.delay_seconds > 0 {
        let message =
            format!("Queue {name} holds back each Spot warning for {} s.", queue.delay_seconds);
        findings.push(Finding::warning(Code::QueueDelay, message, "Set its DelaySeconds to 0."));
    }
    if queue.key.as_deref().is_some_and(|key| key.ends_with("alias/aws/sqs")) {
        let message =
            format!("Queue {name} uses the AWS managed key, with which EventBridge cannot send.");
        let fix = "Use SQS's own encryption, or a key whose policy allows events.amazonaws.com.";
        findings.push(Finding::warning(Code::QueueEncryption, message, fix));
    }
    if queue.fifo {
        let message = format!("Queue {name} is FIFO, so one bad message would hold back the rest.");
        findings.push(Finding::blocker(Code::QueueFifo, message, "Use a standard queue."));
    }
    if !queue.has_dead_letter_queue {
        let message = format!("Queue {name} drops a message that keeps failing.");
        let fix = "Give it a RedrivePolicy to keep such messages.";
        findings.push(Finding::note(Code::QueueDeadLetters, message, fix));
    }
    findings.sort();
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Severity,
        Severity::{Blocker, Warning},
    };

    #[test]
    fn a_key_that_eventbridge_cannot_use_is_named() {
        let is_named = |key: &str| {
            let findings = check(&Queue { key: Some(key.to_owned()), ..Queue::default() });
            findings.iter().any(|finding| finding.code == Code::QueueEncryption)
        };
        assert!(is_named("alias/aws/sqs") && !is_named("alias/node-events"));
    }

    #[test]
    fn only_a_queue_that_cannot_work_is_refused() {
        type Expected = &'static [(Severity, Code)];
        let cases: [(u32, u32, Expected); 5] = [
            (30, 300, &[]),
            (20, 300, &[(Blocker, Code::QueueVisibility)]),
            (30, 60, &[(Warning, Code::QueueRetention)]),
            (120, 3600, &[(Warning, Code::QueueVisibility)]),
            (300, 300, &[(Blocker, Code::QueueRetention), (Warning, Code::QueueVisibility)]),
        ];
        for (visibility_seconds, retention_seconds, expected) in cases {
            let usual = Queue { has_dead_letter_queue: true, ..Queue::default() };
            let findings = check(&Queue { visibility_seconds, retention_seconds, ..usual });
            let found: Vec<_> = findings.iter().map(|f| (f.severity, f.code)).collect();
            assert_eq!(found, expected, "{visibility_seconds} {retention_seconds}");
        }
    }
}
