//! Signs and sends the few calls that do not earn a whole SDK crate. All are safe to repeat.

use super::endpoint::Service;
use crate::{
    CALL_TIMEOUT,
    error::{causes, refusal, unanswered},
};
use aws_config::SdkConfig;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use noderoll_ports::{Call, CallError, Fault, retry_for};
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    error::Error,
    sync::OnceLock,
    time::{Duration, SystemTime},
};
use tokio::{sync::Mutex, time::timeout};

/// Gives three quick attempts, as the SDK makes.
const PATIENCE: Duration = Duration::from_secs(1);
/// Credentials this close to their end are fetched again.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

type Failure = Box<dyn Error + Send + Sync>;
pub type Parameters = Vec<(String, String)>;

pub struct SignedClient {
    config: SdkConfig,
    http: OnceLock<reqwest::Result<reqwest::Client>>,
    credentials: Mutex<Option<Credentials>>,
}

struct Request<'a> {
    service: Service,
    action: String,
    headers: &'a [(&'a str, &'a str)],
    body: String,
    read_refusal: fn(&str) -> Option<Refusal>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Refusal {
    code: String,
    message: String,
}

/// One answer of a listing.
pub trait Page: DeserializeOwned {
    fn next_token(&self) -> Option<&str>;
}

impl SignedClient {
    pub fn new(config: &SdkConfig) -> Self {
        Self { config: config.clone(), http: OnceLock::new(), credentials: Mutex::default() }
    }

    /// A call in the query protocol, which answers in XML.
    pub async fn query<T: DeserializeOwned>(
        &self,
        (service, version): (Service, &str),
        operation: &str,
        parameters: &[(String, String)],
    ) -> Call<T> {
        let body = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", operation), ("Version", version)])
            .extend_pairs(parameters)
            .finish();
        let request = Request {
            service,
            action: service.action(operation),
            headers: &[("content-type", "application/x-www-form-urlencoded")],
            body,
            read_refusal: xml_refusal,
        };
        let answer = self.call(&request).await?;
        quick_xml::de::from_str(&answer).map_err(|error| request.failed(Fault::Unavailable, &error))
    }

    pub async fn query_pages<T: Page>(
        &self,
        api: (Service, &str),
        operation: &str,
        parameters: Parameters,
    ) -> Call<Vec<T>> {
        let mut pages = Vec::new();
        let mut token = None;
        loop {
            let next = token.clone().map(|token| ("NextToken".to_owned(), token));
            let parameters: Parameters = parameters.iter().cloned().chain(next).collect();
            let page: T = self.query(api, operation, &parameters).await?;
            let next = page.next_token().filter(|next| !next.is_empty()).map(str::to_owned);
            pages.push(page);
            if next.is_none() || next == token {
                return Ok(pages);
            }
            token = next;
        }
    }

