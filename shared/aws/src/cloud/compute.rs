//! EC2.

use super::{
    endpoint::Service,
    signed::{List, Page, Parameters, SignedClient, numbered},
};
use async_trait::async_trait;
use jiff::Timestamp;
use noderoll_core::{
    TemplateVersion,
    fleet::{Instance, LaunchTemplateVersion, Subnet},
};
use noderoll_ports::{Call, CallError, Fault, cloud::Compute};
use serde::{Deserialize, de::IgnoredAny};
use std::sync::Arc;

pub const EC2: Service = Service { id: "EC2", host: "ec2", iam_prefix: "ec2" };
pub(crate) const API: (Service, &str) = (EC2, "2016-11-15");
/// The most values that EC2 takes in the filters of one call.
const FILTER_VALUES: usize = 200;
const SSM_ALIAS: &str = "resolve:ssm:";

pub struct Ec2(pub Arc<SignedClient>);

#[async_trait]
impl Compute for Ec2 {
    async fn template_version(
        &self,
        template: &str,
        version: TemplateVersion,
    ) -> Call<LaunchTemplateVersion> {
        let found = self.describe_version(template, version, false).await?;
        let mut image = found.launch_template_data.image_id;
        // A resolved answer does not say that there was an alias, so it takes two calls.
        let image_from_ssm = image.as_ref().is_some_and(|image| image.starts_with(SSM_ALIAS));
        if image_from_ssm {
            let same = TemplateVersion::Number(found.version_number);
            let resolved = self.describe_version(template, same, true).await?;
            image = resolved.launch_template_data.image_id.filter(|id| !id.starts_with(SSM_ALIAS));
        }
        Ok(LaunchTemplateVersion {
            id: found.launch_template_id,
            name: found.launch_template_name,
            number: found.version_number,
            is_default: found.default_version,
            image,
            image_from_ssm,
            instance_type: found.launch_template_data.instance_type,
        })
    }

    async fn instances(&self, ids: &[String]) -> Call<Vec<Instance>> {
        let mut pages: Vec<InstancePage> = Vec::new();
        for batch in ids.chunks(FILTER_VALUES) {
            pages.extend(self.describe_instances(batch).await?);
        }
        let reservations = pages.into_iter().flat_map(|page| page.reservation_set.items);
        Ok(reservations.flat_map(|one| one.instances_set.items).map(Instance::from).collect())
    }

    async fn subnets(&self, ids: &[String]) -> Call<Vec<Subnet>> {
        let pages: Vec<SubnetPage> = self.filtered("DescribeSubnets", "subnet-id", ids).await?;
        let subnets = pages.into_iter().flat_map(|page| page.subnet_set.items);
        Ok(subnets
            .map(|subnet| Subnet {
                id: subnet.subnet_id,
                zone: subnet.availability_zone,
                free_addresses: subnet.available_ip_address_count,
            })
            .collect())
    }

    async fn terminate_instance(&self, id: &str) -> Call<()> {
        let instance = numbered("InstanceId", &[id]);
        self.0.query::<IgnoredAny>(API, "TerminateInstances", &instance).await.map(drop)
    }
}

impl Ec2 {
    /// While a zone is impaired, EC2 answers only calls that name instances outside it. But one id
    /// that it does not know fails such a call, so those are left out, or else a filter is used.
    async fn describe_instances(&self, ids: &[String]) -> Call<Vec<InstancePage>> {
        const OPERATION: &str = "DescribeInstances";
        let mut ids = ids.to_vec();
        while !ids.is_empty() {
            let error = match self.0.query_pages(API, OPERATION, numbered("InstanceId", &ids)).await
            {
                Err(error) if error.message.starts_with("InvalidInstanceID") => error,
                answer => return answer,
            };
            let named = ids.len();
            ids.retain(|id| !error.message.split(['\'', ',', ' ', '"']).any(|word| word == id));
            if ids.len() == named {
                break;
            }
        }
        self.filtered(OPERATION, "instance-id", &ids).await
    }

    async fn describe_version(
        &self,
        template: &str,
        version: TemplateVersion,
        resolve_alias: bool,
    ) -> Call<VersionItem> {
        const OPERATION: &str = "DescribeLaunchTemplateVersions";
        let key = if is_template_id(template) { "LaunchTemplateId" } else { "LaunchTemplateName" };
        let parameters = vec![
            (key.to_owned(), template.to_owned()),
            ("LaunchTemplateVersion.1".to_owned(), version.to_string()),
            ("ResolveAlias".to_owned(), resolve_alias.to_string()),
        ];
        let pages: Vec<VersionPage> = self.0.query_pages(API, OPERATION, parameters).await?;
        let mut found = pages.into_iter().flat_map(|page| page.launch_template_version_set.items);
        found.next().ok_or_else(|| {
            let message = format!("launch template {template} has no version {version}");
            CallError::new(EC2.action(OPERATION), Fault::NotFound, message)
        })
    }

