"""The CUDA branches of the product, on the stand-in card. `test_gpu.py` has what needs a real one."""

import copy
import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from fake_gpu import CUDA, NAME, fake_gpu
from image_files import write_own
from support import MemoryJournal, run, same_tensors, stored_weights, tiny_config, tiny_study, untimed
from torch._subclasses.fake_tensor import FakeTensorMode

from study import export_model, find_suspects, plan_study, predict_images
from trainables.augment.views import ViewConfig, random_view
from trainables.data.split import StreamedSplit
from trainables.methods.gce import GCE
from trainables.methods.registry import METHODS
from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder
from trainables.objectives.registry import OBJECTIVES
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning
from trainables.training.pretrain import pretraining

pytestmark = pytest.mark.usefixtures("no_plots")

ON_GPU = {"finetune": {"gpus": 1}, "pretrain": {"gpus": 1}}
EVERY_VIEW = {
    "pad": 1,
    "crop_area": 0.6,
    "rotation": 10,
    "flip": True,
    "jitter": 0.8,
    "greyscale": 0.2,
    "blur": 0.5,
}
SMALL = {"data.limit": 96, "epochs": 3, "batch_size": 16}


@pytest.fixture
def card():
    with fake_gpu() as card:
        yield card


def brief(method, **settings):
    """The method's settings, without a long start that would only repeat one step."""
    has_start = "start_steps" in METHODS[method].Config.model_fields
    return {"name": method} | ({"start_steps": 2} if has_start else {}) | settings


def loop_on_card(**settings):
    config = tiny_config(**SMALL | settings)
    data = examples_for(config.data, config.noise)
    return pretraining(config, data, CUDA) if config.pretrain else finetuning(config, data, 0, CUDA).loop


def run_on_card(base, out, **sections):
    result = run(tiny_study(SMALL | base, resources=ON_GPU, **sections), out)
    assert result.complete, [path.read_text() for path in out.glob("*/*/error.txt")]
    assert set(result.runs["status"]) == {"done"}
    return result


class PenultimateJournal(MemoryJournal):
    """Keeps the checkpoint before the last, so that a resume trains one epoch."""

    latest = None

    def record(self, curves, checkpoint, pausing):
        self.saved, self.latest = self.latest, copy.deepcopy(checkpoint())


def watch_steps(card, loop):
    """Returns a list that gains, for each epoch, the source lines that waited for the card in each step."""
    epochs, steps_of = [], loop.method.epoch

    def watched(epoch):
        epochs.append([])
        with card.counting_waits() as waits:
            for losses in steps_of(epoch):
                yield losses  # the loop now takes the backward pass and the optimizer's step
                epochs[-1].append(set(waits))
                waits.clear()

    loop.method.epoch = watched
    return epochs


def waiting_lines(epochs):
    """A method may wait once an epoch for each of its two networks, but not step after step."""
    counts = (Counter(line for step in steps for line in step) for steps in epochs)
    return {line for count in counts for line in count if count[line] > 2}


def check_on_card(card, **settings):
    loop, journal = loop_on_card(**settings), PenultimateJournal()
    epochs = watch_steps(card, loop)
    whole = loop.run(journal)
    assert whole.status == "done"
    assert all(value.is_cuda for value in whole.weights.values())
    assert waiting_lines(epochs) == set()
    assert max(map(len, epochs)) > 2 or loop.method.passes < 1  # a probe has no steps of gradient descent
    resumed = loop_on_card(**settings).run(journal)
    assert untimed(resumed.curves) == untimed(whole.curves)
    assert same_tensors(resumed.weights, whole.weights)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_the_card_without_waits_and_resumes_exactly(card, method):
    batch_size = 8 if method == "incv" else 16  # INCV trains on half of the images
    check_on_card(card, method=brief(method), batch_size=batch_size)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_so_does_every_objective(card, objective):
    check_on_card(card, pretrain={"objective": objective, "epochs": 2, "batch_size": 16, "views": EVERY_VIEW})


def test_so_does_sop_with_its_strong_views(card):
    check_on_card(card, method=brief("sop", w_consistency=1))


def test_so_does_an_mlp_under_lars_with_every_option(card):
    optim = {"name": "lars", "cap_trust": True, "clip": 1, "warmup": 0.3, "decay_norms": False}
    method = {"name": "ssr", "w_consistency": 1}
    check_on_card(card, network={"name": "mlp", "width": 1, "hidden": [8]}, method=method, optim=optim)


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].extremes])
def test_a_selection_of_nothing_or_all_stays_on_the_card(card, method):
    for extreme in METHODS[method].extremes:
        loop = loop_on_card(method=brief(method, **extreme), epochs=2, batch_size=32)
        loop.score = lambda epochs_done: {}  # the test of every method scores on the card
        assert loop.run(MemoryJournal()).status == "done"