    /// A call in the JSON 1.1 protocol.
    pub async fn json<T: DeserializeOwned>(
        &self,
        (service, target_prefix): (Service, &str),
        operation: &str,
        input: serde_json::Value,
    ) -> Call<T> {
        let target = format!("{target_prefix}.{operation}");
        let request = Request {
            service,
            action: service.action(operation),
            headers: &[("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)],
            body: input.to_string(),
            read_refusal: json_refusal,
        };
        let answer = self.call(&request).await?;
        serde_json::from_str(&answer).map_err(|error| request.failed(Fault::Unavailable, &error))
    }

    async fn call(&self, request: &Request<'_>) -> Call<String> {
        let attempts = retry_for(PATIENCE, || self.attempt(request));
        let answer = timeout(CALL_TIMEOUT, attempts).await;
        answer.map_err(|error| request.failed(Fault::Unavailable, &error))?
    }

    async fn attempt(&self, request: &Request<'_>) -> Call<String> {
        let credentials = self.credentials().await;
        let credentials = credentials.map_err(|error| unanswered(&request.action, &*error))?;
        let signed = self.sign(request, credentials).await;
        let signed = signed.map_err(|error| request.failed(Fault::Rejected, &*error))?;
        let broken =
            |error: reqwest::Error| request.failed(Fault::Unavailable, &error.without_url());
        let response = signed.send().await.map_err(broken)?;
        let status = response.status();
        let body = response.text().await.map_err(broken)?;
        if status.is_success() { Ok(body) } else { Err(request.refused(status.as_u16(), &body)) }
    }

    async fn credentials(&self) -> Result<Credentials, Failure> {
        let mut cached = self.credentials.lock().await;
        let needed_until = SystemTime::now() + EXPIRY_MARGIN;
        let lasts = |held: &&Credentials| held.expiry().is_none_or(|end| end > needed_until);
        if let Some(held) = cached.as_ref().filter(lasts) {
            return Ok(held.clone());
        }
        let provider = self.config.credentials_provider().ok_or("no AWS credentials are set")?;
        Ok(cached.insert(provider.provide_credentials().await?).clone())
    }

    async fn sign(
        &self,
        request: &Request<'_>,
        credentials: Credentials,
    ) -> Result<reqwest::RequestBuilder, Failure> {
        let region = self.config.region().ok_or("no region is set; set AWS_REGION")?;
        let url = request.service.url(&self.config).await?;
        let identity = credentials.into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(request.service.signing_region(region.as_ref()))
            .name(request.service.host)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let headers = request.headers.iter().copied();
        let body = SignableBody::Bytes(request.body.as_bytes());
        let signable = SignableRequest::new("POST", url.as_str(), headers.clone(), body)?;
        let (signature, _) = sign(signable, &params.into())?.into_parts();
        let mut signed = self.http()?.post(url).body(request.body.clone());
        for (name, value) in headers {
            signed = signed.header(name, value);
        }
        Ok(signature.headers().fold(signed, |signed, (name, value)| signed.header(name, value)))
    }

    fn http(&self) -> Result<&reqwest::Client, Failure> {
        let built = self.http.get_or_init(|| {
            let limits = self.config.timeout_config();
            let connect = limits.and_then(|limits| limits.connect_timeout());
            let attempt = limits.and_then(|limits| limits.operation_attempt_timeout());
            reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(connect.unwrap_or(CALL_TIMEOUT))
                .timeout(attempt.unwrap_or(CALL_TIMEOUT))
                .build()
        });
        built.as_ref().map_err(|error| causes(error).into())
    }
}

impl Request<'_> {
    fn failed(&self, fault: Fault, error: &(dyn Error + 'static)) -> CallError {
        CallError::new(&self.action, fault, causes(error))
    }

    fn refused(&self, status: u16, body: &str) -> CallError {
        let Refusal { code, message } = (self.read_refusal)(body).unwrap_or_default();
        refusal(&self.action, status, &code, &message)
    }
}

fn json_refusal(body: &str) -> Option<Refusal> {
    let body: serde_json::Value = serde_json::from_str(body).ok()?;
    let message = body["message"].as_str().or(body["Message"].as_str()).unwrap_or_default();
    Some(Refusal { code: body["__type"].as_str()?.to_owned(), message: message.to_owned() })
}

/// EC2 wraps its `Error` in `Errors`. The other query services do not.
fn xml_refusal(body: &str) -> Option<Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Envelope {
        #[serde(default)]
        error: Vec<Refusal>,
        errors: Option<Box<Envelope>>,
    }
    let outer: Envelope = quick_xml::de::from_str(body).ok()?;
    outer.errors.map_or(outer.error, |inner| inner.error).into_iter().next()
}

/// `name.1`, `name.2` and so on.
pub fn numbered(name: &str, values: &[impl AsRef<str>]) -> Parameters {
    (1..).zip(values).map(|(n, value)| (format!("{name}.{n}"), value.as_ref().to_owned())).collect()
}

/// An XML list, which may be empty or absent.
#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct List<T> {
    #[serde(default, rename = "$value")]
    pub items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}
