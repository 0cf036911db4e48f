"""Sound runs are kept, and their networks can be exported and used."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from support import (
    FIXTURES,
    MemoryJournal,
    cli,
    digits_test,
    run,
    stored_weights,
    tiny_loop,
    tiny_study,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from study import StudyError, export_model, find_suspects, plan_study, predict_images
from study.models.best_cell import choose
from study.store.folders import DamagedFileError, Store
from study.store.job_files import load_tensors, save_tensors
from trainables import check_method
from trainables.inference.predictor import Exported

pytestmark = pytest.mark.usefixtures("no_plots")

PLUG_INS = """
import torch
import torch.nn.functional as F
from torch import nn
from trainables import Method

class Plain(Method):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images), batch.labels)

class KeepsMinimum(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("least", torch.full([len(setup.train) + 1], torch.inf))
        self.register_buffer("unseen", torch.full([2], torch.nan))

    def epoch(self, epoch):
        yield from super().epoch(epoch)
        epoch.notes["method/purity"] = [0.5, float("nan"), torch.tensor(torch.inf), 0.25][epoch.index]

class Overflows(Plain):
    def epoch(self, epoch):
        yield from super().epoch(epoch)
        self.network.encoder.layers.bn1.running_var.fill_(torch.inf)

class Wraps(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("trust", torch.ones(len(setup.train)))
        self.network = nn.Sequential(self.network, nn.Tanh(), nn.Linear(setup.classes, setup.classes))

class Cosine(nn.Linear):
    def forward(self, features):
        return 5 * F.linear(F.normalize(features), F.normalize(self.weight), self.bias)

class SwapsItsHead(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.network.classifier = Cosine(self.network.encoder.features, setup.classes)

class Shifted(nn.Module):
    def __init__(self, network, shift):
        super().__init__()
        self.network, self.shift = network, shift

    def forward(self, images):
        return self.network(images) + self.shift

class HidesAPrior(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.network = Shifted(self.network, setup.train.labels.bincount().log())

class HooksAPrior(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        prior = setup.train.labels.bincount().log()
        self.network.register_forward_hook(lambda network, images, logits: logits + prior)

class NeedsTheImages(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        assert len(setup.train) == 120
"""


@pytest.fixture
def plug_ins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_INS)
    return tmp_path / "mine.py"


@pytest.fixture
def released(tmp_path):
    """The study in a store that the first release wrote."""
    return shutil.copytree(FIXTURES / "store-1", tmp_path / "out") / "studies/kept"


def digits():
    return torch.from_numpy(digits_test()[0]).permute(0, 3, 1, 2) / 255


def test_buffers_and_notes_that_are_not_finite_end_no_run(tmp_path, plug_ins):
    result = run(tiny_study({"method": f"{plug_ins}:KeepsMinimum"}), tmp_path)
    assert result.runs["status"].tolist() == ["done"]
    assert result.curves["method/purity"].fillna(-1).tolist() == [0.5, -1, -1, 0.25]
    [events] = (result.directory / "tensorboard").rglob("seed 0/events.*")
    points = EventAccumulator(str(events)).Reload().Scalars("method/purity")
    assert [(point.step, point.value) for point in points] == [(1, 0.5), (4, 0.25)]
    check_method(f"{plug_ins}:KeepsMinimum", epochs=2)


def test_a_network_that_overflows_has_still_diverged(plug_ins):
    assert tiny_loop(method=f"{plug_ins}:Overflows").run(MemoryJournal()).status == "diverged"


def test_an_ensemble_without_validation_is_that_of_the_last_epoch(tmp_path):
    settings = {"method": "co_teaching", "ensemble": True, "data.validation": 0, "epochs": 2}
    result = run(tiny_study(settings), tmp_path)
    loop = tiny_loop(**settings)
    loop.run(MemoryJournal())
    exported = Exported.load(Path(export_model(result.directory)[0])).module(digits())
    expected = loop.method.predict(digits())["ensemble"].softmax(1)
    torch.testing.assert_close(exported, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["Wraps", "SwapsItsHead", "NeedsTheImages"])
def test_a_plug_in_s_own_network_is_exported_as_it_predicts(tmp_path, plug_ins, name):
    result = run(tiny_study({"method": f"{plug_ins}:{name}", "epochs": 1}), tmp_path)
    own = tiny_loop(method=f"{plug_ins}:{name}").method.eval()
    own.load_state_dict(stored_weights(tmp_path, result.runs["key"][0]))
    exported = Exported.load(Path(export_model(result.directory)[0])).module(digits())
    torch.testing.assert_close(exported, own.network(digits()).softmax(1))
    assert len(find_suspects(result.directory).suspects.ranked) == 160


def test_a_network_that_cannot_be_rebuilt_is_not_exported_wrongly(tmp_path, plug_ins):
    names = ["HidesAPrior", "HooksAPrior", "SwapsItsHead", "Plain"]
    arms = {name: {"method": f"{plug_ins}:{name}"} for name in names}
    result = run(tiny_study({"epochs": 1}, axes={"v": arms}), tmp_path)
    for name in names[:2]:
        with pytest.raises(StudyError, match="not in its state_dict"):
            export_model(result.directory, cell=name)
    plug_ins.write_text(PLUG_INS.replace("5 *", "6 *"))
    export_model(result.directory, cell="SwapsItsHead")
    plain = choose(result.directory, "Plain")
    assert plain.predictor(plain.runs[0])(digits()[:2]).shape == (2, 10)


def test_a_released_store_gives_suspects_a_model_and_predictions(released, tmp_path):
    chosen = choose(released, None)
    result = chosen.store.folder("runs", chosen.runs[0].key).result()
    assert len(find_suspects(released).suspects.ranked) == 160
    images, labels = digits_test()
    (tmp_path / "images").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(tmp_path / f"images/{number:04}.png")
    predicted = predict_images(export_model(released)[0], tmp_path / "images").sort_values("path")
    hits = predicted["label"].astype(int).to_numpy() == labels
    assert 100 * hits.mean() == pytest.approx(result.test_acc)


def test_a_stored_run_keeps_a_normalisation_that_a_new_study_may_not_have(released):
    before = choose(released, None)
    resolved = released / "resolved.json"
    resolved.write_text(resolved.read_text().replace('"mean": null', '"mean": [123.675]'))
    after = choose(released, None)
    assert after.config.network.mean == (123.675,)
    assert torch.equal(after.predictor(after.runs[0])(digits()), before.predictor(before.runs[0])(digits()))


def test_export_replaces_only_its_own_files(released, tmp_path):
    torch.save({"mine": torch.ones(1)}, tmp_path / "best.pt")
    (released / "model.pt2").write_text("my notes")
    for file, to in [(tmp_path / "best.pt", ["--to", tmp_path / "best.pt"]), (released / "model.pt2", [])]:
        before, refused = file.read_bytes(), cli("export", released, *to)
        assert (refused.exit_code, file.name in refused.stderr, file.read_bytes()) == (2, True, before)
    for _ in range(2):
        assert cli("export", released, "--to", f"{tmp_path}/models/").exit_code == 0
    assert [file.name for file in (tmp_path / "models").iterdir()] == ["model.pt2"]


@pytest.mark.parametrize("command", ["suspects", "export"])
def test_weights_that_are_cut_short_are_named(released, command):
    [weights] = released.parent.parent.glob("runs/*/weights.pt")
    weights.write_bytes(weights.read_bytes()[:2000])
    refused = cli(command, released)
    assert (refused.exit_code, f"{weights} is cut short" in refused.stderr) == (2, True)
    assert f"delete the folder {weights.parent}" in refused.stderr


def test_an_encoder_that_is_cut_short_is_named_and_can_be_redone(tmp_path):
    base = {"pretrain": {"epochs": 1}, "epochs": 1}
    run(tiny_study(base), tmp_path)
    [weights] = tmp_path.glob("encoders/*/weights.pt")
    weights.write_bytes(b"")
    assert f"{weights} is cut short" in run(tiny_study(base, seeds=[1]), tmp_path).runs["error"][0]
    shutil.rmtree(weights.parent)
    assert run(tiny_study(base, seeds=[1]), tmp_path).complete


def test_altered_bytes_are_not_read_as_weights(tmp_path):
    folder, ones = Store(tmp_path).root, torch.ones(64)
    save_tensors(folder, "w.pt", {"w": ones})
    folder.write("w.pt", folder.read("w.pt").replace(ones.numpy().tobytes(), bytes(256)))
    with pytest.raises(DamagedFileError):
        load_tensors(folder, "w.pt", torch.device("cpu"))


def test_a_plug_in_that_the_first_release_called_diverged_is_tried_again(tmp_path):
    (tmp_path / "mine.py").write_text(PLUG_INS)
    study = tiny_study({"method": f"{tmp_path}/mine.py:Overflows", "epochs": 1})
    runs = run(study, tmp_path).runs
    assert (runs["status"].item(), plan_study(study, tmp_path).total.new_runs) == ("diverged", 0)
    folder = Store(tmp_path).folder("runs", runs["key"].item())
    as_released = {name: value for name, value in folder.read_json("result.json").items() if name != "plugin"}
    folder.write_json("result.json", as_released | {"format": 1})
    assert plan_study(study, tmp_path).total.new_runs == 1
