//! Reads a queue message: an EventBridge event, or a lifecycle hook's own notification.

use crate::clip;
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// More than AWS puts in one Health event, whose size it limits to 256 KB.
const MOST_INSTANCES: usize = 5_000;
const QUOTED_BYTES: usize = 80;
const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub instance: String,
    /// When AWS sent it.
    pub at: Timestamp,
    pub cause: Cause,
}

/// In order of urgency.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    Spot,
    /// Stopping or shutting down, or already there.
    Stopping,
    Hook {
        group: String,
        hook: String,
    },
    Rebalance,
    Scheduled {
        code: String,
        starts: Option<Timestamp>,
    },
    Started,
    /// It has left a warm pool for its group, perhaps without ever having stopped.
    Reused,
    /// Its scheduled change is over, or was called off.
    Resolved,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

/// Empty for a message that is well formed and asks nothing of us, such as a test notification.
pub fn read_message(body: &str) -> Result<Vec<Notice>, Unreadable> {
    let json = |text: &str| {
        serde_json::from_str::<Value>(text)
            .map_err(|error| Unreadable(format!("the message is not JSON: {error}")))
    };
    let mut message = json(body)?;
    // SNS wraps what it forwards, unless raw delivery is on.
    if let (Some("Notification"), Some(inner)) =
        (message["Type"].as_str(), message["Message"].as_str())
    {
        message = json(inner)?;
    }
    if message["Event"] == "autoscaling:TEST_NOTIFICATION" {
        Ok(Vec::new())
    } else if message["LifecycleTransition"].is_string() {
        lifecycle(&message, time(&message, "Time")?)
    } else if message["detail-type"].is_string() {
        event(&message)
    } else {
        Err(Unreadable("the message is no EventBridge event and no lifecycle notification".into()))
    }
}

fn event(event: &Value) -> Result<Vec<Notice>, Unreadable> {
    let detail = &event["detail"];
    let cause = match (text(event, "source")?, text(event, "detail-type")?) {
        ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action") => {
            return lifecycle(detail, time(event, "time")?);
        }
        ("aws.autoscaling", "EC2 Instance Launch Successful") if detail["Origin"] == "WarmPool" => {
            let (instance, at) = (instance(detail, "EC2InstanceId")?, time(event, "time")?);
            return Ok(vec![Notice { instance, at, cause: Cause::Reused }]);
        }
        ("aws.health", "AWS Health Event") => return health(detail, time(event, "time")?),
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => Cause::Spot,
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => Cause::Rebalance,
        ("aws.ec2", "EC2 Instance State-change Notification") => match text(detail, "state")? {
            "stopping" | "stopped" | "shutting-down" | "terminated" => Cause::Stopping,
            "running" => Cause::Started,
            _ => return Ok(Vec::new()),
        },
        _ => return Ok(Vec::new()),
    };
    Ok(vec![Notice { instance: instance(detail, "instance-id")?, at: time(event, "time")?, cause }])
}

fn lifecycle(action: &Value, at: Timestamp) -> Result<Vec<Notice>, Unreadable> {
    if text(action, "LifecycleTransition")? != TERMINATING {
        return Ok(Vec::new());
    }
    let cause = Cause::Hook {
        group: text(action, "AutoScalingGroupName")?.to_owned(),
        hook: text(action, "LifecycleHookName")?.to_owned(),
    };
    Ok(vec![Notice { instance: instance(action, "EC2InstanceId")?, at, cause }])
}

fn health(detail: &Value, at: Timestamp) -> Result<Vec<Notice>, Unreadable> {
    let is_scheduled =
        text(detail, "service")? == "EC2" && detail["eventTypeCategory"] == "scheduledChange";
    if !is_scheduled {
        return Ok(Vec::new());
    }
    let entities = detail["affectedEntities"].as_array().into_iter().flatten();
    let is_over =
        |entity: &Value| detail["statusCode"] == "closed" || entity["status"] == "RESOLVED";
    let instances: BTreeMap<&str, bool> = entities
        .filter_map(|entity| Some((entity["entityValue"].as_str()?, is_over(entity))))
        .filter(|(id, _)| is_instance_id(id))
        .collect();
    if instances.len() > MOST_INSTANCES {
        return Err(Unreadable(format!("the event names more than {MOST_INSTANCES} instances")));
    }
    // Health writes its times as in mail headers.
    let starts = detail["startTime"]
        .as_str()
        .and_then(|text| DateTimeParser::new().parse_timestamp(text).ok());
    let scheduled =
        Cause::Scheduled { code: clip(text(detail, "eventTypeCode")?, QUOTED_BYTES), starts };
    let notice = |(id, is_over): (&str, bool)| {
        let cause = if is_over { Cause::Resolved } else { scheduled.clone() };
        Notice { instance: id.to_owned(), at, cause }
    };
    Ok(instances.into_iter().map(notice).collect())
}

