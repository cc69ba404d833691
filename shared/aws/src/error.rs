//! Sorts AWS errors by whether trying again helps.

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::{orchestrator::HttpResponse, result::SdkError};
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use noderoll_core::clip;
use noderoll_ports::{Call, CallError, Fault};
use std::error::Error;

const RENEW: &str = "Renew them, such as with aws sso login.";
const CAUSE_BYTES: usize = 200;

pub trait During<T> {
    /// Names the IAM action that was being called.
    fn during(self, action: &str) -> Call<T>;
}

impl<T, E> During<T> for Result<T, SdkError<E, HttpResponse>>
where
    E: ProvideErrorMetadata + Error + 'static,
{
    fn during(self, action: &str) -> Call<T> {
        self.map_err(|error| match &error {
            SdkError::ServiceError(answer) => {
                let (code, message) = (error.code().unwrap_or(""), error.message().unwrap_or(""));
                refusal(action, answer.raw().status().as_u16(), code, message)
            }
            SdkError::ConstructionFailure(_) => {
                CallError::new(action, Fault::Rejected, causes(&error))
            }
            _ => unanswered(action, &error),
        })
    }
}

pub(crate) fn refusal(action: &str, status: u16, code: &str, message: &str) -> CallError {
    let fault = fault_of(status, code, message);
    // A signature error goes on to quote the signed request, session token included.
    let message = message.lines().next().unwrap_or_default();
    let advised = |advice| format!("{code}: {}. {advice}", message.trim_end_matches('.'));
    let message = match code {
        _ if fault == Fault::Credentials => format!("they have expired. {RENEW}"),
        "" => format!("HTTP {status}: {message}"),
        "InvalidClientTokenId" | "UnrecognizedClientException" | "AuthFailure" => {
            advised("Check the profile and the region, or renew the credentials.")
        }
        _ if denies_launch(message) => advised(
            "AWS checks that noderoll could launch from the template. Look for a service control \
             policy or a permissions boundary that denies ec2:RunInstances, ec2:CreateTags or \
             iam:PassRole for it.",
        ),
        _ if code.contains("AccessDenied") || code.contains("Unauthorized") => {
            advised("Grant it to the role or user that noderoll runs as.")
        }
        _ => format!("{code}: {message}"),
    };
    CallError::new(action, fault, message)
}

/// The SDK's own account of missing credentials lists every place where it looked.
pub(crate) fn unanswered(action: &str, error: &(dyn Error + 'static)) -> CallError {
    let message = match chain(error).find_map(|cause| cause.downcast_ref()) {
        None => return CallError::new(action, Fault::Unavailable, causes(error)),
        Some(CredentialsError::CredentialsNotLoaded(_)) => {
            "none were found. Run aws sso login or aws configure, or pass --profile.".to_owned()
        }
        Some(_) => {
            let root = chain(error).last().map(ToString::to_string).unwrap_or_default();
            let root = root.lines().next().unwrap_or_default().trim_end_matches(['.', ' ']);
            format!("{}. {RENEW}", clip(root, CAUSE_BYTES))
        }
    };
    CallError::new(action, Fault::Credentials, message)
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    chain(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// EKS and Auto Scaling report their own check of `ec2:RunInstances` as a bad request.
fn denies_launch(message: &str) -> bool {
    ["not authorized to launch instances", "not authorized to use launch template"]
        .iter()
        .any(|words| message.contains(words))
}

/// The meaning of an error answer from any AWS service.
pub fn fault_of(status: u16, code: &str, message: &str) -> Fault {
    let coded = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
    let message = message.to_ascii_lowercase();
    // EKS says this of a role that IAM made seconds ago.
    let lacks_role = message.contains("invalid principal");
    // EKS can throttle with a 400 InvalidRequestException, which the SDK does not retry.
    let says_slow_down =
        message.contains("request limit exceeded") || message.contains("rate exceeded");
    if status == 429
        || says_slow_down
        || coded(&["Throttl", "RequestLimitExceeded", "TooManyRequests", "ThroughputExceeded"])
        // EventBridge's answer when two functions switch the rule at once.
        || coded(&["ConcurrentModification"])
    {
        Fault::Throttled
    } else if coded(&["ExpiredToken"])
        || message.contains("token included in the request is expired")
    {
        Fault::Credentials
    } else if status >= 500 || status == 408 || coded(&["RequestExpired", "RequestTimeout"]) {
        Fault::Unavailable
    } else if matches!(status, 401 | 403)
        || coded(&["AccessDenied", "Unauthorized"])
        || denies_launch(&message)
    {
        Fault::Denied
    } else if status == 404 || coded(&["NotFound"]) || lacks_role {
        Fault::NotFound
    } else if status == 409
        || coded(&[
            "InUse",
            "InProgress",
            "InvalidStateException",
            "Conflict",
            "ConditionalCheckFailed",
        ])
    {
        Fault::Conflict
    } else {
        Fault::Rejected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_that_eks_refuses_is_a_denial_that_points_to_the_policy() {
        let message = "You are not authorized to launch instances with this launch template.";
        let error = refusal("eks:UpdateNodegroupVersion", 400, "InvalidRequestException", message);
        assert_eq!(error.fault, Fault::Denied);
        assert!(error.message.contains("service control policy"), "{error}");
    }

    #[test]
    fn errors_are_sorted_by_meaning_whatever_their_status() {
        for (status, code, message, fault) in [
            (400, "InvalidRequestException", "Request limit exceeded.", Fault::Throttled),
            (400, "ProvisionedThroughputExceededException", "", Fault::Throttled),
            (503, "RequestLimitExceeded", "", Fault::Throttled),
            (400, "ConcurrentModificationException", "", Fault::Throttled),
            (502, "", "", Fault::Unavailable),
            (403, "ExpiredTokenException", "", Fault::Credentials),
            (400, "AccessDeniedException", "", Fault::Denied),
            (400, "InvalidLaunchTemplateId.VersionNotFound", "", Fault::NotFound),
            (409, "ResourceInUseException", "", Fault::Conflict),
            (400, "ScalingActivityInProgress", "", Fault::Conflict),
            (400, "InvalidParameterException", "", Fault::Rejected),
            (
                400,
                "InvalidParameterException",
                "The specified principalArn is invalid: invalid principal.",
                Fault::NotFound,
            ),
            (
                400,
                "ValidationError",
                "You are not authorized to use launch template: lt-1",
                Fault::Denied,
            ),
        ] {
            assert_eq!(fault_of(status, code, message), fault, "{code}");
        }
    }
}
