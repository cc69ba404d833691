//! Asks one API server of several whether it is ready.

use super::{
    KubeCluster,
    transport::{Api, within},
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use noderoll_core::{
    kube::{Kind, Node, Typed},
    some_of,
};
use noderoll_ports::{
    Call, Fault, OrAbsent,
    cluster::{Cluster, Query, Readiness},
};
use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

const ACTION: &str = "get /readyz";
const LIMIT: Duration = Duration::from_secs(8);

pub(super) async fn of_node(server: &KubeCluster, name: &str) -> Call<Readiness> {
    let found = server.list(&Query::all(Kind::Node).named(name)).await?;
    let node = found.iter().find_map(Node::of);
    let Some(address) = node.and_then(|node| node.internal_ip()?.parse::<IpAddr>().ok()) else {
        return Ok(Readiness::NotReady(format!("no node {name} with an internal address exists")));
    };
    let address = SocketAddr::new(address, port(server).await?);
    let api = Api::new(server.connection.at(&address.to_string())?);
    let reply = match within(ACTION, LIMIT, api.get(ACTION, "/readyz?verbose")).await {
        Ok(reply) => reply,
        Err(error) if error.fault == Fault::Denied => return Err(error),
        Err(error) => return Ok(Readiness::NotReady(format!("{address}: {}", error.message))),
    };
    let text = String::from_utf8_lossy(&reply.body);
    let failing: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("[-]")).collect();
    Ok(match reply.code {
        200 if text.contains("[+]etcd ok") => Readiness::Ready,
        200 => Readiness::NotReady(format!("{address} does not check etcd in /readyz")),
        403 => return Err(reply.error()),
        code if failing.is_empty() => Readiness::NotReady(format!("{address} answered {code}")),
        _ => Readiness::NotReady(some_of(failing, 3)),
    })
}

/// Behind a load balancer, the servers' own port can differ from that of the cluster's address.
async fn port(server: &KubeCluster) -> Call<u16> {
    let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
    let slice = server.api.get("get endpointslices", path).await?.json().or_absent()?;
    let stated = slice.and_then(|slice: EndpointSlice| slice.ports?.first()?.port?.try_into().ok());
    Ok(stated.or(server.connection.url().port_u16()).unwrap_or(443))
}
