"""Prints a template as JSON. Given the functions' program, it swaps each image for a zip of it."""

import argparse
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import boto3
from samtranslator.yaml_helper import yaml_parse

BUCKET = "functions"


def upload(binary: Path) -> str:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as contents:
        contents.write(binary, "bootstrap")
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket=BUCKET)
    s3.put_object(Bucket=BUCKET, Key=f"{binary.name}.zip", Body=archive.getvalue())
    return f"s3://{BUCKET}/{binary.name}.zip"


def swap_packaging(template: dict[str, Any], code: str) -> None:
    for resource in template["Resources"].values():
        if resource["Type"] == "AWS::Serverless::Function":
            properties = resource["Properties"]
            variables = properties.setdefault("Environment", {}).setdefault("Variables", {})
            variables["NODEROLL_FUNCTION"] = resource.pop("Metadata")["DockerBuildTarget"]
            del properties["ImageUri"]
            properties.update(
                PackageType="Zip",
                Runtime="provided.al2023",
                Handler="bootstrap",
                CodeUri=code,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("template", type=Path)
    parser.add_argument("--program", type=Path)
    arguments = parser.parse_args()
    template = yaml_parse(arguments.template.read_text(encoding="utf-8"))
    if arguments.program:
        swap_packaging(template, upload(arguments.program))
    print(json.dumps(template))


if __name__ == "__main__":
    main()