fn text<'a>(object: &'a Value, field: &str) -> Result<&'a str, Unreadable> {
    let text = object[field].as_str().filter(|text| !text.is_empty());
    text.ok_or_else(|| Unreadable(format!("the message has no {field}")))
}

fn time(object: &Value, field: &str) -> Result<Timestamp, Unreadable> {
    let text = text(object, field)?;
    text.parse().map_err(|_| wrong(field, text, "time"))
}

/// Checked here, because one malformed id would fail the EC2 call for a whole batch.
fn instance(object: &Value, field: &str) -> Result<String, Unreadable> {
    let id = text(object, field)?;
    if is_instance_id(id) { Ok(id.to_owned()) } else { Err(wrong(field, id, "instance id")) }
}

fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(|digits| {
        matches!(digits.len(), 8 | 17) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

fn wrong(field: &str, text: &str, wanted: &str) -> Unreadable {
    Unreadable(format!("its {field}, {:?}, is no {wanted}", clip(text, QUOTED_BYTES)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const ID: &str = "i-0123456789abcdef0";
    const TIME: &str = "2026-12-01T09:00:00Z";

    fn event(source: &str, kind: &str, detail: Value) -> Value {
        json!({"source": source, "detail-type": kind, "time": TIME, "detail": detail})
    }

    fn action(transition: &str) -> Value {
        json!({
            "LifecycleTransition": transition, "AutoScalingGroupName": "g", "Time": TIME,
            "LifecycleHookName": "h", "EC2InstanceId": ID,
        })
    }

    fn health(status: &str) -> Value {
        let entities = json!([
            {"entityValue": ID}, {"entityValue": ID}, {"entityValue": "vol-0123456789abcdef0"},
            {"entityValue": "i-0fffffff", "status": "RESOLVED"},
        ]);
        let detail = json!({
            "service": "EC2", "eventTypeCategory": "scheduledChange", "eventTypeCode": "RETIRE",
            "startTime": "Sat, 05 Jun 2027 15:10:09 GMT", "statusCode": status, "affectedEntities": entities,
        });
        event("aws.health", "AWS Health Event", detail)
    }

    fn causes(message: &Value) -> Vec<Cause> {
        read_message(&message.to_string()).unwrap().into_iter().map(|n| n.cause).collect()
    }

    #[test]
    fn a_lifecycle_action_reads_alike_by_every_route() {
        let direct = action(TERMINATING);
        let bridged =
            event("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", direct.clone());
        let forwarded = json!({"Type": "Notification", "Message": direct.to_string()});
        let cause = Cause::Hook { group: "g".into(), hook: "h".into() };
        let expected = Notice { instance: ID.into(), at: TIME.parse().unwrap(), cause };
        for message in [direct, bridged, forwarded] {
            assert_eq!(read_message(&message.to_string()), Ok(vec![expected.clone()]));
        }
    }

    #[test]
    fn messages_that_ask_nothing_are_not_errors() {
        let pending = json!({"instance-id": ID, "state": "pending"});
        for message in [
            json!({"Event": "autoscaling:TEST_NOTIFICATION"}),
            action("autoscaling:EC2_INSTANCE_LAUNCHING"),
            event("aws.ec2", "EC2 Instance State-change Notification", pending),
            event("aws.s3", "Object Created", json!({})),
            event("aws.autoscaling", "EC2 Instance Launch Successful", json!({"Origin": "EC2"})),
        ] {
            assert_eq!(causes(&message), [], "{message}");
        }
    }

    #[test]
    fn a_scheduled_change_names_each_instance_once_and_says_which_are_resolved() {
        let scheduled =
            Cause::Scheduled { code: "RETIRE".into(), starts: "2027-06-05T15:10:09Z".parse().ok() };
        assert_eq!(causes(&health("upcoming")), [scheduled, Cause::Resolved]);
        assert_eq!(causes(&health("closed")), [Cause::Resolved, Cause::Resolved]);
    }

    #[test]
    fn a_wrong_value_anywhere_is_refused() {
        let spot = "EC2 Spot Instance Interruption Warning";
        let spot = event("aws.ec2", spot, json!({"instance-id": ID}));
        for pointer in ["", "/source", "/time", "/detail", "/detail/instance-id"] {
            for wrong in [json!(null), json!(7), json!([]), json!({}), json!("")] {
                let mut message = spot.clone();
                *message.pointer_mut(pointer).unwrap() = wrong;
                assert!(read_message(&message.to_string()).is_err(), "{message}");
            }
        }
        let odd = spot.to_string().replace(ID, "i-*");
        assert_eq!(
            read_message(&odd).unwrap_err().0,
            "its instance-id, \"i-*\", is no instance id"
        );
        assert!(read_message(&"[".repeat(100_000)).is_err());
    }
}
