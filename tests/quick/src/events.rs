//! Message bodies in the shapes that AWS documents.

use jiff::{SignedDuration, Timestamp};
use noderoll_core::fleet::LifecycleAction;
use serde_json::{Value, json};

const ACCOUNT: &str = "111122223333";

fn envelope(source: &str, kind: &str, at: Timestamp, detail: Value) -> String {
    let event = json!({
        "version": "0",
        "id": "7bf73129-1428-4cd3-a780-95db273d1602",
        "detail-type": kind,
        "source": source,
        "account": ACCOUNT,
        "time": at.strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
        "region": "us-east-1",
        "resources": [],
        "detail": detail,
    });
    event.to_string()
}

pub fn spot(instance: &str, at: Timestamp) -> String {
    let detail = json!({"instance-id": instance, "instance-action": "terminate"});
    envelope("aws.ec2", "EC2 Spot Instance Interruption Warning", at, detail)
}

pub fn rebalance(instance: &str, at: Timestamp) -> String {
    envelope(
        "aws.ec2",
        "EC2 Instance Rebalance Recommendation",
        at,
        json!({"instance-id": instance}),
    )
}

pub fn state_change(instance: &str, state: &str, at: Timestamp) -> String {
    let detail = json!({"instance-id": instance, "state": state});
    envelope("aws.ec2", "EC2 Instance State-change Notification", at, detail)
}

/// For a retirement that is months away.
pub fn scheduled(instances: &[&str], at: Timestamp) -> String {
    health(instances, at, at + SignedDuration::from_hours(100 * 24), "upcoming")
}

pub fn health(instances: &[&str], at: Timestamp, starts: Timestamp, status: &str) -> String {
    let entities: Vec<_> = instances.iter().map(|id| json!({"entityValue": id})).collect();
    let detail = json!({
        "eventArn": "arn:aws:health:us-east-1::event/EC2/AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED/1",
        "service": "EC2",
        "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
        "eventTypeCategory": "scheduledChange",
        "startTime": starts.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
        "statusCode": status,
        "affectedEntities": entities,
    });
    envelope("aws.health", "AWS Health Event", at, detail)
}

pub fn reused(instance: &str, at: Timestamp) -> String {
    let detail =
        json!({"EC2InstanceId": instance, "Origin": "WarmPool", "Destination": "AutoScalingGroup"});
    envelope("aws.autoscaling", "EC2 Instance Launch Successful", at, detail)
}

fn action(action: &LifecycleAction) -> Value {
    json!({
        "LifecycleActionToken": "87654321-4321-4321-4321-210987654321",
        "AutoScalingGroupName": action.group,
        "LifecycleHookName": action.hook,
        "EC2InstanceId": action.instance,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    })
}

/// Through EventBridge.
pub fn hook(waiting: &LifecycleAction, at: Timestamp) -> String {
    envelope("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", at, action(waiting))
}

/// From a hook whose target is the queue itself.
pub fn direct_hook(waiting: &LifecycleAction, at: Timestamp) -> String {
    let mut message = action(waiting);
    message["Service"] = json!("AWS Auto Scaling");
    message["AccountId"] = json!(ACCOUNT);
    message["Time"] = json!(format!("{at:.3}"));
    message.to_string()
}

pub fn test_notification() -> String {
    json!({"Service": "AWS Auto Scaling", "Event": "autoscaling:TEST_NOTIFICATION"}).to_string()
}
