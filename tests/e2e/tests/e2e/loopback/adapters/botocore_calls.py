"""Makes the AWS calls that it reads, one JSON line each, and prints what botocore parsed."""

import json
import sys
from functools import cache
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError

SESSION = botocore.session.get_session()


@cache
def client(service: str) -> Any:
    if service == "cloudwatch":
        # botocore prefers CloudWatch's newer protocols; the adapter speaks the query protocol.
        model = SESSION.get_component("data_loader").load_service_model(
            service, "service-2", api_version=None
        )
        model["metadata"].update(protocol="query", protocols=["query"])
    return SESSION.create_client(service, config=Config(retries={"total_max_attempts": 1}))


def call(service: str, operation: str, parameters: dict[str, Any]) -> Any:
    api = client(service)
    try:
        if api.can_paginate(operation):
            return api.get_paginator(operation).paginate(**parameters).build_full_result()
        return getattr(api, operation)(**parameters)
    except ClientError as error:
        return error.response


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(call(*json.loads(line)), default=str), flush=True)
