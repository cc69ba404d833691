//! For a person at the command: whose credentials these are, and what names there are.

use crate::{
    During, SdkConfig,
    cloud::{endpoint::Service, signed::SignedClient},
};
use aws_sdk_cloudformation::types::StackStatus;
use noderoll_ports::Call;
use serde::Deserialize;

const STS: Service = Service { id: "STS", host: "sts", iam_prefix: "sts" };
/// Names only go into a hint, which is not worth the whole of a large account.
const MOST_NAMES: usize = 1000;

#[derive(Clone)]
pub struct Directory(pub SdkConfig);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Identity {
    pub account: String,
    pub arn: String,
}

impl Directory {
    /// It needs no permission.
    pub async fn identity(&self) -> Call<Identity> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(rename = "GetCallerIdentityResult")]
            identity: Identity,
        }
        let client = SignedClient::new(&self.0);
        Ok(client.query::<Answer>((STS, "2011-06-15"), "GetCallerIdentity", &[]).await?.identity)
    }

    pub async fn clusters(&self) -> Call<Vec<String>> {
        let pages = aws_sdk_eks::Client::new(&self.0).list_clusters().into_paginator();
        pages.items().send().try_collect().await.during("eks:ListClusters")
    }

    pub async fn scaling_groups(&self) -> Call<Vec<String>> {
        const ACTION: &str = "autoscaling:DescribeAutoScalingGroups";
        let request = aws_sdk_autoscaling::Client::new(&self.0).describe_auto_scaling_groups();
        let (mut groups, mut names) =
            (request.max_records(100).into_paginator().items().send(), Vec::new());
        while let Some(group) =
            groups.try_next().await.during(ACTION)?.filter(|_| names.len() < MOST_NAMES)
        {
            names.extend(group.auto_scaling_group_name);
        }
        Ok(names)
    }

    pub async fn stacks(&self) -> Call<Vec<String>> {
        const ACTION: &str = "cloudformation:ListStacks";
        let live = StackStatus::values().iter().filter(|status| **status != "DELETE_COMPLETE");
        let request = aws_sdk_cloudformation::Client::new(&self.0).list_stacks();
        let request = request.set_stack_status_filter(Some(live.map(|it| (*it).into()).collect()));
        let (mut stacks, mut names) = (request.into_paginator().items().send(), Vec::new());
        while let Some(stack) =
            stacks.try_next().await.during(ACTION)?.filter(|_| names.len() < MOST_NAMES)
        {
            names.extend(stack.stack_name);
        }
        Ok(names)
    }
}
