//! Plans against a live cluster or a snapshot.

use super::PlanArgs;
use crate::{
    connect::Account,
    output::{Globals, Problem},
    plan::source::bad_file,
};
use noderoll_aws::access::{AccessEntries, ProfileRoles};
use noderoll_core::{
    Code, Finding,
    access::{AccessPlan, Admins, AuthMap, Facts, Observed, Principal, RunningNode, Wish, plan},
    fleet::AuthenticationMode as Mode,
    kube::{Kind, NODEGROUP_LABEL, Object},
};
use noderoll_engine::access::survey;
use noderoll_files::Snapshot;
use noderoll_kubernetes::{
    auth_map::KubeAuthMaps,
    connect::{Connection, Signer},
};
use noderoll_ports::{SystemClock, access::Site};
use std::{collections::BTreeSet, path::Path, sync::Arc};

pub async fn live(
    args: &PlanArgs,
    globals: &Globals,
    name: &str,
    wish: &Wish<'_>,
) -> Result<(Observed, AccessPlan), Problem> {
    let account = Account::open(globals).await?;
    globals.announce(account.place(Some(name)));
    let (cluster, aws) = (account.cluster(name).await?, account.config);
    let entries = AccessEntries::new(&aws, name);
    let connection = match (args.kubeconfig.as_deref(), args.context.as_deref()) {
        (None, None) => {
            Connection::eks(&cluster, Signer::new(aws.credentials_provider(), aws.region())?)?
        }
        (file, context) => Connection::like_kubectl(file, context)
            .map_err(|error| Problem::BadInput(error.to_string()))?,
    };
    let site = Site {
        mode: cluster.authentication_mode,
        clock: Arc::new(SystemClock),
        cluster: Arc::new(KubeAuthMaps::new(connection)),
        entries: Arc::new(entries),
        roles: Arc::new(ProfileRoles::new(&aws)),
    };
    // We lack a deployed resource's old properties, so any entry might be its.
    let mut earlier = BTreeSet::new();
    if args.resource.is_some() && site.mode != Mode::ConfigMap {
        earlier.extend(site.entries.principals().await?.iter().map(|arn| Principal::key_of(arn)));
    }
    Ok(survey(&site, wish, &earlier).await?)
}

pub fn snapshot(
    folder: &Path,
    name: &str,
    wish: &Wish,
    globals: &Globals,
) -> Result<(Observed, AccessPlan), Problem> {
    let snapshot = Snapshot::load(folder).map_err(bad_file)?;
    globals.announce_snapshot(&snapshot, Some(name));
    let mut findings = snapshot.remarks.clone();
    let mut not_run = |what: &str, fix: &str| findings.push(Finding::note(Code::NotRun, what, fix));
    let mode = match (snapshot.clusters.get(name), snapshot.cluster_name()) {
        (Some(cluster), _) => cluster.authentication_mode,
        (None, Some(other)) if other != name => {
            let problem = format!("ClusterName is {name}, but the snapshot is of {other}.");
            return Err(Problem::BadInput(problem));
        }
        (None, _) => {
            let fix = "Add the output of `aws eks describe-cluster`.";
            not_run("The authentication mode was not checked, and CONFIG_MAP is assumed.", fix);
            Mode::ConfigMap
        }
    };
    if mode != Mode::Api && snapshot.aws_auth.is_none() {
        let fix = "Add the output of `kubectl -n kube-system get configmap aws-auth -o yaml`.";
        not_run("The snapshot has no aws-auth, so this plan starts from an empty one.", fix);
    }
    if mode != Mode::ConfigMap {
        not_run("Existing access entries were not checked.", "Run without --snapshot.");
    }

    let data = snapshot.aws_auth.clone().unwrap_or_default();
    let map = AuthMap { data, owners: snapshot.aws_auth_owners.clone(), ..AuthMap::default() };
    let facts = Facts {
        admins: Some(Admins::default()),
        nodes: nodes(&snapshot, name),
        gap: Some("the snapshot does not say".to_owned()),
        from_snapshot: true,
    };
    let observed = Observed { mode, map, facts: Some(facts), ..Observed::default() };
    let mut planned = plan(wish, &observed);
    if planned.changes.iter().any(|change| change.before.is_some()) {
        let what = "Admins bound by a ClusterRoleBinding were not checked, only system:masters.";
        not_run(what, "Run without --snapshot.");
    }
    planned.findings.extend(findings);
    planned.findings.sort();
    Ok((observed, planned))
}

/// A snapshot knows the roles only of managed nodes.
fn nodes(snapshot: &Snapshot, cluster: &str) -> Option<Vec<RunningNode>> {
    let running = |object: &Object| {
        let Object::Node(node) = object else { return None };
        let group = node.meta.labels.get(NODEGROUP_LABEL).unwrap_or_default();
        let group = snapshot.node_groups.get(&(cluster.to_owned(), group.to_owned()));
        let role = group.map(|group| Principal::key_of(&group.node_role));
        Some(RunningNode { role: role.filter(|role| !role.is_empty()), ..RunningNode::of(node) })
    };
    Some(snapshot.objects.get(&Kind::Node)?.iter().filter_map(running).collect())
}
