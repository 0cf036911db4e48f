import functools
import hashlib
import http.server
import pickle
import shutil
import tarfile
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from image_files import inputs_of
from support import CPU, data_config, write_cifar, write_mnist

from trainables.config import InputError
from trainables.data.examples import Side
from trainables.data.load import load
from trainables.data.noise.config import NoiseConfig
from trainables.data.splitting import by_position
from trainables.sources import download

DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def decoded(dataset, root):
    return data_config(dataset=dataset, root=str(root)).find_examples()


def assert_holds(found, train, test):
    for side, (images, labels) in {Side.TRAIN: train, Side.TEST: test}.items():
        np.testing.assert_array_equal(inputs_of(found, side), images)
        np.testing.assert_array_equal(found.on(side).given, labels)


@pytest.mark.parametrize(("folder", "packed"), [("", True), ("", False), ("MNIST/raw", True)])
def test_mnist_is_read_in_each_official_layout(tmp_path, folder, packed):
    written = write_mnist(tmp_path / folder, packed=packed)
    assert_holds(decoded("mnist", tmp_path), *written)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_is_read_unpacked_and_from_its_archive(tmp_path, classes, binary):
    written = write_cifar(tmp_path / "open", classes, binary)
    assert_holds(decoded(f"cifar{classes}", tmp_path / "open"), *written)
    with tarfile.open(tmp_path / f"cifar-{classes}-{'binary' if binary else 'python'}.tar.gz", "w:gz") as tar:
        [folder] = (tmp_path / "open").iterdir()
        tar.add(folder, folder.name)
    assert_holds(decoded(f"cifar{classes}", tmp_path), *written)


@pytest.mark.skipif(not DEBIAN.exists(), reason="Debian's dataset-fashion-mnist is not installed")
def test_debian_s_fashion_mnist_is_found_without_a_root():
    data = data_config(dataset="fashion_mnist").find_examples()
    assert inputs_of(data).shape == (60_000, 28, 28, 1)
    assert data.given[:5].tolist() == [9, 0, 0, 3, 0]
    assert np.bincount(data.on(Side.TEST).given).tolist() == [1000] * 10


def test_a_truncated_file_is_named(tmp_path):
    write_mnist(tmp_path)
    file = tmp_path / "train-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(InputError, match=r"damaged.*train-images-idx3-ubyte\.gz"):
        decoded("mnist", tmp_path)


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    write_cifar(tmp_path)
    (tmp_path / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match="asks to run"):
        decoded("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_fingerprints_follow_the_content_and_not_the_place(tmp_path):
    (images, labels), test = write_mnist(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "moved")
    first, moved = decoded("mnist", tmp_path / "a"), decoded("mnist", tmp_path / "moved")
    write_mnist(tmp_path / "a", (images, np.roll(labels, 1)), test)
    relabelled = decoded("mnist", tmp_path / "a")
    assert first.fingerprint == moved.fingerprint != relabelled.fingerprint
    assert first.images_fingerprint == relabelled.images_fingerprint


@pytest.fixture
def outages():
    """How the mirror's next answers fail."""
    return []


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(download, "time", types.SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def mirror(tmp_path, monkeypatch, outages, pauses):
    """Serves stand-in MNIST files on loopback, behind a first mirror that lacks them."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            requests.append(self.path)

        def do_GET(self):
            outage = outages.pop(0) if outages and "gone" not in self.path else None
            if outage == "cut":
                self.send_response(200)
                self.send_header("Content-Length", "100")
                self.end_headers()
            elif outage:
                self.send_error(outage)
            else:
                super().do_GET()

    written = write_mnist(tmp_path / "served")
    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        remotes = [
            download.Remote(
                file.name,
                [f"{base}/gone/{file.name}", f"{base}/{file.name}"],
                hashlib.md5(file.read_bytes()).hexdigest(),
            )
            for file in sorted((tmp_path / "served").iterdir())
        ]
        monkeypatch.setattr(download, "official_files", lambda name: remotes)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield written, requests
        server.shutdown()


def test_missing_files_are_downloaded_once(tmp_path, mirror):
    written, requests = mirror
    config = data_config(dataset="mnist", root=str(tmp_path / "root"))
    assert_holds(config.fetch_examples(), *written)
    config.fetch_examples()
    assert len(requests) == 8


def test_a_bad_download_is_not_kept_and_the_message_says_what_to_put_where(tmp_path, mirror, pauses):
    (tmp_path / "served" / "t10k-images-idx3-ubyte.gz").write_bytes(b"<html>sign in</html>")
    with pytest.raises(InputError, match=r"(?s)checksum.*Put these files.*train-labels-idx1"):
        data_config(dataset="mnist", root=str(tmp_path / "root")).fetch_examples()
    assert not list((tmp_path / "root").iterdir())
    assert not pauses


def test_a_download_outlasts_a_passing_failure_and_gives_up_after_minutes(tmp_path, mirror, outages, pauses):
    outages += [503, "cut", 429]
    assert_holds(data_config(dataset="mnist", root=str(tmp_path / "root")).fetch_examples(), *mirror[0])
    assert pauses == [2, 4, 8]
    outages += [503] * 20
    pauses.clear()
    with pytest.raises(InputError, match="503"):
        data_config(dataset="mnist", root=str(tmp_path / "other")).fetch_examples()
    assert sum(pauses) == 300


@given(st.integers(2, 500), st.floats(0, 0.9), st.none() | st.integers(2, 600))
def test_the_splits_are_disjoint_and_of_the_size_asked(available, share, limit):
    config = data_config(dataset="digits", validation=share, limit=limit)
    sides, kept = by_position(available, config.split_sizes(available)), min(available, limit or available)
    assert np.isin(sides, [Side.TRAIN, Side.VALIDATION]).sum() == kept
    assert abs((sides == Side.VALIDATION).sum() - share * kept) <= 0.5


def test_validation_is_noisy_and_holds_the_same_images_for_every_seed():
    config = data_config(dataset="digits", validation=0.3)
    noise, data = NoiseConfig(kind="symmetric", rate=0.5, includes_true_class=False), config.find_examples()
    clean = load(data, config, NoiseConfig(), 0, CPU)[0].validation
    for seed in (0, 1):
        validation = load(data, config, noise, seed, CPU)[0].validation
        assert torch.equal(validation.map(torch.clone), clean.map(torch.clone))
        assert (validation.labels != clean.labels).sum() == len(clean) // 2


def test_each_rate_and_seed_has_a_draw_of_its_own():
    config = data_config(dataset="digits")
    draws = [
        load(config.find_examples(), config, NoiseConfig(kind="symmetric", rate=rate), seed, CPU)[
            0
        ].train.labels
        for rate in (0.2, 0.25)
        for seed in (0, 1)
    ]
    assert len(torch.stack(draws).unique(dim=0)) == 4
