"""Writes the file for `ray up` from what the user's AWS account holds. It changes nothing in the account."""

import json
import re
import shlex
from functools import partial
from importlib.metadata import distributions
from importlib.resources import files
from pathlib import Path
from typing import Any

import boto3
import jinja2
from botocore import exceptions
from botocore.config import Config

import study

from ..errors import StudyError
from ..imports import shared_versions
from .worker_types import WORKER_CPUS, WORKER_TYPES, score

IMAGE_PARAMETER = "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
HEAD_TYPE, HEAD_CPUS = "m6i.2xlarge", 8
SPOT_QUOTA, HEAD_QUOTA = "L-3819A6DF", "L-1216C47A"  # both count vCPUs
_PACKAGES = ("study", "trainables", "search_spaces", "analysis")
_BUILD_FILES = ("pyproject.toml", "README.md")
_SMALLEST_DISK, _LARGEST_DISK = 100, 16_384  # in GiB
_REMEDIES = {  # by a pattern in AWS's error
    "InvalidClientTokenId|SignatureDoesNotMatch|ExpiredToken|AuthFailure": (
        ". Renew your credentials, and check that this region is enabled for the account"
    ),
    "ParameterNotFound": ". AWS lists no Deep Learning AMI there; choose another region",
    "DescribeStacks.*does not exist": (
        ". There is no stack called {stack} in {region}. Make it with:\n"
        "  noisestudy aws-template > stack.yaml\n"
        "  aws cloudformation deploy --region {region} --stack-name {stack} "
        "--template-file stack.yaml --capabilities CAPABILITY_IAM"
    ),
}
_QUICK = Config(connect_timeout=10, read_timeout=30, retries={"total_max_attempts": 3, "mode": "standard"})
_USABLE = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE", "IMPORT_COMPLETE")
_quoted = partial(json.dumps, ensure_ascii=False)  # YAML reads that too
_OUTPUTS = ("Bucket", "HeadProfile", "WorkerProfile")


def template() -> str:
    return files(__package__).joinpath("stack.yaml").read_text("utf-8")


def cluster_file(region: str, stack: str, workers: int, disk: int, data: str | None) -> tuple[str, list[str]]:
    """Returns the file's text, and notes for the user.

    `disk` is each node's, in GiB. `data` is a folder of the stack's bucket that each node copies to /data.
    """
    if workers < 1:
        raise StudyError(f"--workers {workers}: the head trains nothing, so at least one worker is needed")
    if not _SMALLEST_DISK <= disk <= _LARGEST_DISK:
        raise StudyError(f"--disk {disk}: expected {_SMALLEST_DISK} to {_LARGEST_DISK} GiB")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", stack):
        raise StudyError(f"--stack {stack}: a stack's name has only letters, digits and hyphens")
    try:
        client = partial(_session(region).client, config=_QUICK)
        found = _find_stack(client("cloudformation"), stack)
        image = client("ssm").get_parameter(Name=IMAGE_PARAMETER)["Parameter"]["Value"]
        worker_types = _offered_worker_types(client("ec2"))
        data_uri = None if data is None else _data_uri(client("s3"), found["Bucket"], data)
        notes = _quota_warnings(client("service-quotas"), workers)
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        remedies = [remedy for words, remedy in _REMEDIES.items() if re.search(words, str(error))]
        advice = "".join(remedies).format(region=region, stack=stack)
        raise StudyError(f"cannot read your AWS account in {region}: {error}{advice}") from None
    text = render(
        is_example=False,
        versions=shared_versions(),
        region=region,
        stack=found | {"Name": stack},
        image=image,
        worker_types=worker_types,
        workers=workers,
        disk=disk,
        sources={name: _quoted(str(path)) for name, path in _sources().items()},
        copy_data=data_uri and _quoted(f"aws s3 sync --only-show-errors {shlex.quote(data_uri)} /data"),
    )
    return text, [*notes, f"Give this cluster's studies --out s3://{found['Bucket']}/results"]


