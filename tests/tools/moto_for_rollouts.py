"""Starts moto, with the two things that a whole rollout needs and it lacks."""

from typing import Any
from unittest.mock import patch

from moto import server
from moto.autoscaling.models import InstanceState
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult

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


if __name__ == "__main__":
    with (
        patch.object(InstanceState, "__init__", remember_version),
        patch.object(InstanceState, "launch_template", property(own_template)),
        patch.object(AutoScalingResponse, "describe_instance_refreshes", no_refreshes, create=True),
    ):
        server.main()
