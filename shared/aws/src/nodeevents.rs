//! Reads the settings of the queue that node events arrive on.

use crate::{During, SdkConfig};
use aws_sdk_sqs::{Client, types::QueueAttributeName as Attribute};
use noderoll_core::{clip, nodeevents::queue::Queue};
use noderoll_ports::{Call, CallError, Fault};

pub async fn queue(config: &SdkConfig, arn: &str) -> Call<Queue> {
    let ["arn", _, "sqs", _, account, name] = arn.split(':').collect::<Vec<_>>()[..] else {
        let message =
            format!("{:?} is no queue's ARN: give arn:aws:sqs:REGION:ACCOUNT:NAME", clip(arn, 120));
        return Err(CallError::new("sqs:GetQueueUrl", Fault::Rejected, message));
    };
    let sqs = Client::new(config);
    let found = sqs.get_queue_url().queue_name(name).queue_owner_aws_account_id(account);
    let url = found.send().await.during("sqs:GetQueueUrl")?.queue_url;
    let described = sqs.get_queue_attributes().set_queue_url(url).attribute_names(Attribute::All);
    let attributes = described.send().await.during("sqs:GetQueueAttributes")?.attributes;
    let attributes = attributes.unwrap_or_default();
    let seconds = |name| attributes.get(&name).and_then(|text| text.parse().ok()).unwrap_or(0);
    Ok(Queue {
        name: name.to_owned(),
        visibility_seconds: seconds(Attribute::VisibilityTimeout),
        retention_seconds: seconds(Attribute::MessageRetentionPeriod),
        delay_seconds: seconds(Attribute::DelaySeconds),
        fifo: name.ends_with(".fifo"),
        key: attributes.get(&Attribute::KmsMasterKeyId).cloned(),
        has_dead_letter_queue: attributes.contains_key(&Attribute::RedrivePolicy),
    })
}