def render(**values: object) -> str:
    """Fills in the file. With `is_example` it is the `cluster.yaml` at the checkout's root."""
    template = jinja2.Template(
        files(__package__).joinpath("cluster.yaml.jinja").read_text("utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    scorer = f"{score.__module__}.{score.__name__}"
    return template.render(values, head_type=HEAD_TYPE, worker_cpus=WORKER_CPUS, scorer=scorer)


def _sources() -> dict[str, Path]:
    """Returns the folders and files from which a node builds this package, by their names in the checkout."""
    root = Path(study.__file__).absolute().parent.parent
    # A wheel keeps the build files with its metadata.
    installed = {
        file.name: root / file
        for distribution in distributions(name="noisestudy", path=[str(root)])
        for file in distribution.files or []
        if file.parent.name == "extra_metadata"
    }
    return {name: installed.get(name, root / name) for name in (*_PACKAGES, *_BUILD_FILES)}


def _session(region: str) -> Any:
    session = boto3.Session(region_name=region)
    partitions = session.get_available_partitions()
    if not any(region in session.get_available_regions("ec2", each) for each in partitions):
        raise StudyError(
            f"--region {region}: expected an AWS region, such as us-west-2. For a new one, upgrade boto3"
        )
    if session.get_credentials() is None:
        raise StudyError(
            "found no AWS credentials. Run `aws configure`, or set AWS_PROFILE, "
            "or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return session


def _find_stack(cloudformation: Any, name: str) -> dict[str, str]:
    """Returns the outputs of the stack that holds a cluster's bucket and roles."""
    region = cloudformation.meta.region_name
    [found] = cloudformation.describe_stacks(StackName=name)["Stacks"]
    status = found["StackStatus"]
    if status not in _USABLE:
        remedy = "wait for it" if status.endswith("IN_PROGRESS") else "delete it, and deploy it again"
        raise StudyError(f"the stack {name} in {region} is in the state {status}; {remedy}")
    outputs = {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", [])}
    if not outputs.keys() >= set(_OUTPUTS):
        raise StudyError(
            f"the stack {name} in {region} was not made from `noisestudy aws-template`; give another --stack"
        )
    return outputs


def _offered_worker_types(ec2: Any) -> list[str]:
    """Returns the worker types that the region has. `ray up` refuses a file that names any other."""
    wanted = [{"Name": "instance-type", "Values": [HEAD_TYPE, *WORKER_TYPES]}]
    pages = ec2.get_paginator("describe_instance_type_offerings").paginate(
        LocationType="region", Filters=wanted
    )
    offered = {each["InstanceType"] for page in pages for each in page["InstanceTypeOfferings"]}
    for needed in (WORKER_TYPES, [HEAD_TYPE]):
        if offered.isdisjoint(needed):
            raise StudyError(f"{ec2.meta.region_name} offers no {' or '.join(needed)}; choose another region")
    return [each for each in WORKER_TYPES if each in offered]


def _data_uri(s3: Any, bucket: str, folder: str) -> str:
    prefix = folder.removeprefix(f"s3://{bucket}/").strip("/") + "/"
    if "://" in prefix:
        raise StudyError(f"--data {folder}: the nodes can read only s3://{bucket}; copy the data there")
    uri = f"s3://{bucket}/{prefix}"
    if not s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1).get("Contents"):
        raise StudyError(f"--data {folder}: {uri} is empty; upload the data with `aws s3 sync` first")
    return uri


def _quota_warnings(quotas: Any, workers: int) -> list[str]:
    needs = [
        ("the workers need", SPOT_QUOTA, workers * WORKER_CPUS),
        ("the head needs", HEAD_QUOTA, HEAD_CPUS),
    ]
    warnings = []
    for who_needs, code, cpus in needs:
        try:
            quota = quotas.get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            warnings.append(f"warning: {who_needs} {cpus} vCPUs of quota {code}, which is unknown: {error}")
            continue
        if quota["Value"] < cpus:
            warnings.append(
                f'warning: {who_needs} {cpus} vCPUs, and your quota "{quota["QuotaName"]}" is '
                f"{quota['Value']:g}. Ask for more with:\n"
                f"  aws service-quotas request-service-quota-increase --region {quotas.meta.region_name} "
                f"--service-code ec2 --quota-code {code} --desired-value {cpus}"
            )
    return warnings
