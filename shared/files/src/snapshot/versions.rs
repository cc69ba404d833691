//! A cluster's add-ons and the versions that EKS offers, as the AWS CLI prints them.

use super::{
    Snapshot, absent,
    aws::{Parsed, Status, keep, parse, shapes},
    read_only,
};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::{
    Minor,
    fleet::{Addon, AddonVersion, EksProblem, Insight, Update},
    inventory::SupportDates,
};
use noderoll_ports::{Call, cloud::Versions};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Catalogue {
    /// By name. Their roles and configuration are not kept.
    pub addons: Option<BTreeMap<String, Addon>>,
    /// From `list-addons`, so that an add-on which was not described is missed.
    pub listed: BTreeSet<String>,
    /// By add-on and Kubernetes version.
    pub offered: BTreeMap<(String, Minor), Vec<AddonVersion>>,
    pub dates: BTreeMap<Minor, SupportDates>,
}

shapes! {
    "camelCase";
    Installed { addon_name: String, addon_version: String, status: Status, health: Option<Health> }
    Health { #[serde(default)] issues: Vec<Issue> }
    Issue { code: String, #[serde(default)] message: String }
    Offer { addon_name: String, #[serde(default)] addon_versions: Vec<Offered> }
    Offered { addon_version: String, #[serde(default)] compatibilities: Vec<Fit> }
    Fit { cluster_version: Parsed<Minor>, #[serde(default)] default_version: bool }
    Support {
        cluster_version: Parsed<Minor>,
        release_date: Option<Timestamp>,
        end_of_standard_support_date: Timestamp,
        end_of_extended_support_date: Timestamp,
    }
}

impl Catalogue {
    /// Whether the key is one that we know.
    pub(super) fn read(&mut self, key: &str, value: &Value) -> Result<bool, String> {
        match key {
            "addon" if value.is_object() => {
                let Installed { addon_name: name, addon_version: version, status, health } =
                    parse(value)?;
                let issues = health.into_iter().flat_map(|it| it.issues);
                let health_issues = issues
                    .map(|it| EksProblem {
                        code: it.code,
                        message: it.message,
                        resources: Vec::new(),
                    })
                    .collect();
                let addon = Addon {
                    name: name.clone(),
                    version,
                    status: status.0,
                    health_issues,
                    ..Addon::default()
                };
                keep(self.addons.get_or_insert_default(), name, addon)?;
            }
            // From list-addons, which alone can say that a cluster has none.
            "addons" if value.as_array().is_some_and(|all| all.iter().all(Value::is_string)) => {
                self.addons.get_or_insert_default();
                self.listed.extend(parse::<Vec<String>>(value)?);
            }
            "addons" => parse::<Vec<Offer>>(value)?.into_iter().for_each(|it| self.offer(it)),
            "clusterVersions" => {
                for it in parse::<Vec<Support>>(value)? {
                    let (version, released) = (it.cluster_version.0, it.release_date);
                    let (standard_ends, extended_ends) =
                        (it.end_of_standard_support_date, it.end_of_extended_support_date);
                    keep(
                        &mut self.dates,
                        version,
                        SupportDates { version, released, standard_ends, extended_ends },
                    )?;
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn offer(&mut self, Offer { addon_name, addon_versions }: Offer) {
        for Offered { addon_version, compatibilities } in addon_versions {
            for fit in compatibilities {
                let all =
                    self.offered.entry((addon_name.clone(), fit.cluster_version.0)).or_default();
                all.retain(|it| it.version != addon_version);
                all.push(AddonVersion {
                    version: addon_version.clone(),
                    is_default: fit.default_version,
                });
            }
        }
    }

    pub(super) fn documents(&self) -> Vec<Value> {
        let is_told =
            !self.listed.is_empty() || self.addons.as_ref().is_some_and(BTreeMap::is_empty);
        let listed = is_told.then(|| json!({"addons": self.listed}));
        let addons = self.addons.iter().flat_map(BTreeMap::values).map(|it| {
            let issues =
                it.health_issues.iter().map(|it| json!({"code": it.code, "message": it.message}));
            json!({"addon": {
                "addonName": it.name,
                "addonVersion": it.version,
                "status": it.status,
                "health": {"issues": Value::from_iter(issues)},
            }})
        });
        let offers = self.offered.iter().map(|((name, minor), all)| {
            let versions = all.iter().map(|it| {
                let fit =
                    json!({"clusterVersion": minor.to_string(), "defaultVersion": it.is_default});
                json!({"addonVersion": it.version, "compatibilities": [fit]})
            });
            json!({"addons": [{"addonName": name, "addonVersions": Value::from_iter(versions)}]})
        });
        let dates = self.dates.values().map(|it| {
            json!({"clusterVersions": [{
                "clusterVersion": it.version.to_string(),
                "releaseDate": it.released,
                "endOfStandardSupportDate": it.standard_ends,
                "endOfExtendedSupportDate": it.extended_ends,
            }]})
        });
        listed.into_iter().chain(addons).chain(offers).chain(dates).collect()
    }
}

#[async_trait]
impl Versions for Snapshot {
    async fn support_dates(&self) -> Call<Vec<SupportDates>> {
        let dates = Some(Vec::from_iter(self.catalogue.dates.values().copied()))
            .filter(|it| !it.is_empty());
        dates.ok_or_else(|| absent("eks:DescribeClusterVersions", "list of Kubernetes versions"))
    }

    async fn addon_names(&self, _: &str) -> Call<Vec<String>> {
        let addons =
            self.catalogue.addons.as_ref().ok_or_else(|| absent("eks:DescribeAddon", "add-ons"))?;
        let names = BTreeSet::from_iter(addons.keys().chain(&self.catalogue.listed));
        Ok(names.into_iter().cloned().collect())
    }

    async fn addon(&self, _: &str, name: &str) -> Call<Addon> {
        let addon = self.catalogue.addons.as_ref().and_then(|all| all.get(name));
        addon.cloned().ok_or_else(|| absent("eks:DescribeAddon", format_args!("add-on {name}")))
    }

    async fn addon_versions(&self, name: &str, kubernetes: Minor) -> Call<Vec<AddonVersion>> {
        let offered = self.catalogue.offered.get(&(name.to_owned(), kubernetes)).cloned();
        offered.ok_or_else(|| {
            absent("eks:DescribeAddonVersions", format_args!("versions of it for {kubernetes}"))
        })
    }

    async fn rollback_insights(&self, _: &str) -> Call<Vec<Insight>> {
        Err(absent("eks:ListInsights", "rollback insights"))
    }

    async fn update_ids(&self, _: &str) -> Call<Vec<String>> {
        Err(absent("eks:ListUpdates", "updates"))
    }

    async fn update(&self, _: &str, _: Option<&str>, _: &str) -> Call<Update> {
        Err(absent("eks:DescribeUpdate", "updates"))
    }

    async fn update_cluster(&self, _: &str, _: Minor, _: bool, _: &str) -> Call<Update> {
        Err(read_only("eks:UpdateClusterVersion"))
    }

    async fn update_addon(&self, _: &str, _: &Addon, _: &str) -> Call<Update> {
        Err(read_only("eks:UpdateAddon"))
    }
}
