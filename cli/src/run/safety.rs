//! Reads what says whether this process, on this machine, may do the work.

use crate::{connect::Account, output::Problem, rollouts::site::InCluster};
use jiff::Timestamp;
use noderoll_core::{
    Finding,
    kube::{Kind, Node, Pod, Typed},
    rollout::{Plan, Record, clock_skew},
};
use noderoll_ports::{
    Call,
    cluster::{Cluster, Query},
};
use std::{env, sync::Arc};

pub async fn add_refusals(site: &InCluster, plan: &mut Plan) -> Call<()> {
    plan.refuse_downtime();
    if let Some(node) = own_node(&*site.cluster).await? {
        plan.refuse_own_node(&node);
    }
    wrong_clock(site).await.into_iter().for_each(|finding| plan.lead_with(finding));
    Ok(())
}

pub async fn check_may_carry_on(
    site: &InCluster,
    record: &Record,
    account: &Account,
) -> Result<(), Problem> {
    let Record { id, acts_on, .. } = record;
    if acts_on.is_elsewhere(&account.place(None)) {
        return Err(Problem::Failed(format!(
            "Rollout {id} acts on {acts_on}. Use credentials and a region for that."
        )));
    }
    wrong_clock(site).await.map_or(Ok(()), |finding| Err(Problem::Failed(finding.to_string())))
}

async fn wrong_clock(site: &InCluster) -> Option<Finding> {
    let (asked, caller) = (Timestamp::now(), site.cluster.caller().await);
    clock_skew(caller.ok()??.at, asked..=Timestamp::now())
}

/// A CI job often runs in a pod, whose host name is the pod's name.
async fn own_node(cluster: &dyn Cluster) -> Call<Option<Arc<Node>>> {
    let Ok(name) = env::var("KUBERNETES_SERVICE_HOST").and(env::var("HOSTNAME")) else {
        return Ok(None);
    };
    let pods = cluster.list(&Query::all(Kind::Pod).named(&name)).await?;
    let Some(node) = pods.iter().filter_map(Pod::of).find_map(|pod| pod.node.clone()) else {
        return Ok(None);
    };
    Ok(cluster.list(&Query::all(Kind::Node).named(&node)).await?.iter().find_map(Node::of))
}
