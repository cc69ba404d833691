//! PUTs to the signed S3 URLs that CloudFormation hands out.

use async_trait::async_trait;
use noderoll_cfn::Courier;
use noderoll_core::Secret;
use noderoll_ports::{Call, CallError, Fault};
use reqwest::{Client, StatusCode, header::CONTENT_TYPE, redirect::Policy};
use std::{error::Error, sync::OnceLock, time::Duration};

const ACTION: &str = "PUT to CloudFormation's signed URL";
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

/// Builds its client on first use, so nothing can fail before the event is read.
#[derive(Default)]
pub struct HttpCourier {
    client: OnceLock<Call<Client>>,
}

#[async_trait]
impl Courier for HttpCourier {
    async fn put(&self, url: &Secret, body: &str) -> Call<()> {
        let client = self.client.get_or_init(|| {
            Client::builder()
                .timeout(ATTEMPT_TIMEOUT)
                .redirect(Policy::none())
                .build()
                .map_err(unsent)
        });
        // The URL is signed for an empty content type.
        let request = client.clone()?.put(url.expose()).header(CONTENT_TYPE, "");
        let response = request.body(body.to_owned()).send().await.map_err(unsent)?;
        let status = response.status();
        let fault = match status {
            _ if status.is_success() => return Ok(()),
            // S3 answers 400 when an upload stalls, and 409 when two overlap.
            StatusCode::BAD_REQUEST
            | StatusCode::REQUEST_TIMEOUT
            | StatusCode::CONFLICT
            | StatusCode::TOO_MANY_REQUESTS => Fault::Unavailable,
            _ if status.is_server_error() => Fault::Unavailable,
            _ => Fault::Rejected,
        };
        // The response body is left out: S3 quotes the signature in it.
        Err(CallError::new(ACTION, fault, format!("HTTP {status}")))
    }
}

fn unsent(error: reqwest::Error) -> CallError {
    let fault = if error.is_builder() { Fault::Rejected } else { Fault::Unavailable };
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |&e| e.source()).last();
    CallError::new(ACTION, fault, root.map(ToString::to_string).unwrap_or_default())
}
