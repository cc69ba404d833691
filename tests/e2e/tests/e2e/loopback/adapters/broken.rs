//! The calls that are signed by hand, against servers and settings that misbehave.

use anyhow::Result;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::{
    Credentials, credential_fn::provide_credentials_fn, provider::SharedCredentialsProvider,
};
use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use noderoll_aws::{CALL_TIMEOUT, SdkConfig, cloud::cloud};
use noderoll_core::fleet::Instance;
use noderoll_harness::process::{sdk_config, serve};
use noderoll_ports::{Call, Fault};
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, SystemTime},
};
use tokio::time::Instant;

const NO_INSTANCES: &str =
    "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";

async fn answering(status: u16, body: &'static str) -> Result<SdkConfig> {
    let reply = (StatusCode::from_u16(status)?, body);
    Ok(sdk_config(&serve(Router::new().route("/", post(async move || reply))).await?))
}

async fn describe(config: &SdkConfig) -> Call<Vec<Instance>> {
    cloud(config).compute.instances(&["i-1".to_owned()]).await
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_is_no_answer_rather_than_an_empty_one() -> Result<()> {
    assert_eq!(describe(&answering(200, NO_INSTANCES).await?).await?, []);
    for (status, body) in [
        (200, ""),
        (200, "<html><body>Sign in to the proxy</body></html>"),
        (200, "<DescribeInstancesResponse><reservationSet><item>"),
        (502, "Bad gateway"),
    ] {
        let error = describe(&answering(status, body).await?).await.expect_err(body);
        assert_eq!((&*error.action, error.fault), ("ec2:DescribeInstances", Fault::Unavailable));
    }
    Ok(())
}

#[tokio::test]
async fn an_error_that_quotes_the_signed_request_is_cut_short() -> Result<()> {
    let body = "<Response><Errors><Error><Code>SignatureDoesNotMatch</Code><Message>No match.\n\
                x-amz-security-token:5ec2e7</Message></Error></Errors></Response>";
    let error = describe(&answering(403, body).await?).await.unwrap_err();
    assert_eq!((error.fault, &*error.message), (Fault::Denied, "SignatureDoesNotMatch: No match."));
    Ok(())
}

#[tokio::test]
async fn credentials_that_can_no_longer_be_had_are_told_from_an_outage() -> Result<()> {
    let ended = || async { Err(CredentialsError::provider_error("the SSO session has expired")) };
    let provider = SharedCredentialsProvider::new(provide_credentials_fn(ended));
    let config =
        sdk_config("http://127.0.0.1:9").into_builder().credentials_provider(provider).build();
    let through_the_sdk =
        noderoll_aws::cloud::cloud(&config).scaling.active_refresh("workers").await;
    for error in [through_the_sdk.unwrap_err(), describe(&config).await.unwrap_err()] {
        assert_eq!(error.fault, Fault::Credentials, "{error}");
        assert!(error.message.starts_with("the SSO session has expired. Renew"), "{error}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_costs_no_more_than_the_time_limit() -> Result<()> {
    let silent = Router::new().route("/", post(std::future::pending::<()>));
    let config = sdk_config(&serve(silent).await?);
    let started = Instant::now();
    assert_eq!(describe(&config).await.unwrap_err().fault, Fault::Unavailable);
    assert_eq!(started.elapsed().as_secs(), CALL_TIMEOUT.as_secs());
    Ok(())
}

#[tokio::test]
async fn a_missing_region_is_named() -> Result<()> {
    let config = answering(200, NO_INSTANCES).await?.into_builder().region(None).build();
    let error = describe(&config).await.unwrap_err();
    assert!(error.fault == Fault::Rejected && error.message.contains("AWS_REGION"), "{error}");
    Ok(())
}

#[tokio::test]
async fn credentials_are_fetched_again_only_near_their_end() -> Result<()> {
    let wants_token = async |headers: HeaderMap| match headers.get("x-amz-security-token") {
        Some(token) if token == "session" => (StatusCode::OK, NO_INSTANCES),
        _ => (StatusCode::FORBIDDEN, ""),
    };
    let url = serve(Router::new().route("/", post(wants_token))).await?;
    for (lifetime_seconds, expected_fetches) in [(3600, 1), (30, 3)] {
        let fetches = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&fetches);
        let provider = SharedCredentialsProvider::new(provide_credentials_fn(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            let end = SystemTime::now() + Duration::from_secs(lifetime_seconds);
            let token = Some("session".to_owned());
            std::future::ready(Ok(Credentials::new(
                "testing",
                "testing",
                token,
                Some(end),
                "tests",
            )))
        }));
        let compute =
            cloud(&sdk_config(&url).into_builder().credentials_provider(provider).build()).compute;
        for _ in 0..3 {
            compute.instances(&["i-1".to_owned()]).await?;
        }
        assert_eq!(fetches.load(Ordering::Relaxed), expected_fetches);
    }
    Ok(())
}
