//! Delivery to the signed S3 URLs that CloudFormation hands out.

use async_trait::async_trait;
use noderoll_core::Secret;
use noderoll_ports::{Call, retry_for};
use std::time::Duration;

#[async_trait]
pub trait Courier: Send + Sync {
    /// One attempt. Succeeds only if the server accepted the body.
    async fn put(&self, url: &Secret, body: &str) -> Call<()>;
}

pub async fn deliver(
    courier: &dyn Courier,
    url: &Secret,
    body: &str,
    patience: Duration,
) -> Call<()> {
    retry_for(patience, || courier.put(url, body)).await
}