    /// Asking by id would fail the whole call for one unknown id; a filter leaves it out.
    /// No ids make no call, where EC2 would list the whole account.
    async fn filtered<T: Page>(
        &self,
        operation: &str,
        filter: &str,
        ids: &[String],
    ) -> Call<Vec<T>> {
        let mut pages = Vec::new();
        for batch in ids.chunks(FILTER_VALUES) {
            let mut parameters: Parameters = numbered("Filter.1.Value", batch);
            parameters.push(("Filter.1.Name".to_owned(), filter.to_owned()));
            pages.extend(self.0.query_pages(API, operation, parameters).await?);
        }
        Ok(pages)
    }
}

/// People also name templates `lt-workers`.
fn is_template_id(template: &str) -> bool {
    let digits = template.strip_prefix("lt-").unwrap_or_default();
    digits.len() == 17 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionPage {
    #[serde(default)]
    launch_template_version_set: List<VersionItem>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionItem {
    launch_template_id: String,
    launch_template_name: String,
    version_number: u64,
    #[serde(default)]
    default_version: bool,
    #[serde(default)]
    launch_template_data: TemplateData,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TemplateData {
    image_id: Option<String>,
    instance_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstancePage {
    /// Required, so that some other document never reads as "these instances are gone".
    reservation_set: List<Reservation>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    #[serde(default)]
    instances_set: List<InstanceItem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceItem {
    instance_id: String,
    #[serde(default)]
    image_id: String,
    instance_state: State,
    launch_time: Timestamp,
    platform: Option<String>,
    private_dns_name: Option<String>,
    iam_instance_profile: Option<Profile>,
    #[serde(default)]
    tag_set: List<Tag>,
}

#[derive(Deserialize)]
struct State {
    name: String,
}

#[derive(Deserialize)]
struct Profile {
    arn: Option<String>,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

impl From<InstanceItem> for Instance {
    fn from(item: InstanceItem) -> Self {
        Self {
            id: item.instance_id,
            image: item.image_id,
            state: item.instance_state.name,
            launched: item.launch_time,
            windows: item.platform.is_some_and(|name| name.eq_ignore_ascii_case("windows")),
            private_dns_name: item.private_dns_name.filter(|name| !name.is_empty()),
            instance_profile: item.iam_instance_profile.and_then(|profile| profile.arn),
            tags: item.tag_set.items.into_iter().map(|tag| (tag.key, tag.value)).collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubnetPage {
    subnet_set: List<SubnetItem>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubnetItem {
    subnet_id: String,
    availability_zone: String,
    #[serde(default)]
    available_ip_address_count: u32,
}

impl Page for VersionPage {
    fn next_token(&self) -> Option<&str> {
        self.next_token.as_deref()
    }
}

impl Page for InstancePage {
    fn next_token(&self) -> Option<&str> {
        self.next_token.as_deref()
    }
}

impl Page for SubnetPage {
    fn next_token(&self) -> Option<&str> {
        self.next_token.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_starts_like_an_id_is_a_name() {
        assert!(is_template_id("lt-0123456789abcdef0"));
        for name in ["lt-workers", "lt-2026", "lt-workers-blue-0001", "workers"] {
            assert!(!is_template_id(name), "{name}");
        }
    }

    #[test]
    fn an_indented_reply_with_empty_elements_is_read() {
        let reply = "<DescribeInstancesResponse>
          <reservationSet>
            <item>
              <groupSet/>
              <instancesSet>
                <item>
                  <instanceId>i-1</instanceId>
                  <instanceState><code>48</code><name>terminated</name></instanceState>
                  <privateDnsName/>
                  <launchTime>2026-12-01T10:00:00.000Z</launchTime>
                  <tagSet>
                    <item><key>team</key><value>R&amp;D</value></item>
                    <item><key>managed</key><value/></item>
                  </tagSet>
                </item>
              </instancesSet>
            </item>
            <item>
              <instancesSet>
              </instancesSet>
            </item>
          </reservationSet>
        </DescribeInstancesResponse>";
        let page: InstancePage = quick_xml::de::from_str(reply).unwrap();
        let items = page.reservation_set.items.into_iter().flat_map(|r| r.instances_set.items);
        let [instance] = &items.map(Instance::from).collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!((instance.state.as_str(), &instance.private_dns_name), ("terminated", &None));
        assert_eq!((&*instance.tags["team"], &*instance.tags["managed"]), ("R&D", ""));
    }
}
