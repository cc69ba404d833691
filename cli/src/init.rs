//! `noderoll init`.

use crate::{
    connect::{Account, KubeconfigArgs},
    output::{Exit, Format, Globals, Problem},
    terminal::tell,
};
use clap::builder::NonEmptyStringValueParser;
use noderoll_aws::access::ProfileRoles;
use noderoll_core::{
    GroupName, counted,
    fleet::TemplateRef,
    ownership::{cluster_tag, managing_node_group},
    preflight::Mode,
    printable,
    rollout::RolloutSpec,
    stack::{FoundGroup, Parameters},
};
use noderoll_engine::rollout::{node_roles, prepare, prove_access};
use noderoll_kubernetes::cluster::cluster;
use noderoll_ports::{cloud::Cloud, cluster::Cluster};
use std::{
    collections::BTreeSet,
    io::{Write, stdout},
    sync::Arc,
};

/// Prints the stack's parameters for a cluster. Deploying them moves no node
#[derive(clap::Args)]
#[command(after_help = "Example:
  noderoll init --cluster shop > parameters.yaml
  sam deploy --parameter-overrides file://parameters.yaml")]
pub struct Args {
    /// The EKS cluster
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster: String,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

pub async fn run(args: Args, globals: &Globals) -> Exit {
    let (account, name) = (Account::open(globals).await?, args.cluster.as_str());
    let mode = account.cluster(name).await?.authentication_mode;
    let mut kubernetes = args.kubeconfig.connect(&account, Some(name), globals).await?.map(cluster);
    if let Ok(connected) = &kubernetes
        && let Err(error) = prove_access(&**connected).await
    {
        kubernetes = Err(error);
    }
    let (mut groups, mut subnets) = find_groups(&account, name).await?;
    for group in &mut groups {
        group.obstacle = obstacle(&account.cloud, kubernetes.as_ref().ok(), name, group).await?;
    }

    let mut result = Parameters::new(name, mode, &groups);
    let endpoint = account.directory().endpoint(name).await?;
    if !endpoint.is_open {
        // The nodes' subnets come first: they are known to reach both the API and AWS.
        subnets.extend(endpoint.subnets.iter().cloned());
        let mut seen = BTreeSet::new();
        subnets.retain(|id| seen.insert(id.clone()));
        result.reach(&endpoint, &account.directory().private_subnets(&subnets).await?);
    }
    if let Err(error) = kubernetes {
        result.notes.push(format!("Only AWS was asked what the nodes run: {error}"));
    }
    match globals.output {
        Format::Json => globals.print(&result, []),
        Format::Text => print_yaml(&result),
    }
    Ok(true)
}

/// With the subnets of their nodes.
async fn find_groups(
    account: &Account,
    cluster: &str,
) -> Result<(Vec<FoundGroup>, Vec<String>), Problem> {
    let (cloud, mut groups, mut subnets) = (&account.cloud, Vec::new(), Vec::new());
    let found = |name, template: Option<&TemplateRef>, roles| FoundGroup {
        name,
        version: template.map(|template| template.version),
        obstacle: None,
        roles,
    };
    for name in cloud.eks.node_group_names(cluster).await? {
        let group = cloud.eks.node_group(cluster, &name).await?;
        groups.push(found(GroupName::Managed(name), group.template.as_ref(), BTreeSet::new()));
        subnets.extend(group.subnets);
    }
    let profiles = ProfileRoles::new(&account.config);
    for group in cloud.scaling.groups_tagged(&cluster_tag(cluster), None).await? {
        if managing_node_group(&group.tags).is_none() {
            let roles = node_roles(&profiles, &group).await?;
            groups.push(found(
                GroupName::SelfManaged(group.name),
                group.source.own_template(),
                roles,
            ));
            subnets.extend(group.subnets);
        }
    }
    Ok((groups, subnets))
}

/// Makes the plan that the stack would make.
async fn obstacle(
    cloud: &Cloud,
    kubernetes: Option<&Arc<dyn Cluster>>,
    cluster: &str,
    group: &FoundGroup,
) -> Result<Option<String>, Problem> {
    let mut spec = RolloutSpec { cluster: Some(cluster.to_owned()), ..RolloutSpec::default() };
    spec.groups.push(group.name.clone());
    spec.versions.extend(group.version.map(|version| (group.name.clone(), version)));
    spec.preflight.mode = Mode::Off;
    let plan = prepare(cloud, kubernetes, &spec).await?;
    Ok(match plan.steps.first() {
        Some(step) => Some(format!(
            "A deploy would replace {} there. Add {} when you want that.",
            counted(step.nodes as usize, "node"),
            group.entry()
        )),
        None => plan.refusal().map(|refusal| refusal.message),
    })
}

/// The lines are never wrapped, since they are a file's.
fn print_yaml(Parameters { parameters, notes }: &Parameters) {
    for (name, value) in parameters {
        let quoted = serde_json::Value::from(value.as_str()).to_string();
        writeln!(stdout(), "{name}: {}", printable(&quoted)).ok();
    }
    notes.iter().for_each(|note| tell(note));
}
