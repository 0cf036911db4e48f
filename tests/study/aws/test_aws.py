"""The stack, `cluster-file` and the head's rights, on a stand-in for AWS on loopback."""

import json
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from botocore.loaders import create_loader
from s3_faults import only_loopback  # noqa: F401
from support import ROOT, S3_SETTINGS, cli

from study.aws import cluster_file
from study.aws.cluster_file import template
from study.aws.worker_types import WORKER_TYPES
from study.errors import StoreError
from study.imports import shared_versions
from study.store.folders import Store

# ruff: noqa: F811 (a fixture that is imported is named again as an argument)

REGION = "us-west-2"
WORKER = "g5.2xlarge"
shared_loader = cache(create_loader)  # or each session would parse the services' descriptions again


@pytest.fixture
def aws(only_loopback, monkeypatch, tmp_path):
    """An empty account. `answers` replaces calls that moto lacks, and `calls` lists all that were made."""
    from moto.core.base_backend import BackendDict
    from moto.core.model_instances import reset_model_data
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    settings = {"AWS_ENDPOINT_URL": endpoint, "AWS_DEFAULT_REGION": REGION, "HOME": str(tmp_path)}
    for name, value in (S3_SETTINGS | settings).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    monkeypatch.setattr("botocore.session.create_loader", shared_loader)
    account = SimpleNamespace(calls=[], quotas={"L-3819A6DF": 64, "L-1216C47A": 8})
    account.answers = {
        "GetParameter": lambda Name: {"Parameter": {"Value": "ami-0123456789abcdef0"}},
        "GetServiceQuota": lambda ServiceCode, QuotaCode: {
            "Quota": {"QuotaName": "its name", "Value": account.quotas[QuotaCode]}
        },
    }
    # Ray asks for every type that there is, which takes moto many seconds.
    used = [cluster_file.HEAD_TYPE, *WORKER_TYPES]
    account.answers["DescribeInstanceTypes"] = lambda InstanceTypes=None: (
        None if InstanceTypes else boto3.client("ec2").describe_instance_types(InstanceTypes=used)
    )
    call = BaseClient._make_api_call

    def recorded(client, operation, parameters):
        account.calls.append((operation, parameters))
        answer = account.answers.get(operation, lambda **_: None)(**parameters)
        return answer or call(client, operation, parameters)

    monkeypatch.setattr(BaseClient, "_make_api_call", recorded)
    forget_clients()
    yield account
    forget_clients()
    server.stop()
    BackendDict.reset()
    reset_model_data()


def forget_clients():
    """Makes boto3 and Ray read the credentials again."""
    from ray.autoscaler._private.aws import utils

    boto3.DEFAULT_SESSION = None
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()


def deploy(without=None):
    """Deploys the template, less the statement that grants the action `without`."""
    document = yaml.safe_load(template())
    policy = document["Resources"]["RunWorkers"]["Properties"]["PolicyDocument"]
    policy["Statement"] = [each for each in policy["Statement"] if each["Action"] != without]
    cloudformation = boto3.client("cloudformation")
    body = json.dumps(document) if without else cli("aws-template").stdout
    cloudformation.create_stack(StackName="noisestudy", TemplateBody=body, Capabilities=["CAPABILITY_IAM"])
    [stack] = cloudformation.describe_stacks(StackName="noisestudy")["Stacks"]
    return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}


def printed_file(*options):
    result = cli("cluster-file", "--region", REGION, *options)
    assert result.exit_code == 0, result.stderr
    return yaml.safe_load(result.stdout)


