//! Takes one add-on along a path, through versions that fit both sides of each hop.

use super::{AddonChoice, Goal, Leg, Path, skew::is_within_skew};
use crate::{
    Code, Finding, GroupName, Minor, Severity,
    fleet::{AddonVersion, version_numbers as numbers},
    some_of,
};
use std::collections::BTreeMap;

pub(super) const KUBE_PROXY: &str = "kube-proxy";
/// EKS moves it by one of its own minors at a time.
pub(super) const VPC_CNI: &str = "vpc-cni";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddonOffer {
    pub name: String,
    pub version: String,
    /// For each Kubernetes version on the path, in no order. Absent where that is unknown.
    pub offered: BTreeMap<Minor, Vec<AddonVersion>>,
    pub choice: Option<AddonChoice>,
    /// The workload of a copy that EKS does not manage, and that is only checked.
    pub own_copy: Option<String>,
}

pub(super) struct AddonPath<'a> {
    offer: &'a AddonOffer,
    goal: Goal,
    /// What it runs at this point of the path, and what it is to end with.
    version: &'a str,
    last: &'a str,
    is_kept: bool,
}

impl<'a> AddonPath<'a> {
    pub fn new(offer: &'a AddonOffer, goal: Goal, path: &mut Path) -> Self {
        let is_kept = offer.own_copy.is_some()
            || offer.choice == Some(AddonChoice::Keep)
            || !offer.offered.contains_key(&goal.version);
        let version = &*offer.version;
        let mut this = Self { offer, goal, version, last: version, is_kept };
        this.last = match &offer.choice {
            _ if is_kept => version,
            Some(AddonChoice::Version(asked)) if this.fits(asked, goal.version) => asked,
            Some(AddonChoice::Version(asked)) => {
                let mut offered = this.fitting(goal.version);
                offered.reverse();
                let message =
                    format!("EKS does not offer {} {asked} for {}.", offer.name, goal.version);
                let fix =
                    format!("Take it out of Addons, or choose from: {}.", some_of(offered, 3));
                this.report(
                    (Severity::Blocker, Code::VersionNotOffered),
                    message,
                    fix,
                    goal.version,
                    path,
                );
                version
            }
            _ => this.usual(goal.version).unwrap_or(version),
        };
        this
    }

    pub fn before_hop(&mut self, at: Minor, next: Minor, path: &mut Path) {
        if !self.is_kept && !self.fits(self.version, next) {
            let ours = self.reachable(at);
            let pick = |suits: &dyn Fn(&str) -> bool| {
                let suited = || ours.iter().copied().filter(|it| suits(it));
                suited().rfind(|it| numbers(it) <= numbers(self.last)).or(suited().next())
            };
            let bridge = pick(&|it| self.fits(it, next));
            let is_illegal = !self.is_legal(self.version, next);
            if let Some(version) = bridge.or(pick(&|it| is_illegal && self.is_legal(it, next))) {
                self.go_to(version, at, path);
            }
        }
        if !self.is_legal(self.version, next) {
            let message = format!(
                "{} runs {}, which Kubernetes does not allow with a {next} control plane.",
                self.reference(),
                self.version
            );
            let fix = format!("Bring it to a version of {} first.", at.min(next));
            self.report((Severity::Blocker, Code::WouldBreakSkew), message, fix, next, path);
        }
    }

    pub fn after_hop(&mut self, at: Minor, path: &mut Path) {
        if self.fits(self.version, at) {
            return;
        }
        let (name, version) = (self.reference(), self.version);
        let successor =
            Some(self.last).filter(|it| self.reachable(at).contains(it)).or_else(|| self.usual(at));
        let (severity, message, fix) = match successor.filter(|_| !self.is_kept) {
            Some(successor) => {
                self.go_to(successor, at, path);
                // Its versions follow the cluster's, and the skew policy covers the time between.
                if self.offer.name == KUBE_PROXY {
                    return;
                }
                let message = format!(
                    "No version of {name} fits both {at} and the version before, so {version} runs \
                     on {at} until it is updated, straight after the control plane."
                );
                (Severity::Warning, message, "Check its release notes.")
            }
            None if self.is_kept => (
                Severity::Warning,
                format!("{name} stays on {version}, which EKS does not offer for {at}."),
                "Check that it works there, or update it.",
            ),
            None => (
                Severity::Blocker,
                format!("EKS offers no version of {name} for {at} that follows {version}."),
                "Wait for one, or give the add-on the version keep in Addons.",
            ),
        };
        self.report((severity, Code::AddonIncompatible), message, fix.to_owned(), at, path);
    }

