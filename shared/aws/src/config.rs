//! Credentials, region and endpoints by the AWS CLI's conventions, with our time limits.

use aws_config::{
    Region, SdkConfig, default_provider::region::DefaultRegionChain, ecs::EcsCredentialsProvider,
    imds::credentials::ImdsCredentialsProvider, meta::credentials::CredentialsProviderChain,
    profile::ProfileFileCredentialsProvider, provider_config::ProviderConfig,
    timeout::TimeoutConfig,
};
use aws_types::os_shim_internal::{Env, Fs};
use noderoll_core::candidates;
use std::time::Duration;

/// The most that one call takes, retries included. A fenced write relies on it.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(6);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn load_config(profile: Option<&str>, region: Option<&str>) -> SdkConfig {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .operation_attempt_timeout(ATTEMPT_TIMEOUT)
        .operation_timeout(CALL_TIMEOUT);
    let mut loader = aws_config::from_env().timeout_config(timeouts.build());
    if let Some(profile) = profile {
        loader = loader
            .profile_name(profile)
            .credentials_provider(credentials_of(profile, region).await);
    }
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    loader.load().await
}

/// The SDK would take credentials from the environment first. For the AWS CLI, a profile that is
/// named on the command line rules them out.
async fn credentials_of(profile: &str, region: Option<&str>) -> CredentialsProviderChain {
    let region = match region {
        Some(region) => Some(Region::new(region.to_owned())),
        None => DefaultRegionChain::builder().profile_name(profile).build().region().await,
    };
    let config = ProviderConfig::without_region().with_region(region);
    let own = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile);
    CredentialsProviderChain::first_try("Profile", own.build())
        .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(&config).build())
        .or_else(
            "Ec2InstanceMetadata",
            ImdsCredentialsProvider::builder().configure(&config).build(),
        )
}

/// The SDK takes a profile that does not exist for an empty one.
pub async fn require_profile(name: &str) -> Result<(), String> {
    let profiles =
        aws_config::profile::load(&Fs::real(), &Env::real(), &Default::default(), None).await;
    match profiles {
        Ok(profiles) if profiles.get_profile(name).is_some() => Ok(()),
        Ok(profiles) => Err(format!(
            "There is no AWS profile {name}. {}",
            candidates(name, profiles.profiles())
        )),
        Err(error) => {
            Err(format!("The AWS profiles cannot be read: {}", crate::error::causes(&error)))
        }
    }
}
