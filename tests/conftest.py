import gc
import logging
import os
import uuid

import pytest
import torch
from hypothesis import HealthCheck, settings
from support import S3_SETTINGS

from study import StudyError
from trainables.config import InputError
from trainables.networks.hub_files import HubUnreachableError
from trainables.sources import download

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "NOISESTUDY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setattr(download, "official_files", lambda name: pytest.fail(f"tried to download {name}"))


@pytest.fixture(autouse=True)
def _no_command(monkeypatch):
    """A test that acts as a worker would leave its listing of the data in force for later tests."""
    monkeypatch.setattr("trainables.data.cache._command", None)


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a tiny study."""
    monkeypatch.setattr("analysis.report.figures", lambda findings: [])


@pytest.fixture
def no_report(monkeypatch):
    """For a test that reads the result's tables, and none of the report's files."""
    monkeypatch.setattr("analysis.write_report", lambda *arguments: None)


def pytest_collection_finish():
    """Spares the collector the libraries' objects, which it would walk again and again."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test whose recipe or example names a model that cannot be downloaded."""
    try:
        return (yield)
    except (InputError, StudyError) as error:
        origin = error
        while origin and not isinstance(origin, HubUnreachableError):
            origin = origin.__context__  # it gains its place in the study file on the way
        if origin:
            pytest.skip(f"needs the Hugging Face Hub: {error}")
        raise


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs the clusters, first and one at a time. A file's tests stay with their fixtures."""
    items.sort(key=lambda item: not item.get_closest_marker("ray"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ray" if item.get_closest_marker("ray") else item.path.stem))


@pytest.fixture
def bucket(monkeypatch):
    """The URI of a store in an empty bucket, on an S3 server on loopback."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    for name, value in (S3_SETTINGS | {"AWS_ENDPOINT_URL": endpoint}).items():
        monkeypatch.setenv(name, value)
    name = f"b{uuid.uuid4().hex}"
    boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket=name)
    yield f"s3://{name}/my results?region=us-east-1&scheme=http&endpoint_override={endpoint[7:]}"
    server.stop()
