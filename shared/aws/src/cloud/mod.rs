//! EKS, Auto Scaling, EC2, load balancing and alarms.

mod alarms;
mod balancers;
pub(crate) mod compute;
pub(crate) mod eks;
pub(crate) mod endpoint;
mod releases;
mod scaling;
pub(crate) mod signed;
mod versions;

use aws_config::SdkConfig;
use aws_smithy_types::DateTime;
use jiff::Timestamp;
use noderoll_ports::{Call, CallError, Fault, SystemClock, cloud::Cloud};
use std::sync::{Arc, LazyLock};

/// Costs nothing until a service is called.
pub fn cloud(config: &SdkConfig) -> Cloud {
    let signed = Arc::new(signed::SignedClient::new(config));
    let eks = Arc::new(eks::EksApi {
        client: lazy(config, aws_sdk_eks::Client::new),
        ssm: Arc::clone(&signed),
    });
    Cloud {
        clock: Arc::new(SystemClock),
        versions: eks.clone(),
        eks,
        scaling: Arc::new(scaling::AutoScaling(lazy(config, aws_sdk_autoscaling::Client::new))),
        compute: Arc::new(compute::Ec2(Arc::clone(&signed))),
        balancers: Arc::new(balancers::LoadBalancing(lazy(
            config,
            aws_sdk_elasticloadbalancingv2::Client::new,
        ))),
        alarms: Arc::new(alarms::CloudWatch(signed)),
    }
}

/// Building a client loads the system's certificates, which most invocations never need.
type Lazy<C> = LazyLock<C, Box<dyn FnOnce() -> C + Send>>;

fn lazy<C: 'static>(config: &SdkConfig, build: fn(&SdkConfig) -> C) -> Lazy<C> {
    let config = config.clone();
    LazyLock::new(Box::new(move || build(&config)))
}

/// A decision must not rest on a guess, so an answer without `what` counts as no answer.
pub(crate) fn present<T>(value: Option<T>, action: &str, what: &str) -> Call<T> {
    value.ok_or_else(|| {
        CallError::new(action, Fault::Unavailable, format!("the reply has no {what}"))
    })
}

pub(crate) fn timestamp(moment: &DateTime) -> Option<Timestamp> {
    Timestamp::from_nanosecond(moment.as_nanos()).ok()
}

fn unsigned(number: Option<i32>) -> Option<u32> {
    number?.try_into().ok()
}

fn saturated(number: u32) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// The value of an SDK enum, known to this version or not.
pub(crate) fn word(value: Option<impl AsRef<str>>) -> String {
    value.map(|value| value.as_ref().to_owned()).unwrap_or_default()
}
