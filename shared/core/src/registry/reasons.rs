//! The registry's own reason for refusing a package, with the fix where one is known.

use super::{Submission, Version};
use crate::{clip, counted, some_of};

/// Leaves room for the fix in what the console shows.
const REASON_BYTES: usize = 520;
const VERSIONS_NAMED: usize = 5;

/// The registry has no error code for its quota.
pub fn is_quota(reason: &str) -> bool {
    reason.to_ascii_lowercase().contains("maximum number of versions")
}

/// `prunable` is read only at the quota: the live versions, without the resource's own.
pub fn explain_refusal(submission: &Submission, reason: &str, prunable: &[Version]) -> String {
    let name = &submission.of.name;
    let fix = if is_quota(reason) {
        pruning(submission, prunable)
    } else if reason.contains("Unsupported Resource Handler Runtime") {
        " Rebuild the package on a supported runtime.".to_owned()
    } else if reason.contains("Error validating schemaHandlerPackage") {
        " The registrar's role needs s3:GetObject on the package.".to_owned()
    } else {
        String::new()
    };
    // The reason may quote the package's URL, whose query may be a signature.
    let query = submission.package.split_once('?').map(|(_, query)| query).unwrap_or_default();
    let reason = if query.is_empty() { reason.to_owned() } else { reason.replace(query, "...") };
    let reason = clip(&reason.split_whitespace().collect::<Vec<_>>().join(" "), REASON_BYTES);
    let stop = if reason.ends_with('.') { "" } else { "." };
    format!("{name} was not registered: {reason}{stop}{fix}")
}

fn pruning(submission: &Submission, live: &[Version]) -> String {
    let mut ids: Vec<&str> = live.iter().filter(|v| !v.is_default).map(|v| v.id.as_str()).collect();
    ids.sort_unstable();
    let command = format!(
        "aws cloudformation deregister-type --type {} --type-name {} --version-id",
        submission.of.kind.word(),
        submission.of.name
    );
    match ids.first() {
        None => {
            format!(" Raise the quota, or deregister a version that is not in use: {command} ID")
        }
        Some(oldest) => format!(
            " Raise the quota, or prune the {} that neither the default nor this resource uses \
             (oldest first: {}), unless another stack owns them: {command} {oldest}",
            counted(ids.len(), "version"),
            some_of(&ids, VERSIONS_NAMED),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::{TypeId, TypeKind, listing};

    fn submission(package: &str) -> Submission {
        let of = TypeId { kind: TypeKind::Resource, name: "Shop::Db::Table".to_owned() };
        Submission { of, package: package.to_owned(), execution_role: None, logging: None }
    }

    #[test]
    fn the_quota_names_the_oldest_version_that_is_not_the_default() {
        let live = listing(&["3", "1", "2"], "1");
        let text =
            explain_refusal(&submission("s3://b/k"), "Maximum number of versions exceeded", &live);
        assert!(text.contains("the 2 versions") && text.contains("(oldest first: 2, 3)"), "{text}");
        assert!(text.ends_with("--type-name Shop::Db::Table --version-id 2"), "{text}");
    }

    #[test]
    fn a_long_reason_leaves_room_for_the_fix() {
        let reason = format!("Unsupported Resource Handler Runtime\n{}", "é ".repeat(900));
        let text = explain_refusal(&submission("s3://b/k"), &reason, &[]);
        assert!(text.len() < 1000 && !text.contains('\n') && text.ends_with("supported runtime."));
    }

    #[test]
    fn a_signed_package_url_is_not_repeated() {
        let url = "https://b.s3.amazonaws.com/k?X-Amz-Signature=5ec2e7";
        let text = explain_refusal(&submission(url), &format!("Cannot read {url}"), &[]);
        assert!(text.contains("Cannot read https://b.") && !text.contains("5ec2e7"), "{text}");
    }
}
