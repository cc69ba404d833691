//! Where in the VPC a function could reach a cluster's API from.

use crate::{
    Directory, During,
    cloud::{
        compute::API,
        signed::{List, SignedClient, numbered},
    },
};
use noderoll_core::stack::Endpoint;
use noderoll_ports::Call;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    #[serde(default)]
    subnet_set: List<Subnet>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subnet {
    subnet_id: String,
    availability_zone: String,
    #[serde(default)]
    map_public_ip_on_launch: bool,
}

impl Directory {
    pub async fn endpoint(&self, cluster: &str) -> Call<Endpoint> {
        let request = aws_sdk_eks::Client::new(&self.0).describe_cluster().name(cluster);
        let cluster = request.send().await.during("eks:DescribeCluster")?.cluster;
        let Some(vpc) = cluster.and_then(|cluster| cluster.resources_vpc_config) else {
            return Ok(Endpoint { is_open: true, ..Endpoint::default() });
        };
        let ranges = vpc.public_access_cidrs();
        Ok(Endpoint {
            is_open: vpc.endpoint_public_access
                && (ranges.is_empty() || ranges.iter().any(|range| range == "0.0.0.0/0")),
            is_private: vpc.endpoint_private_access,
            security_group: vpc.cluster_security_group_id,
            subnets: vpc.subnet_ids.unwrap_or_default(),
        })
    }

    /// Those of `ids` that give out no public address, in that order and with their zones. A
    /// function never has one, so from a public subnet it would reach nothing outside.
    pub async fn private_subnets(&self, ids: &[String]) -> Call<Vec<(String, String)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let parameters = numbered("SubnetId", ids);
        let reply: Reply =
            SignedClient::new(&self.0).query(API, "DescribeSubnets", &parameters).await?;
        let mut subnets = reply.subnet_set.items;
        subnets.retain(|subnet| !subnet.map_public_ip_on_launch);
        subnets.sort_by_key(|subnet| ids.iter().position(|id| *id == subnet.subnet_id));
        Ok(subnets.into_iter().map(|it| (it.subnet_id, it.availability_zone)).collect())
    }
}