    pub fn finish(&mut self, path: &mut Path) {
        let (version, at) = (self.version, self.goal.version);
        // A bridge may have taken it past the default, and only a choice goes back from there.
        let is_far_enough = self.goal.is_downgrade || numbers(version) > numbers(self.last);
        let stays = self.offer.choice.is_none() && is_far_enough && self.fits(version, at);
        if !stays && self.fits(self.last, at) {
            self.go_to(self.last, at, path);
        }
        self.after_hop(at, path);
        if self.offer.own_copy.is_some() {
            let message =
                format!("EKS does not manage {}, so it stays on {version}.", self.reference());
            let fix = "Update it with the tool that installed it.".to_owned();
            self.report((Severity::Note, Code::AddonIncompatible), message, fix, at, path);
        }
    }

    /// EKS's default, unless the add-on fits as it is and is no older.
    fn usual(&self, at: Minor) -> Option<&'a str> {
        let (reachable, offered) = (self.reachable(at), self.offer.offered.get(&at)?);
        let is_default =
            |version: &&str| offered.iter().any(|it| it.is_default && it.version == *version);
        let default = reachable.iter().copied().rfind(is_default);
        let own = Some(self.version).filter(|it| self.fits(it, at));
        match self.goal.is_downgrade {
            true => own.or(default).or(reachable.last().copied()),
            false => default.or(own).or(reachable.first().copied()),
        }
    }

    fn go_to(&mut self, version: &'a str, at: Minor, path: &mut Path) {
        let minor = |version: &str| numbers(version).into_iter().take(2).collect::<Vec<_>>();
        let mut stops = Vec::new();
        if let (VPC_CNI, [major, from], [other, to]) =
            (&*self.offer.name, &minor(self.version)[..], &minor(version)[..])
            && major == other
        {
            for between in from.min(to).saturating_add(1)..*from.max(to) {
                match self.fitting(at).into_iter().rfind(|it| minor(it) == [*major, between]) {
                    Some(stop) => stops.push(stop),
                    None => {
                        let message = format!(
                            "{} moves one minor at a time, and EKS offers no {major}.{between} for {at}.",
                            self.reference()
                        );
                        let fix =
                            format!("Update it to {version} yourself, or give {VPC_CNI}=keep.");
                        return self.report(
                            (Severity::Blocker, Code::VersionNotOffered),
                            message,
                            fix,
                            at,
                            path,
                        );
                    }
                }
            }
            if to < from {
                stops.reverse();
            }
        }
        for stop in stops.into_iter().chain([version]) {
            let (name, from) =
                (self.offer.name.clone(), std::mem::replace(&mut self.version, stop));
            let leg = || Leg::Addon { name, from: from.to_owned(), to: stop.to_owned() };
            path.legs.extend((from != stop).then(leg));
        }
    }

    /// Oldest first.
    fn fitting(&self, at: Minor) -> Vec<&'a str> {
        let offered = self.offer.offered.get(&at).into_iter().flatten().map(|it| &*it.version);
        let mut fitting = Vec::from_iter(offered.filter(|it| self.is_legal(it, at)));
        fitting.sort_by_cached_key(|it| numbers(it));
        fitting
    }

    /// An upgrade lowers no add-on by itself.
    fn reachable(&self, at: Minor) -> Vec<&'a str> {
        let mut fitting = self.fitting(at);
        fitting.retain(|it| self.goal.is_downgrade || numbers(it) >= numbers(self.version));
        fitting
    }

    fn fits(&self, version: &str, at: Minor) -> bool {
        // An image's tag has a build number of its own, or none.
        let is_same = |it: &AddonVersion| match self.offer.own_copy {
            Some(_) => numbers(&it.version).iter().take(2).eq(numbers(version).iter().take(2)),
            None => it.version == version,
        };
        self.is_legal(version, at)
            && self.offer.offered.get(&at).is_none_or(|all| all.iter().any(is_same))
    }

    fn is_legal(&self, version: &str, at: Minor) -> bool {
        self.offer.name != KUBE_PROXY
            || Minor::leading(version).is_none_or(|it| is_within_skew(it, at))
    }

    fn reference(&self) -> String {
        let managed = || GroupName::Addon(self.offer.name.clone()).to_string();
        self.offer.own_copy.clone().unwrap_or_else(managed)
    }

    /// Adds a finding, unless the add-on has one as grave already.
    fn report(
        &self,
        (severity, code): (Severity, Code),
        message: String,
        fix: String,
        at: Minor,
        path: &mut Path,
    ) {
        let object = self.reference();
        let is_graver = |it: &Finding| it.objects.contains(&object) && it.severity <= severity;
        if !path.findings.iter().any(is_graver) {
            path.findings.push(Finding::new(severity, code, message, fix).about([object]).at(at));
        }
    }
}
