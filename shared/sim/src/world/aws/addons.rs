//! EKS add-ons. They have a version and a status, and no pods.

use super::eks::invalid;
use crate::world::{
    World,
    state::{ACCOUNT, Answer, Refusal, State, UpgradeFault, VersionUpdate, WorldEvent, absent},
};
use noderoll_core::{
    Minor, Secret,
    fleet::{Addon, AddonVersion, EksProblem, Update, UpdateStatus},
};
use noderoll_ports::Fault;

const VPC_CNI: &str = "vpc-cni";

/// Made up, in the shape of EKS's: each version is offered for a few minors. The default comes first.
fn usual_versions(name: &str, Minor(minor): Minor) -> Vec<String> {
    let (default, behind, build): (_, _, fn(u32) -> String) = match name {
        "kube-proxy" => (minor, 2, |it| format!("v1.{it}.0-eksbuild.2")),
        "coredns" => (minor / 2, 1, |it| format!("v1.{}.4-eksbuild.1", it - 4)),
        _ => (minor, 2, |it| format!("v1.{}.2-eksbuild.10", it - 13)),
    };
    (default - behind..=default).rev().map(build).collect()
}

impl World {
    /// The VPC CNI with a role and a configuration, CoreDNS, and kube-proxy, each at the default
    /// for the cluster's version.
    pub fn add_usual_addons(&self) {
        for name in [VPC_CNI, "coredns", "kube-proxy"] {
            for minor in (28..=36).map(Minor) {
                let versions = usual_versions(name, minor);
                self.offer_addon(name, minor, &Vec::from_iter(versions.iter().map(String::as_str)));
            }
            let is_cni = name == VPC_CNI;
            self.add_addon(Addon {
                name: name.to_owned(),
                version: usual_versions(name, self.cluster_version()).remove(0),
                status: "ACTIVE".to_owned(),
                role: is_cni.then(|| format!("arn:aws:iam::{ACCOUNT}:role/vpc-cni")),
                configuration: is_cni
                    .then(|| Secret::new(r#"{"env":{"ENABLE_PREFIX_DELEGATION":"true"}}"#)),
                ..Addon::default()
            });
        }
    }

    /// Replaces one of the same name.
    pub fn add_addon(&self, addon: Addon) {
        self.with(|state| state.aws.eks.versions.addons.insert(addon.name.clone(), addon));
    }

    /// The first is the default.
    pub fn offer_addon(&self, name: &str, kubernetes: Minor, versions: &[&str]) {
        let offered = versions
            .iter()
            .map(|it| AddonVersion { version: (*it).to_owned(), is_default: *it == versions[0] });
        self.with(|state| {
            state.aws.eks.versions.offered.insert((name.to_owned(), kubernetes), offered.collect())
        });
    }

    pub fn addon(&self, name: &str) -> Addon {
        self.with(|state| state.aws.eks.versions.addons[name].clone())
    }
}

impl State {
    pub(super) fn find_addon(&self, cluster: &str, name: &str) -> Answer<&Addon> {
        self.aws.eks.find_cluster(cluster)?;
        self.aws.eks.versions.addons.get(name).ok_or_else(|| absent("addon", name))
    }

    pub(super) fn update_addon(
        &mut self,
        cluster: &str,
        wanted: &Addon,
        token: &str,
    ) -> Answer<Update> {
        let (name, to) = (wanted.name.clone(), wanted.version.clone());
        let (addon, request) =
            (self.find_addon(cluster, &name)?, format!("{name} {to} {:?}", wanted.role));
        if let Some(earlier) = self.repeated(token, &request)? {
            return Ok(earlier);
        }
        let offered =
            self.aws.eks.versions.offered.get(&(name.clone(), self.aws.eks.cluster.version));
        let minor = |version: &str| Minor::leading(version).map_or(0, |it| it.0);
        if addon.status == "UPDATING" {
            return Err(Refusal::new(
                Fault::Conflict,
                "ResourceInUseException",
                "Addon cannot be updated as it is in UPDATING state",
            ));
        } else if !offered.is_some_and(|all| all.iter().any(|it| it.version == to)) {
            return Err(invalid("Addon version specified is not supported"));
        } else if name == VPC_CNI && minor(&addon.version).abs_diff(minor(&to)) > 1 {
            return Err(invalid(
                "Updating VPC-CNI can only go up or down 1 minor version at a time",
            ));
        }
        let (update, versions) = (self.blank_update(), &mut self.aws.eks.versions);
        let index = versions.updates.len();
        versions.tokens.insert(token.to_owned(), (request, index));
        versions.updates.push(VersionUpdate {
            addon: Some(name.clone()),
            to,
            force: false,
            update: update.clone(),
        });
        versions.addons.entry(name).and_modify(|addon| addon.status = "UPDATING".to_owned());
        let wanted = wanted.clone();
        self.after(self.timings.eks_addon, move |state| state.finish_addon_update(index, wanted));
        Ok(update)
    }

    fn finish_addon_update(&mut self, index: usize, wanted: Addon) {
        let Addon { name, version, role, configuration, .. } = wanted;
        let fault = self.take_fault(|it| match it {
            UpgradeFault::AddonDegrades(of) | UpgradeFault::AddonUpdateFails(of) => *of == name,
            _ => false,
        });
        let versions = &mut self.aws.eks.versions;
        let (update, Some(addon)) =
            (&mut versions.updates[index].update, versions.addons.get_mut(&name))
        else {
            return;
        };
        if let Some(UpgradeFault::AddonUpdateFails(_)) = fault {
            (update.status, addon.status) = (UpdateStatus::Failed, "UPDATE_FAILED".to_owned());
            return update
                .errors
                .push(problem("ConfigurationConflict", "Conflicts found when trying to apply"));
        }
        // An omitted role is lost, and an omitted configuration kept.
        (update.status, addon.status, addon.health_issues) =
            (UpdateStatus::Successful, "ACTIVE".to_owned(), Vec::new());
        (addon.version, addon.role, addon.configuration) =
            (version.clone(), role, configuration.or(addon.configuration.take()));
        if fault.is_some() {
            self.degrade_addon(&name);
        }
        self.record(WorldEvent::AddonUpdated { name, version });
    }

    pub(super) fn degrade_addon(&mut self, name: &str) {
        if let Some(addon) = self.aws.eks.versions.addons.get_mut(name) {
            addon.status = "DEGRADED".to_owned();
            addon.health_issues = vec![problem(
                "InsufficientNumberOfReplicas",
                "It does not have the desired number of replicas",
            )];
        }
    }
}

fn problem(code: &str, message: &str) -> EksProblem {
    EksProblem { code: code.to_owned(), message: message.to_owned(), resources: Vec::new() }
}
