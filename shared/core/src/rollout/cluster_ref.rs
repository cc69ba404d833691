//! The account, region and cluster that a command or a rollout acts on.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Each part is absent where it could not be learnt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterRef {
    pub account: Option<String>,
    pub region: Option<String>,
    pub cluster: Option<String>,
}

impl ClusterRef {
    /// From the name that a kubeconfig gives a cluster. The AWS CLI writes the cluster's ARN there.
    pub fn named(name: &str) -> Self {
        let own = |text: &str| Some(text.to_owned());
        match name.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", _, "eks", region, account, resource] => {
                let cluster = own(resource.trim_start_matches("cluster/"));
                Self { account: own(account), region: own(region), cluster }
            }
            _ => Self { cluster: own(name), ..Self::default() },
        }
    }

    /// With its gaps filled from `other`.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self {
            account: self.account.or(other.account),
            region: self.region.or(other.region),
            cluster: self.cluster.or(other.cluster),
        }
    }

    /// Group names repeat across accounts and regions, so work must not carry on in another.
    pub fn is_elsewhere(&self, other: &Self) -> bool {
        let differs = |one: &Option<String>, other: &Option<String>| {
            one.is_some() && other.is_some() && one != other
        };
        differs(&self.account, &other.account) || differs(&self.region, &other.region)
    }
}

impl fmt::Display for ClusterRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [account, region, cluster] = [&self.account, &self.region, &self.cluster]
            .map(|it| it.as_deref().unwrap_or("unknown"));
        write!(f, "account {account}, region {region}, cluster {cluster}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_gives_all_three_and_an_unknown_part_contradicts_nothing() {
        let shop = ClusterRef::named("arn:aws:eks:eu-west-1:111122223333:cluster/shop");
        assert_eq!(shop.to_string(), "account 111122223333, region eu-west-1, cluster shop");
        assert!(!shop.is_elsewhere(&ClusterRef::named("kops.example.com")));
        assert!(
            shop.is_elsewhere(&ClusterRef::named(
                "arn:aws:eks:us-east-1:111122223333:cluster/shop"
            ))
        );
    }
}