def after_ray_up():
    """Returns the printed file as the head gets it, once `ray up` has added a key, subnets and a group."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = AWSNodeProvider.fillout_available_node_types_resources(prepare_config(printed_file()))
    validate_config(config)
    return AWSNodeProvider.bootstrap_config(config)


def role_in(profile):
    [role] = boto3.client("iam").get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]["Roles"]
    return role


def act_as(role, monkeypatch):
    """Takes the role's credentials, and switches moto's checks of rights on."""
    keys = boto3.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="node")["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    monkeypatch.setattr("moto.settings.INITIAL_NO_AUTH_ACTION_COUNT", 0)
    forget_clients()


def grants_of(role):
    iam, statements = boto3.client("iam"), []
    for policy in iam.list_attached_role_policies(RoleName=role["RoleName"])["AttachedPolicies"]:
        version = iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")
        statements += version["PolicyVersion"]["Document"]["Statement"]
    return statements


def allows(grants, action, resource, context):
    """Evaluates a request as IAM does, for policies that only allow and only compare strings."""

    def matches(patterns, text):
        return any(
            fnmatchcase(text, each) for each in ([patterns] if isinstance(patterns, str) else patterns)
        )

    for grant in grants:
        assert grant["Effect"] == "Allow"
        assert grant.get("Condition", {}).keys() <= {"StringEquals"}
    return any(
        matches(grant["Action"], action)
        and matches(grant["Resource"], resource)
        and grant.get("Condition", {}).get("StringEquals", {}).items() <= context.items()
        for grant in grants
    )


def provider_for(config):
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    return AWSNodeProvider(config["provider"], config["cluster_name"])


def launch(provider, config):
    node_config = config["available_node_types"][WORKER]["node_config"]
    [worker] = provider.create_node(node_config, {"ray-node-type": "worker", "ray-node-name": "worker"}, 1)
    return worker


def may_pass_the_role(grants, run_instances):
    role = role_in(run_instances["IamInstanceProfile"]["Name"])
    return allows(grants, "iam:PassRole", role["Arn"], {"iam:PassedToService": "ec2.amazonaws.com"})


def test_cfn_lint_accepts_the_template(only_loopback):
    from cfnlint.api import ManualArgs, lint

    assert lint(template(), config=ManualArgs(regions=[REGION], include_checks=["I"])) == []
    assert lint(template().replace("ec2:TerminateInstances", "ec2:EndInstances"), [REGION])


def test_the_head_s_role_launches_tags_and_ends_a_worker(aws, monkeypatch):
    outputs, config = deploy(), after_ray_up()
    head = role_in(config["available_node_types"]["head"]["node_config"]["IamInstanceProfile"]["Name"])
    grants = grants_of(head)
    with monkeypatch.context() as patch:
        patch.setattr("ray.autoscaler._private.aws.node_provider.TAG_BATCH_DELAY", 0)
        act_as(head, patch)
        provider = provider_for(config)
        worker = launch(provider, config)
        assert provider.non_terminated_nodes({"ray-node-type": "worker"}) == [worker]
        assert provider.internal_ip(worker)
        provider.set_node_tags(worker, {"ray-node-status": "up-to-date"})
        provider.terminate_nodes([worker])
        assert provider.non_terminated_nodes({}) == []
        with pytest.raises(ClientError, match="not authorized"):  # so the checks are on
            boto3.client("ec2").create_key_pair(KeyName="other")
    forget_clients()

    # moto checks only the names of EC2's actions, so the rest is checked here against the recorded call.
    [call] = [parameters for operation, parameters in aws.calls if operation == "RunInstances"]
    assert call["IamInstanceProfile"] == {"Name": outputs["WorkerProfile"]}
    assert call["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert may_pass_the_role(grants, call)
    assert not may_pass_the_role(grants, {"IamInstanceProfile": {"Name": outputs["HeadProfile"]}})
    [tags] = [{tag["Key"]: tag["Value"] for tag in each["Tags"]} for each in call["TagSpecifications"]]
    ec2 = f"arn:aws:ec2:{REGION}:123456789012"
    instance = f"{ec2}:instance/{worker}"
    for action, key in [("Run", "Request"), ("Terminate", "Resource")]:
        context = {f"aws:{key}Tag/{name}": value for name, value in tags.items()}
        context["aws:RequestedRegion"] = REGION
        other_cluster = context | {f"aws:{key}Tag/ray-cluster-name": "other"}
        assert allows(grants, f"ec2:{action}Instances", instance, context)
        assert not allows(grants, f"ec2:{action}Instances", instance, other_cluster)
    assert allows(grants, "ec2:CreateTags", instance, {"ec2:CreateAction": "RunInstances"})
    assert allows(grants, "ec2:CreateTags", instance, context)
    assert not allows(grants, "ec2:CreateTags", instance, {})
    for used in [
        f"arn:aws:ec2:{REGION}::image/{call['ImageId']}",
        f"{ec2}:subnet/{call['SubnetId']}",
        f"{ec2}:key-pair/{call['KeyName']}",
        f"{ec2}:security-group/{call['SecurityGroupIds'][0]}",
        *(f"{ec2}:{kind}/new" for kind in ("volume", "network-interface", "spot-instances-request")),
    ]:
        assert allows(grants, "ec2:RunInstances", used, {}), used


def test_the_check_of_pass_role_fails_without_that_grant(aws):
    outputs = deploy(without="iam:PassRole")
    call = printed_file()["available_node_types"][WORKER]["node_config"]
    assert not may_pass_the_role(grants_of(role_in(outputs["HeadProfile"])), call)


@pytest.mark.parametrize("profile", ["HeadProfile", "WorkerProfile"])
def test_a_node_s_role_uses_its_own_bucket_only(aws, profile, monkeypatch):
    outputs = deploy()
    boto3.client("s3", "us-east-1").create_bucket(Bucket="other")
    role = role_in(outputs[profile])
    actions = json.dumps([grant["Action"] for grant in grants_of(role)])
    assert set(re.findall(r"(\w+):", actions)) == (
        {"s3"} if profile == "WorkerProfile" else {"s3", "ec2", "iam"}
    )
    act_as(role, monkeypatch)
    folder = Store(f"s3://{outputs['Bucket']}/results").root
    folder.write("x", b"1")
    assert (folder.read("x"), folder.files()) == (b"1", ["x"])
    folder.remove("x")
    assert folder.read("x") is None
    with pytest.raises(StoreError, match="AccessDenied"):
        Store("s3://other/results").root.write("x", b"1")


def test_the_autoscaler_tries_the_next_type_when_aws_refuses_one(aws, monkeypatch):
    from ray.autoscaler._private.event_summarizer import EventSummarizer
    from ray.autoscaler._private.node_launcher import BaseNodeLauncher
    from ray.autoscaler._private.node_provider_availability_tracker import NodeProviderAvailabilityTracker
    from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler
    from ray.autoscaler._private.util import ConcurrentCounter

    def only_the_last_type(InstanceType, **_):
        if InstanceType != "g6e.2xlarge":
            error = {"Code": "InsufficientInstanceCapacity", "Message": "none left"}
            raise ClientError({"Error": error}, "RunInstances")

    deploy()
    config, aws.answers["RunInstances"] = after_ray_up(), only_the_last_type
    provider, types = provider_for(config), config["available_node_types"]
    assert "accelerator_type:A10G" in types[WORKER]["resources"]  # from which a study learns the card's size

    def attempts():
        tracker, tried = NodeProviderAvailabilityTracker(), []
        scheduler = ResourceDemandScheduler(provider, types, config["max_workers"], "head", 8)
        launcher = BaseNodeLauncher(
            provider, ConcurrentCounter(), EventSummarizer(), tracker, node_types=types
        )
        for _ in range(3):
            wanted, _ = scheduler.get_nodes_to_launch(
                [], {"head": 1}, [{"CPU": 1, "GPU": 0.25}], {}, [], {}, [], tracker.summary()
            )
            [(name, count)] = wanted.items()
            launcher.pending.inc(name, count)
            launcher.launch_node(config, count, name)
            tried.append(name)
        return tried

    monkeypatch.setenv("RAY_enable_autoscaler_v2", "1")  # as `ray up` exports it
    start = shlex.split(config["head_start_ray_commands"][-1].partition(";")[2])
    for name, value in (word.split("=") for word in start[: start.index("ray")]):
        monkeypatch.setenv(name, value)
    assert os.environ["RAY_enable_autoscaler_v2"] == "0"  # noqa: SIM112
    assert attempts() == ["g5.2xlarge", "g6.2xlarge", "g6e.2xlarge"]
    [worker] = provider.non_terminated_nodes({})
    assert provider.node_tags(worker)["ray-user-node-type"] == "g6e.2xlarge"

    monkeypatch.delenv("RAY_AUTOSCALER_UTILIZATION_SCORER")
    types["g6e.2xlarge"]["max_workers"] = 0
    assert len(set(attempts())) == 1  # Ray's own rule asks for one type for ever


def example(versions):
    """Returns the `cluster.yaml` at the checkout's root, with placeholders for an account's ids."""
    sources = ("study", "trainables", "search_spaces", "analysis", "pyproject.toml", "README.md")
    return cluster_file.render(
        is_example=True,
        versions=versions,
        region=REGION,
        stack={
            "Name": "noisestudy",
            "Bucket": "BUCKET",
            "HeadProfile": "HEAD_PROFILE",
            "WorkerProfile": "WORKER_PROFILE",
        },
        image="ami-00000000000000000",
        worker_types=WORKER_TYPES,
        workers=8,
        disk=200,
        sources={name: name for name in sources},
        copy_data=None,
    )


def pins_in(text):
    return dict(re.findall(r"(\w+)==([\w.+]+)", text))


def test_the_nodes_install_the_versions_that_are_installed_here(aws, monkeypatch):
    deploy()
    installed = {"ray": "2.61.3", "torch": "2.12.0+cpu", "transformers": "5.1.0", "timm": "1.0.20"}
    monkeypatch.setattr("study.imports.version", installed.get)
    monkeypatch.setattr(cluster_file, "shared_versions", shared_versions.__wrapped__)
    assert pins_in(" ".join(printed_file()["setup_commands"])) == installed | {"torch": "2.12.0"}


def test_the_checkout_s_file_is_the_printed_one_with_placeholders(aws):
    shipped = (ROOT / "cluster.yaml").read_text()
    assert shipped == example(pins_in(shipped))
    shipped = example(shared_versions())
    outputs = deploy()
    for placeholder, value in {
        "ami-00000000000000000": "ami-0123456789abcdef0",
        "HEAD_PROFILE": outputs["HeadProfile"],
        "WORKER_PROFILE": outputs["WorkerProfile"],
    }.items():
        shipped = shipped.replace(placeholder, value)
    expected = yaml.safe_load(shipped)
    mounts = expected["file_mounts"]
    assert yaml.safe_load((ROOT / "examples/own-machines.yaml").read_text())["file_mounts"] == mounts
    expected["file_mounts"] = {there: str(ROOT / here) for there, here in mounts.items()}
    assert printed_file() == expected
    assert ("GetParameter", {"Name": cluster_file.IMAGE_PARAMETER}) in aws.calls


def test_options_reach_the_file_and_a_low_quota_is_named(aws):
    bucket, folder = deploy()["Bucket"], "it's: $(my) #data"
    boto3.client("s3").put_object(Bucket=bucket, Key=f"{folder}/a.jpg", Body=b"")
    offered = [{"InstanceType": each} for each in ("m6i.2xlarge", "g6.2xlarge")]
    aws.answers["DescribeInstanceTypeOfferings"] = lambda **_: {"InstanceTypeOfferings": offered}
    aws.quotas["L-3819A6DF"] = 0
    result = cli("cluster-file", "--region", REGION, "--workers", 2, "--disk", 500, "--data", folder)
    config = yaml.safe_load(result.stdout)
    assert list(config["available_node_types"]) == ["head", "g6.2xlarge"]
    worker = config["available_node_types"]["g6.2xlarge"]
    assert (config["max_workers"], worker["max_workers"]) == (2, 2)
    assert worker["node_config"]["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == 500
    assert shlex.split(config["setup_commands"][-1])[-2:] == [f"s3://{bucket}/{folder}/", "/data"]
    assert "--quota-code L-3819A6DF --desired-value 16" in result.stderr
    assert "L-1216C47A" not in result.stderr
    assert f"--out s3://{bucket}/results" in result.stderr


def assert_refused(message, *options):
    result = cli("cluster-file", "--region", REGION, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_what_cluster_file_cannot_use_is_refused_with_a_remedy(aws, monkeypatch):
    def refuse(code, **_):
        raise ClientError({"Error": {"Code": code, "Message": "no"}}, "a call")

    assert_refused(f"aws cloudformation deploy --region {REGION} --stack-name noisestudy")
    deploy()
    assert_refused("no stack called noisestudy in eu-west-1", "--region", "eu-west-1")
    for region in ("us-west-2a", "Oregon", "", "us west"):
        assert_refused("expected an AWS region", "--region", region)
    assert_refused("at least one worker", "--workers", 0)
    assert_refused("expected 100 to", "--disk", 20)
    assert_refused("only letters, digits and hyphens", "--stack", "a b")
    assert_refused("upload the data", "--data", "absent")
    assert_refused("copy the data there", "--data", "s3://other/data")

    aws.answers["GetServiceQuota"] = partial(refuse, "AccessDeniedException")
    assert printed_file()["max_workers"] == 8
    offered = [{"InstanceType": "m6i.2xlarge"}]
    aws.answers["DescribeInstanceTypeOfferings"] = lambda **_: {"InstanceTypeOfferings": offered}
    assert_refused("offers no g5.2xlarge or")
    aws.answers["GetParameter"] = partial(refuse, "ParameterNotFound")
    assert_refused("lists no Deep Learning AMI")
    for status, message in [
        ("CREATE_IN_PROGRESS", "wait for it"),
        ("ROLLBACK_COMPLETE", "deploy it again"),
        ("CREATE_COMPLETE", "was not made from"),
    ]:
        aws.answers["DescribeStacks"] = lambda status=status, **_: {"Stacks": [{"StackStatus": status}]}
        assert_refused(message)
    aws.answers["DescribeStacks"] = partial(refuse, "ExpiredToken")
    assert_refused("Renew your credentials")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_refused("found no AWS credentials")
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert_refused("profile (absent) could not be found")


def wheel_of(project, folder):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=project, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    return zipfile.ZipFile(wheel)


def test_a_node_can_build_the_package_from_what_an_installed_copy_mounts(aws, tmp_path, monkeypatch):
    installed, node = tmp_path / "site packages", tmp_path / "node"
    with wheel_of(ROOT, tmp_path / "first") as wheel:
        wheel.extractall(installed)
        released = set(wheel.namelist())
    assert {"study/aws/stack.yaml", "study/aws/cluster.yaml.jinja"} <= released
    deploy()
    monkeypatch.setattr("study.__file__", str(installed / "study/__init__.py"))
    node.mkdir()
    for there, here in printed_file()["file_mounts"].items():
        assert Path(here).is_relative_to(installed)
        copy = shutil.copytree if Path(here).is_dir() else shutil.copy
        copy(here, node / there.removeprefix("~/noisestudy/"))
    with wheel_of(node, tmp_path / "second") as wheel:
        assert {name for name in released if "LICENSE" not in name} == set(wheel.namelist())
