"""Holds recorded calls and their replies to botocore's model of EKS: judge_eks_calls.py FILE"""

import json
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import botocore.session
from botocore.validate import validate_parameters

MODEL = botocore.session.get_session().get_service_model("eks")


def conform(value: Any, shape: Any) -> Any:
    """Gives the value by member names, and checks the enums, which botocore does not."""
    if shape.type_name == "structure":
        names = {it.serialization.get("name", name): name for name, it in shape.members.items()}
        present = {names[key]: it for key, it in value.items() if it is not None}
        return {name: conform(it, shape.members[name]) for name, it in present.items()}
    if shape.type_name == "list":
        return [conform(it, shape.member) for it in value]
    if shape.type_name == "boolean" and value in ("true", "false"):
        return value == "true"
    if shape.type_name == "string" and shape.enum and value not in shape.enum:
        raise ValueError(f"{value} is no {shape.name}")
    if shape.type_name == "timestamp":
        return str(value)
    return value


def judge(call: dict[str, Any]) -> str:
    address = urlsplit(call["uri"])
    for name in MODEL.operation_names:
        operation = MODEL.operation_model(name)
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation.http["requestUri"])
        path = re.fullmatch(pattern, address.path)
        if path and operation.http["method"] == call["method"]:
            request = path.groupdict() | dict(parse_qsl(address.query)) | (call["body"] or {})
            reply = call["reply"] or {}
            for value, shape in (request, operation.input_shape), (reply, operation.output_shape):
                if shape is None:
                    raise ValueError(f"botocore has no shape for {name}")
                validate_parameters(conform(value, shape), shape)
            return str(name)
    raise ValueError(f"EKS has no {call['method']} {address.path}")


if __name__ == "__main__":
    calls = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(json.dumps(sorted({judge(call) for call in calls})))
