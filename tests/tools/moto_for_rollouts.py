"""Starts moto, with what a whole rollout needs and it lacks."""

from typing import Any
from unittest.mock import patch

from moto import server
from moto.autoscaling.models import InstanceState
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult
from moto.ec2.models.launch_templates import LaunchTemplateVersion
from moto.eks import urls
from moto.eks.responses import EKSResponse

initialise = InstanceState.__init__
groups_template = vars(InstanceState)["launch_template"].fget


def remember_version(state: Any, *arguments: Any, **named: Any) -> None:
    """moto would say that every instance runs the template's default version."""
    initialise(state, *arguments, **named)
    state.version = state.auto_scaling_group.launch_template_version


def own_template(state: Any) -> dict[str, Any]:
    return {**groups_template(state), "Version": state.version}


def no_refreshes(_response: Any) -> Any:
    return ActionResult({"InstanceRefreshes": []})


describe_nodegroup = EKSResponse.describe_nodegroup
describe_cluster = EKSResponse.describe_cluster
updates: dict[str, dict[str, Any]] = {}


def nodegroup_of(response: Any) -> Any:
    names = (response._get_param("name"), response._get_param("nodegroupName"))
    return response.eks_backend.describe_nodegroup(*names)


def without_inventions(response: Any) -> Any:
    """moto makes up an SSH key, a version, and an Auto Scaling group that does not exist."""
    group = nodegroup_of(response)
    group.remote_access, group.resources = None, {}
    group.version = response.eks_backend.describe_cluster(group.cluster_name).version
    group.release_version = f"{group.version}.0-20261120"
    return describe_nodegroup(response)


def with_security_group(response: Any) -> Any:
    """EKS makes one for each cluster. Here it is the first that was given."""
    vpc = response.eks_backend.describe_cluster(response._get_param("name")).resources_vpc_config
    vpc["clusterSecurityGroupId"] = next(iter(vpc.get("securityGroupIds", [])), None)
    return describe_cluster(response)


def update_at_once(response: Any) -> Any:
    group, name = nodegroup_of(response), f"update-{len(updates)}"
    group.launch_template["version"] = response._get_param("launchTemplate")["version"]
    updates[name] = {"id": name, "status": "Successful", "type": "VersionUpdate"}
    updates[name]["createdAt"] = group.created_at
    return ActionResult({"update": updates[name]})


EKS_CALLS: dict[str, Any] = {
    "describe_cluster": with_security_group,
    "describe_nodegroup": without_inventions,
    "update_nodegroup_version": update_at_once,
    "describe_update": lambda it: ActionResult({"update": updates[it._get_param("updateId")]}),
    "list_updates": lambda _: ActionResult({"updateIds": list(updates)}),
    "list_insights": lambda _: ActionResult({"insights": []}),
}
EKS_PATHS = [
    "insights",
    "updates",
    "updates/(?P<updateId>[^/]+)",
    "node-groups/(?P<nodegroupName>[^/]+)/update-version",
]

if __name__ == "__main__":
    for path in EKS_PATHS:
        urls.url_paths[f"{{0}}/clusters/(?P<name>[^/]+)/{path}$"] = urls.response.dispatch
    with (
        patch.multiple(EKSResponse, create=True, **EKS_CALLS),
        # moto cannot launch from a later version that has any.
        patch.object(LaunchTemplateVersion, "user_data", None),
        patch.object(InstanceState, "__init__", remember_version),
        patch.object(InstanceState, "launch_template", property(own_template)),
        patch.object(AutoScalingResponse, "describe_instance_refreshes", no_refreshes, create=True),
    ):
        server.main()
