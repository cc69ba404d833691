"""Starts ministack, with what our template needs and it lacks, and with named callers."""

from typing import Any

from ministack import app
from ministack.services import lambda_svc
from ministack.services.cloudformation import changesets, engine, handlers, provisioners, stacks

evaluate_conditions = engine._evaluate_conditions
execution_credentials = lambda_svc.execution_credentials


def evaluate_resolved(template: dict[str, Any], parameters: dict[str, Any]) -> Any:
    """Passes each Fn::Equals operand through ministack's own resolver first."""

    def resolved(node: Any) -> Any:
        match node:
            case {"Fn::Equals": operands}:
                resolve = engine._resolve_refs
                return {
                    "Fn::Equals": [resolve(o, {}, parameters, {}, {}, "", "") for o in operands]
                }
            case dict():
                return {key: resolved(value) for key, value in node.items()}
            case list():
                return [resolved(item) for item in node]
        return node

    conditions = resolved(template.get("Conditions", {}))
    return evaluate_conditions({**template, "Conditions": conditions}, parameters)


def named_credentials(config: dict[str, Any]) -> dict[str, str]:
    """Puts the function's name in its session token, so that its calls can be told apart."""
    return {**execution_credentials(config), "AWS_SESSION_TOKEN": config["FunctionName"]}


def access_entry(_id: str, properties: dict[str, Any], _stack: str) -> tuple[str, dict[str, str]]:
    """Makes nothing: the test cluster takes every EKS token as the group `noderoll`."""
    return f"{properties['PrincipalArn']}|{properties['ClusterName']}", {}


if __name__ == "__main__":
    provisioners._RESOURCE_HANDLERS["AWS::EKS::AccessEntry"] = {
        "create": access_entry,
        "delete": lambda _id, _properties: None,
    }
    for module in (engine, changesets, handlers, stacks):
        module._evaluate_conditions = evaluate_resolved
    lambda_svc.execution_credentials = named_credentials
    app.main()
