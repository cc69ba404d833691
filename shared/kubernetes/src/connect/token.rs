//! The token that EKS and aws-iam-authenticator accept: a presigned GetCallerIdentity URL.

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4::SigningParams,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::HeaderValue;
use noderoll_core::Secret;
use noderoll_ports::{Call, CallError, Fault};
use std::time::{Duration, SystemTime};
use tokio::sync::Mutex;
use tower::BoxError;

/// A token is good for 15 minutes. The rest allows for clocks that differ.
const REUSE: Duration = Duration::from_secs(5 * 60);
/// A token dies with the credentials that signed it.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

/// Whose tokens these are, and which region's STS the cluster will ask.
#[derive(Clone)]
pub struct Signer {
    credentials: SharedCredentialsProvider,
    region: String,
}

impl Signer {
    /// Takes `SdkConfig::credentials_provider` and `SdkConfig::region`.
    pub fn new(
        credentials: Option<SharedCredentialsProvider>,
        region: Option<impl ToString>,
    ) -> Call<Self> {
        let missing = |what| CallError::new("sign a cluster token", Fault::Rejected, what);
        Ok(Self {
            credentials: credentials.ok_or_else(|| missing("there are no AWS credentials"))?,
            region: region.ok_or_else(|| missing("no AWS region is set"))?.to_string(),
        })
    }

    pub fn with(
        credentials: impl ProvideCredentials + 'static,
        region: Option<impl ToString>,
    ) -> Call<Self> {
        Self::new(Some(SharedCredentialsProvider::new(credentials)), region)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no token could be signed with the AWS credentials")]
pub(super) struct Unsigned(#[source] BoxError);

pub(super) struct Tokens {
    cluster: String,
    signer: Signer,
    /// By the time of day, which goes on while Lambda has the process frozen.
    current: Mutex<Option<(HeaderValue, SystemTime)>>,
}

impl Tokens {
    pub fn new(cluster: String, signer: Signer) -> Self {
        Self { cluster, signer, current: Mutex::new(None) }
    }

    pub async fn header(&self) -> Result<HeaderValue, Unsigned> {
        self.header_at(SystemTime::now()).await.map_err(Unsigned)
    }

    async fn header_at(&self, now: SystemTime) -> Result<HeaderValue, BoxError> {
        let mut current = self.current.lock().await;
        if let Some((header, _)) = current.as_ref().filter(|(_, renew)| now < *renew) {
            return Ok(header.clone());
        }
        let credentials = self.signer.credentials.provide_credentials().await?;
        let token = sign_token(&credentials, &self.signer.region, &self.cluster, now)?;
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.expose()))?;
        header.set_sensitive(true);
        let expiry = credentials.expiry().and_then(|expiry| expiry.checked_sub(EXPIRY_MARGIN));
        *current = Some((header.clone(), expiry.unwrap_or(now + REUSE).min(now + REUSE)));
        Ok(header)
    }
}

pub fn sign_token(
    credentials: &Credentials,
    region: &str,
    cluster: &str,
    now: SystemTime,
) -> Result<Secret, BoxError> {
    let host = format!("sts.{region}.{}", dns_suffix(region));
    let url = format!("https://{host}/?Action=GetCallerIdentity&Version=2011-06-15");
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    // The authenticator requires this parameter and ignores its value.
    settings.expires_in = Some(Duration::from_secs(60));
    let identity = credentials.clone().into();
    let params = SigningParams::builder().identity(&identity).region(region).name("sts");
    let params = params.time(now).settings(settings).build()?.into();
    let headers = [("x-k8s-aws-id", cluster)].into_iter();
    let request = SignableRequest::new("GET", &url, headers, SignableBody::empty())?;
    let (signature, _) = sign(request, &params)?.into_parts();
    let mut signed = http::Request::get(&url).body(())?;
    signature.apply_to_request_http1x(&mut signed);
    Ok(Secret::new(format!("k8s-aws-v1.{}", URL_SAFE_NO_PAD.encode(signed.uri().to_string()))))
}

fn dns_suffix(region: &str) -> &'static str {
    let partitions = [
        ("cn-", "amazonaws.com.cn"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
        ("us-isof-", "csp.hci.ic.gov"),
        ("eu-isoe-", "cloud.adc-e.uk"),
    ];
    let found = partitions.into_iter().find(|(prefix, _)| region.starts_with(prefix));
    found.map_or("amazonaws.com", |(_, suffix)| suffix)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a token signed at second 0 is still in use at each of `seconds`.
    async fn reused(expiry: Option<u64>, seconds: [u64; 2]) -> [bool; 2] {
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + second);
        let credentials = Credentials::new("id", "key", None, expiry.map(at), "test");
        let provider = Some(SharedCredentialsProvider::new(credentials));
        let tokens = Tokens::new("shop".into(), Signer::new(provider, Some("eu-west-1")).unwrap());
        let first = tokens.header_at(at(0)).await.unwrap();
        let sooner = tokens.header_at(at(seconds[0])).await.unwrap();
        [sooner == first, tokens.header_at(at(seconds[1])).await.unwrap() == first]
    }

    #[tokio::test]
    async fn a_token_is_renewed_before_it_or_its_credentials_expire() {
        assert_eq!(reused(None, [299, 300]).await, [true, false]);
        assert_eq!(reused(Some(100), [39, 40]).await, [true, false]);
    }
}