def test_a_tensor_left_on_the_host_by_a_method_is_caught(card, monkeypatch):
    monkeypatch.setattr(GCE, "loss", lambda self, batch: (self.network(batch.images) * torch.ones(10)).sum())
    with pytest.raises(RuntimeError, match="same device"):
        loop_on_card(method="gce").run(MemoryJournal())


def test_a_step_that_waits_is_caught(card, monkeypatch):
    def loss(self, batch):
        return self.network(batch.images).mean() / batch.labels.max().item()

    monkeypatch.setattr(GCE, "loss", loss)
    with pytest.raises(AssertionError, match=Path(__file__).name):
        check_on_card(card, method="gce", epochs=1)


def test_a_study_pretrains_fine_tunes_and_measures_the_theory_on_the_card(card, tmp_path):
    base = {"pretrain": {"epochs": 1}, "epochs": 1}
    result = run_on_card(base, tmp_path, theory={"jacobian": {"images": 4}})
    devices = [json.loads(path.read_text())["device"] for path in tmp_path.glob("[er]*/*/environment.json")]
    assert devices == [NAME, NAME]
    assert result.findings.theory["jacobian_information"].gt(0).all()
    weights = stored_weights(tmp_path, result.runs["key"][0])
    assert not any(value.is_cuda for value in weights.values())  # so that they open without a card


@pytest.mark.parametrize("kind", ["asymmetric", "instance", "gaussian"])
def test_noise_reaches_the_card(card, kind):
    noise = {"kind": kind, "rate": 0, "sigma": 0.5} if kind == "gaussian" else {"kind": kind}
    assert loop_on_card(noise=noise, method="probe").run(MemoryJournal()).status == "done"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_own(root, 96, wrong=0.2)
    return {"dataset": "folder", "root": str(root), "limit": None}


@pytest.mark.parametrize("method", ["ce", "crust"])
def test_streaming_to_the_card_gives_the_same_numbers(card, photos, method, monkeypatch):
    settings = {"data": photos, "data.limit": None, "method": method, "batch_size": 12, "balanced_batches": 4}
    resident = loop_on_card(**settings).run(MemoryJournal())
    monkeypatch.setattr("trainables.data.load.STREAMED_BYTES", 0)
    streaming = loop_on_card(**settings)
    assert isinstance(streaming.method.setup.train, StreamedSplit)
    assert untimed(streaming.run(MemoryJournal()).curves) == untimed(resident.curves)


def test_suspects_and_a_model_come_from_a_study_on_the_card(photos, tmp_path):
    with fake_gpu(capability=(7, 5)):  # in float32, so that the CPU must agree
        base = {"data": photos, "data.limit": None, "method": "co_teaching", "batch_size": 12}
        result = run_on_card(base, tmp_path)
        on_card = find_suspects(result.directory).suspects.ranked
        model, _ = export_model(result.directory)
    on_host = find_suspects(result.directory).suspects.ranked
    assert on_card["score"].tolist() == pytest.approx(on_host["score"].tolist(), abs=1e-4)
    assert predict_images(model, [photos["root"]])["label"].notna().sum() == 96


def test_plan_times_a_step_on_the_card(card, tmp_path, monkeypatch):
    devices, forward = set(), Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: devices.add(x.device) or forward(self, x))
    planned = plan_study(tiny_study({"pretrain": {"epochs": 1}}, resources=ON_GPU), tmp_path, timed=True)
    assert (planned.seconds > 0, CUDA in devices) == (True, True)


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_views_and_encoder_are_one_graph_on_cuda(monkeypatch):
    """FakeTensorMode knows CUDA's own rules for shapes and devices, though it holds no values."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (8, 6))
    views, graphs = ViewConfig(**EVERY_VIEW), []
    torch.compiler.reset()
    with FakeTensorMode(allow_non_fake_inputs=True), torch.device(CUDA), torch.no_grad():
        with monkeypatch.context() as patch:  # Module.to cannot move fake tensors
            patch.setattr(torch.nn.Module, "to", lambda self, **layout: self)
            encoder = Encoder(NetworkConfig(name="convnet4", width=0.25), 32, [0.5] * 3, [0.25] * 3)
        images = torch.rand(4, 3, 32, 32)
    with images.fake_mode, torch.no_grad():
        step = torch.compile(
            lambda batch: encoder(random_view(batch, views)),
            fullgraph=True,
            backend=lambda graph, inputs: graphs.append(graph) or graph,
        )
        features = step(images)
    assert (len(graphs), features.device, features.shape) == (1, CUDA, (4, encoder.features))
    assert "autocast" in graphs[0].code
