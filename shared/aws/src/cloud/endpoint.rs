//! Where a service that has no SDK client here is reached.

use aws_config::SdkConfig;
use aws_sdk_autoscaling::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_types::service_config::ServiceConfigKey;
use std::error::Error;
use url::Url;

#[derive(Clone, Copy)]
pub struct Service {
    /// As in `AWS_ENDPOINT_URL_<ID>`.
    pub id: &'static str,
    /// The start of its host name, and its name in a signature.
    pub host: &'static str,
    pub iam_prefix: &'static str,
}

pub const IAM: Service = Service { id: "IAM", host: "iam", iam_prefix: "iam" };

/// IAM has one host in a partition: the start of its regions' names, that host, and its region.
const IAM_HOMES: [(&str, &str, &str); 8] = [
    ("cn-", "cn-north-1.amazonaws.com.cn", "cn-north-1"),
    ("us-gov-", "us-gov.amazonaws.com", "us-gov-west-1"),
    ("us-iso-", "us-iso-east-1.c2s.ic.gov", "us-iso-east-1"),
    ("us-isob-", "us-isob-east-1.sc2s.sgov.gov", "us-isob-east-1"),
    ("us-isof-", "us-isof-south-1.csp.hci.ic.gov", "us-isof-south-1"),
    ("eu-isoe-", "eu-isoe-west-1.cloud.adc-e.uk", "eu-isoe-west-1"),
    ("eusc-", "eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"),
    ("", "amazonaws.com", "us-east-1"),
];

impl Service {
    pub fn signing_region(self, region: &str) -> &str {
        self.home(region).map_or(region, |(_, region)| region)
    }

    fn home(self, region: &str) -> Option<(&'static str, &'static str)> {
        let (_, domain, home) = IAM_HOMES.iter().find(|(start, ..)| region.starts_with(start))?;
        (self.id == IAM.id).then_some((domain, home))
    }

    pub fn action(self, operation: &str) -> String {
        format!("{}:{operation}", self.iam_prefix)
    }

    pub async fn url(self, config: &SdkConfig) -> Result<Url, Box<dyn Error + Send + Sync>> {
        if let Some(url) = self.configured_url(config) {
            return Ok(url.parse()?);
        }
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        let dual_stack = config.use_dual_stack() == Some(true);
        // In GovCloud, the usual hosts of these two are the FIPS ones in every form.
        let has_one_host =
            region.starts_with("us-gov-") && matches!(self.host, "monitoring" | "iam");
        let fips = config.use_fips() == Some(true) && !has_one_host;
        if let Some((domain, _)) = self.home(&region) {
            let domain = match (domain, dual_stack) {
                ("amazonaws.com", true) => "global.api.aws",
                ("us-gov.amazonaws.com", true) => "us-gov.api.aws",
                ("cn-north-1.amazonaws.com.cn", true) => "global.api.amazonwebservices.com.cn",
                _ => domain,
            };
            return Ok(format!("https://iam{}.{domain}", if fips { "-fips" } else { "" }).parse()?);
        }
        // The others name their hosts as Auto Scaling does, so its rules supply the partition's
        // domain and the FIPS and dual-stack forms.
        let params =
            Params::builder().region(region).use_fips(fips).use_dual_stack(dual_stack).build()?;
        let endpoint = DefaultResolver::new().resolve_endpoint(&params).await?;
        Ok(endpoint.url().replacen("autoscaling", self.host, 1).parse()?)
    }

    /// In the SDK's order: set in code, then for this service, then for all.
    fn configured_url(self, config: &SdkConfig) -> Option<String> {
        let for_service = || {
            let key = ServiceConfigKey::builder().service_id(self.id);
            let key = key.env("AWS_ENDPOINT_URL").profile("endpoint_url").build().ok()?;
            config.service_config()?.load_config(key)
        };
        let for_all = config.endpoint_url().map(str::to_owned);
        if config.get_origin("endpoint_url").is_client_config() {
            for_all
        } else {
            for_service().or(for_all)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::{alarms::CLOUDWATCH, compute::EC2, releases::SSM};
    use aws_config::Region;
    use aws_types::service_config::LoadServiceConfig;

    #[tokio::test]
    async fn hosts_follow_the_partition() {
        for (service, region, fips, host) in [
            (EC2, "eu-west-1", false, "ec2.eu-west-1.amazonaws.com"),
            (EC2, "cn-north-1", false, "ec2.cn-north-1.amazonaws.com.cn"),
            (EC2, "us-gov-west-1", true, "ec2.us-gov-west-1.amazonaws.com"),
            (SSM, "us-east-1", true, "ssm-fips.us-east-1.amazonaws.com"),
            (SSM, "eusc-de-east-1", false, "ssm.eusc-de-east-1.amazonaws.eu"),
            (IAM, "eu-west-1", false, "iam.amazonaws.com"),
            (IAM, "us-gov-east-1", true, "iam.us-gov.amazonaws.com"),
            (CLOUDWATCH, "us-iso-east-1", false, "monitoring.us-iso-east-1.c2s.ic.gov"),
        ] {
            let config = SdkConfig::builder().region(Region::new(region)).use_fips(fips).build();
            assert_eq!(service.url(&config).await.unwrap().as_str(), format!("https://{host}/"));
        }
    }

    /// The hosts are those that botocore's rules give.
    #[tokio::test]
    async fn fips_and_dual_stack_together() {
        for (service, region, host) in [
            (CLOUDWATCH, "us-gov-west-1", "monitoring.us-gov-west-1.api.aws"),
            (CLOUDWATCH, "us-east-1", "monitoring-fips.us-east-1.api.aws"),
            (EC2, "us-gov-west-1", "ec2-fips.us-gov-west-1.api.aws"),
            (IAM, "us-gov-west-1", "iam.us-gov.api.aws"),
            (IAM, "us-east-1", "iam-fips.global.api.aws"),
        ] {
            let config = SdkConfig::builder().region(Region::new(region));
            let config = config.use_fips(true).use_dual_stack(true).build();
            assert_eq!(service.url(&config).await.unwrap().host_str(), Some(host));
        }
    }

    #[tokio::test]
    async fn a_services_own_endpoint_wins_over_the_general_one() {
        #[derive(Debug)]
        struct OnlyEc2;
        impl LoadServiceConfig for OnlyEc2 {
            fn load_config(&self, key: ServiceConfigKey<'_>) -> Option<String> {
                (key.service_id() == "EC2").then(|| "http://127.0.0.1:2".to_owned())
            }
        }
        let config =
            SdkConfig::builder().endpoint_url("http://127.0.0.1:1").service_config(OnlyEc2).build();
        assert_eq!(EC2.url(&config).await.unwrap().port(), Some(2));
        assert_eq!(SSM.url(&config).await.unwrap().port(), Some(1));
    }
}
