import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from trainables.data import download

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


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a tiny study."""
    monkeypatch.setattr("analysis.plots._save", lambda *args, **kwargs: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
