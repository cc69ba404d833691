//! Whether Windows nodes are mapped to the group that their kube-proxy needs.
//!
//! Without it they join and run pods, which then cannot reach any Service.

use crate::{Code, Finding, access::effective_grants, fleet::AuthenticationMode};
use std::collections::{BTreeMap, BTreeSet};

const CODE: Code = Code::WindowsRoleMapping;
const PROXY_GROUP: &str = "eks:kube-proxy-windows";

fn last_segment(arn: &str) -> String {
    arn.rsplit('/').next().unwrap_or(arn).to_lowercase()
}

/// `profiles` are the instances' profile ARNs. A profile usually has the name of its role, or
/// shares a stack with it, but only IAM knows for sure.
pub fn check_windows_mapping(
    subject: &str,
    mode: AuthenticationMode,
    aws_auth: &BTreeMap<String, String>,
    profiles: &BTreeSet<&str>,
) -> Option<Finding> {
    // The authenticator ignores a list that it cannot parse.
    let grants = effective_grants(aws_auth).unwrap_or_default();
    let proxies: BTreeMap<String, bool> = grants
        .iter()
        .map(|(arn, grant)| (last_segment(arn), grant.has_group(PROXY_GROUP)))
        .collect();
    let known = profiles.iter().filter_map(|arn| proxies.get_key_value(&last_segment(arn)));
    let message = match known.min_by_key(|(_, proxy)| **proxy) {
        _ if mode == AuthenticationMode::Api => {
            format!("{subject} runs Windows, and its access entry was not checked.")
        }
        Some((_, true)) => return None,
        Some((role, false)) => {
            format!("{subject} runs Windows, but role {role} lacks {PROXY_GROUP}.")
        }
        None if proxies.values().any(|proxy| *proxy) => return None,
        None => format!("{subject} runs Windows, but no role in aws-auth has {PROXY_GROUP}."),
    };
    let entry = "The node role needs an access entry of type EC2_WINDOWS";
    let finding = match mode {
        AuthenticationMode::ConfigMap => {
            let fix = "Add that group to the node role's mapping, or pods cannot reach Services.";
            Finding::blocker(CODE, message, fix)
        }
        AuthenticationMode::ApiAndConfigMap => {
            Finding::warning(CODE, message, format!("{entry}, or that group in aws-auth."))
        }
        AuthenticationMode::Api => Finding::note(CODE, message, format!("{entry}.")),
    };
    Some(finding.about([subject.to_owned(), "ConfigMap/kube-system/aws-auth".to_owned()]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Severity;

    const LINUX: &str =
        "- rolearn: arn:aws:iam::111122223333:role/nodes\n  groups: [system:nodes]\n";
    const WINDOWS: &str = "- rolearn: arn:aws:iam::111122223333:role/Nodes\n  groups: [system:nodes, eks:kube-proxy-windows]\n";

    fn check(mode: AuthenticationMode, map_roles: &str) -> Option<Severity> {
        let profiles = ["arn:aws:iam::111122223333:instance-profile/nodes"].into();
        let data = [("mapRoles".to_owned(), map_roles.to_owned())].into();
        check_windows_mapping("g", mode, &data, &profiles).map(|finding| finding.severity)
    }

    /// https://github.com/terraform-aws-modules/terraform-aws-eks/issues/1456
    #[test]
    fn a_later_linux_mapping_of_the_same_role_hides_the_windows_one() {
        let mode = AuthenticationMode::ConfigMap;
        assert_eq!(check(mode, &format!("{LINUX}{WINDOWS}")), None);
        assert_eq!(check(mode, &format!("{WINDOWS}{LINUX}")), Some(Severity::Blocker));
        assert_eq!(check(mode, ""), Some(Severity::Blocker));
    }

    #[test]
    fn an_access_entry_may_make_up_for_it() {
        assert_eq!(check(AuthenticationMode::ApiAndConfigMap, LINUX), Some(Severity::Warning));
        assert_eq!(check(AuthenticationMode::Api, WINDOWS), Some(Severity::Note));
    }
}
