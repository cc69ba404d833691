//! Says whether the network, the certificate, authentication or RBAC is at fault.

use super::token::Unsigned;
use kube::client::AuthError;
use noderoll_core::clip;
use noderoll_ports::{CallError, Fault};
use std::{error::Error, io, time::Duration};

const QUOTED_BYTES: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Network,
    Certificate,
    Authentication,
    Rbac,
}

impl Cause {
    fn explain(self, detail: &str) -> String {
        let (name, fix) = match self {
            Self::Network => (
                "network",
                "Check that the address is the cluster's current one, and any HTTPS_PROXY. A private \
                 endpoint needs a route from the caller, and port 443 open in its security group.",
            ),
            Self::Certificate => (
                "certificate",
                "Check that the certificate authority is this cluster's current one, and that no \
                 proxy intercepts TLS.",
            ),
            Self::Authentication => (
                "authentication",
                "Renew the kubeconfig's credentials, or give the IAM role an access entry or an \
                 aws-auth mapping, as a stack's ClusterAccess does.",
            ),
            // Only `noderoll run` keeps anything in that namespace.
            Self::Rbac if detail.contains("namespace \"noderoll\"") => {
                ("RBAC", "Apply noderoll's rbac-run.yaml, and put the caller in its group.")
            }
            Self::Rbac => ("RBAC", "Apply noderoll's rbac.yaml, and put the caller in its group."),
        };
        format!("{name}: {}. {fix}", detail.trim_end_matches('.'))
    }
}

/// `None` if the caller was let in and the request itself failed.
pub fn cause_of(error: &kube::Error) -> Option<Cause> {
    use kube::Error::*;
    match error {
        Api(status) if status.code == 401 => Some(Cause::Authentication),
        // Admission and quotas answer 403 too. Only the authorizer says what a user "cannot" do.
        Api(status) if status.code == 403 && status.message.contains(": User \"") => {
            let anonymous = status.message.contains("User \"system:anonymous\"");
            Some(if anonymous { Cause::Authentication } else { Cause::Rbac })
        }
        Auth(_) => Some(Cause::Authentication),
        RustlsTls(_) => Some(Cause::Certificate),
        Service(_) | HyperError(_) | ReadEvents(_) => {
            Some(chain(error).find_map(cause_in_transport).unwrap_or(Cause::Network))
        }
        ProxyProtocolUnsupported { .. } | ProxyProtocolDisabled { .. } => Some(Cause::Network),
        _ => None,
    }
}

fn cause_in_transport(error: &(dyn Error + 'static)) -> Option<Cause> {
    use rustls::AlertDescription::{BadCertificate, CertificateExpired, UnknownCA};
    match error.downcast_ref() {
        Some(rustls::Error::InvalidCertificate(_)) => Some(Cause::Certificate),
        Some(rustls::Error::AlertReceived(BadCertificate | CertificateExpired | UnknownCA)) => {
            Some(Cause::Authentication)
        }
        _ => (error.is::<Unsigned>() || error.is::<AuthError>()).then_some(Cause::Authentication),
    }
}

/// `action` is the verb and resource, such as `list pods`.
pub fn call_error(action: &str, error: &kube::Error) -> CallError {
    use kube::Error::*;
    let cause = cause_of(error);
    let fault = match (error, cause) {
        (ProxyProtocolUnsupported { .. } | ProxyProtocolDisabled { .. }, _) => Fault::Rejected,
        (_, Some(Cause::Network)) => Fault::Unavailable,
        (_, Some(Cause::Certificate)) => Fault::Rejected,
        (_, Some(Cause::Authentication | Cause::Rbac)) => Fault::Denied,
        (Api(status), None) => match status.code {
            404 => Fault::NotFound,
            409 | 410 => Fault::Conflict,
            429 => Fault::Throttled,
            408 | 500.. => Fault::Unavailable,
            _ => Fault::Rejected,
        },
        // A reply that was cut short.
        (SerdeError(cause), None) if cause.is_eof() => Fault::Unavailable,
        _ => Fault::Rejected,
    };
    let detail = clip(&detail(error), QUOTED_BYTES);
    CallError::new(action, fault, cause.map(|cause| cause.explain(&detail)).unwrap_or(detail))
}

/// For a call that passed its own time limit.
pub fn no_answer(action: &str, limit: Duration) -> CallError {
    let detail = format!("no answer within {} s", limit.as_secs());
    CallError::new(action, Fault::Unavailable, Cause::Network.explain(&detail))
}

/// Leaves out what can hold a credential: a proxy's URL and a plugin's standard output.
fn detail(error: &kube::Error) -> String {
    use kube::Error::*;
    let plugin = match error {
        Auth(cause) => Some(cause),
        _ => chain(error).find_map(|cause| cause.downcast_ref()),
    };
    match (error, plugin) {
        (Api(status), _) if status.message.is_empty() => format!("HTTP {}", status.code),
        (Api(status), _) => status.message.clone(),
        (ProxyProtocolUnsupported { .. } | ProxyProtocolDisabled { .. }, _) => {
            "the proxy's URL must start with http:// or https://".to_owned()
        }
        (_, Some(AuthError::AuthExecRun { out, .. })) => {
            let said = String::from_utf8_lossy(&out.stderr);
            format!("the kubeconfig's credential plugin ended with {} {}", out.status, said.trim())
        }
        (_, Some(AuthError::AuthExecParse(_))) => {
            "the kubeconfig's credential plugin printed no ExecCredential".to_owned()
        }
        (_, Some(cause)) => cause.to_string(),
        (_, None) => {
            let root = chain(error).last().map(ToString::to_string).unwrap_or_default();
            match chain(error).find(|cause| cause.is::<Unsigned>()) {
                Some(unsigned) => format!("{unsigned}: {root}"),
                None => root,
            }
        }
    }
}

/// `io::Error::source` skips the error that it wraps, which is where TLS errors are.
fn chain<'a>(error: &'a kube::Error) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| {
        match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::core::Status;

    #[test]
    fn only_the_authorizers_refusal_is_blamed_on_rbac() {
        for (message, cause, fault) in [
            (r#"pods is forbidden: User "a" cannot list"#, Some(Cause::Rbac), Fault::Denied),
            (
                r#"forbidden: User "system:anonymous" cannot get"#,
                Some(Cause::Authentication),
                Fault::Denied,
            ),
            (r#"admission webhook "a" denied the request"#, None, Fault::Rejected),
        ] {
            let error = kube::Error::Api(Status::failure(message, "").with_code(403).boxed());
            assert_eq!((cause_of(&error), call_error("list pods", &error).fault), (cause, fault));
        }
    }
}
