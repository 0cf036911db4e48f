"""Fetching a model by its id, from a stand-in for the Hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from hub_support import encoder_of, save_transformers
from huggingface_hub import constants
from support import tiny_study

from study import load_study
from study.errors import StudyError
from study.on_ray.launch import private_environment
from study.planning.cell_data import check_inputs
from study.planning.plan import Plan
from study.store.folders import Store
from trainables.networks.config import NetworkConfig
from trainables.networks.provenance import outside_data_note
from trainables.networks.weights import download_notice, weights_identity

COMMIT = "c" * 40
REFUSALS = {"gated": (401, "GatedRepo"), "absent": (401, "RepoNotFound"), "forbidden": (403, "")}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        _, _, model, _, revision, name = (self.path.split("/", 5) + [""] * 5)[:6]
        file = self.server.folder / name
        status, code = REFUSALS.get(model) or ((200, "") if file.is_file() else (404, "EntryNotFound"))
        if status == 200 and revision not in ("main", COMMIT):
            status, code = 404, "RevisionNotFound"
        if self.server.limited:
            status, self.server.limited = 429, self.server.limited - 1
        content = file.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("ratelimit", f'"resolvers";r={int(status != 429)};t=200')
        self.send_header("X-Error-Code", "" if model == "mirrored" else code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    save_transformers(folder)
    (folder / "README.md").write_text("---\ndatasets: me/birds\n---\n")
    return folder


@pytest.fixture
def hub(published, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.asked, server.limited = published, [], 0
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    yield server
    server.shutdown()
    server.server_close()


def study_of(name):
    check_inputs(study := load_study(tiny_study({"network": {"name": name, "width": 1}})))
    return study


def test_plan_fetches_no_weights_and_after_one_download_nothing_is_asked(hub, published, tmp_path):
    network = NetworkConfig(name="us/vit")
    Plan(study_of("us/vit"), Store(tmp_path / "out")).manifest()
    assert "would download the weights of us/vit" in download_notice(network)
    assert hub.asked and not any("model." in path for path in hub.asked)

    Plan(study_of("us/vit"), Store(tmp_path / "out"), download=True)
    hub.asked.clear()
    Plan(study_of("hf-hub:us/vit"), Store(tmp_path / "out"), download=True).manifest()
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(encoder_of("us/vit")(images), encoder_of(published)(images))
    assert weights_identity(network) == weights_identity(NetworkConfig(name=str(published)))
    assert download_notice(network) is None
    assert outside_data_note(network).endswith("(me/birds)")
    assert hub.asked == []


@pytest.mark.parametrize(
    "name, message",
    [
        ("us/gated", "us/gated is gated. Accept its terms"),
        ("us/absent", "has no model us/absent"),
        ("us/forbidden", "has no model us/forbidden or withholds it"),
        ("us/vit@v9", "no such branch, tag or commit"),
    ],
)
def test_a_model_that_the_hub_withholds_is_explained(hub, name, message):
    with pytest.raises(StudyError, match=message):
        study_of(name)


def test_a_local_ray_reads_the_user_s_cache_from_its_own_home_and_stays_offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "relative/hub")
    environment = private_environment(tmp_path, Store(tmp_path / "out"))
    assert (environment["HF_HUB_CACHE"], environment["HF_HUB_OFFLINE"]) == (
        str(tmp_path / "relative/hub"),
        "1",
    )


def test_a_mirror_that_gives_no_reason_for_a_missing_file_serves_too(hub, published):
    images = torch.rand(2, 3, 32, 32)
    assert encoder_of("us/mirrored")(images).equal(encoder_of(published)(images))


def test_a_wait_for_the_rate_limit_is_announced_before_it_begins(hub, monkeypatch, capsys):
    said = []
    monkeypatch.setattr("time.sleep", lambda seconds: said.append((seconds, capsys.readouterr().err)))
    hub.limited = 3
    study_of("us/vit")
    [(seconds, notice)] = said
    assert "limits the rate of requests" in notice and f"Waiting {seconds:.0f} seconds" in notice
    hub.limited = 100
    with pytest.raises(StudyError, match=r"limits the rate .* Try again later"):
        study_of("us/other")


def test_no_connection_is_explained(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(StudyError, match=r"cannot download us/vit .* needs a connection once"):
        study_of("us/vit")
