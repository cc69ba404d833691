//! EKS's insights about a hop. EKS may or may not enforce them, so we do.

use crate::{Code, Finding, Minor, Severity, clip, fleet::Insight};

const QUOTED_BYTES: usize = 300;
/// The path itself mends what these report, and EKS refreshes them only once a day. Should EKS
/// rename one, it counts like any other.
const MENDED_ON_THE_WAY: [&str; 3] =
    ["version skew", "add-on version compatibility", "version rollback compatibility"];

/// `insights` are for an upgrade or, if the hops go down from `from`, for a rollback.
pub fn check_insights(insights: &[Insight], from: Minor, hops: &[Minor]) -> Vec<Finding> {
    let Some(&first) = hops.first() else { return Vec::new() };
    let finding = |Insight { name, kubernetes_version, status, reason }: &Insight| {
        let version = kubernetes_version.filter(|_| first > from).unwrap_or(first);
        let is_mended = MENDED_ON_THE_WAY.iter().any(|it| name.to_lowercase().contains(it));
        let severity = match &**status {
            _ if !hops.contains(&version) => return None,
            "PASSING" => return None,
            _ if is_mended => Severity::Note,
            "ERROR" => Severity::Blocker,
            "UNKNOWN" if first < from => Severity::Blocker,
            _ => Severity::Warning,
        };
        let reason = clip(reason.trim_end_matches('.'), QUOTED_BYTES);
        let message = format!("EKS's insight \"{name}\" for {version} is {status}: {reason}.");
        let fix = match is_mended {
            true => "The plan has checked this for itself.",
            false => {
                "Follow its advice in the EKS console. One about an API lasts 30 days past the fix."
            }
        };
        let words = name
            .split(|c: char| !(c.is_ascii_alphanumeric() || c == '.'))
            .filter(|it| !it.is_empty());
        let object = format!("Insight/{}", Vec::from_iter(words).join("-").to_lowercase());
        Some(Finding::new(severity, Code::UpgradeInsight, message, fix).about([object]).at(version))
    };
    insights.iter().filter_map(finding).collect()
}
