"""Studies with plug-ins of every kind: their keys, axes, searches, faults and exported models."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from hub_support import untraced_export
from plugin_files import ALL_KINDS, FILES, study_with, write_files
from support import CPU, cli, manual_examples, run, save_plugins, stored_weights, write_mnist

from study import StudyError, export_model, find_suspects, load_study, plan_study
from study.jobs.base import read_job
from study.on_ray.submit import stage
from study.planning.plan import Plan
from study.store.folders import Store
from trainables.data.load import load
from trainables.inference.predictor import Exported
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning

PLAIN = {"network": {"name": "convnet4", "width": 0.25}, "method": "ce", "noise": "none"}


@pytest.fixture
def folder(tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    return tmp_path


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def data_of(study):
    config = load_study(study).cells[0].config
    return config, examples_for(config.data, config.noise)


def held_out(study):
    config, data = data_of(study)
    return load(data, config.data, config.noise, 0, CPU)[1].test


def exported_scores(result, study, **choice):
    """The exported model's probabilities on the test set, with the labels."""
    test = held_out(study)
    model = Exported.load(Path(export_model(result.directory, **choice)[0])).module
    return model(next(test.in_order())), test.labels


def test_an_edit_to_each_file_reruns_exactly_what_depends_on_it(folder):
    # Each arm but the first puts a built-in in the place of one plug-in.
    arms = {
        "all": {},
        "net": {"network": PLAIN["network"]},
        "data": {"data": {"dataset": "digits", "limit": 80}},
        "noise": {"noise": "none"},
        "objective": {"pretrain": {"epochs": 1}},
        "method": {"method": "ce"},
    }
    base = ALL_KINDS | {"epochs": 1, "data.split_by": "position"}  # so that a quarter is whole rows
    study, out = study_with(base, axes={"v": arms}), folder / "out"
    result = run(study, out)
    assert result.complete
    assert result.runs["test_top2"].ge(result.runs["test_acc"] - 1e-4).all()
    assert result.runs["noise_realised"][0] == 25
    assert str(folder) not in result.text and "noise.py:flip" in result.text

    encoders = {"net": 3, "data": 3, "objective": 3, "noise": 0, "method": 0, "measure": 0}
    for file in FILES:
        kind = "net" if file.startswith("parts") else Path(file).stem
        (folder / file).write_text((text := (folder / file).read_text()) + "\n_EDITED = True\n")
        planned = plan_study(study, out)
        rerun = {title.removeprefix("v=") for title, cell in planned.cells.items() if cell.new_runs}
        assert rerun == (set() if kind == "measure" else arms.keys() - {kind}), file
        assert planned.total.new_encoders == encoders[kind], file
        (folder / file).write_text(text)

    edit(folder / "measure.py", "100 *", "50 *")
    stamps = {file: file.stat().st_mtime_ns for file in out.rglob("weights.pt")}
    assert run(study, out).runs["test_top2"].tolist() == pytest.approx(
        (result.runs["test_top2"] / 2).tolist()
    )
    assert stamps == {file: file.stat().st_mtime_ns for file in out.rglob("weights.pt")}


@pytest.mark.parametrize(
    "names", [{}, {"network": "net:build", "noise": {"kind": "own.noise:flip", "rate": 0.5}}]
)
def test_a_submitted_copy_has_the_same_keys_without_the_user_s_folder(tmp_path, names):
    write_files(home := tmp_path / "home", FILES | {"own/noise.py": FILES["noise.py"]})
    (home / "s.yaml").write_text(json.dumps(study_with(ALL_KINDS | names)))

    def job(study):
        return Plan(study, Store(tmp_path / "out")).cells[0].finals[0]

    here = job(study := load_study(home / "s.yaml"))
    assert read_job(here.model_dump_json()) == here
    stage(study, home / "s.yaml", [], tmp_path / "sent")
    shutil.rmtree(home)
    assert job(load_study(tmp_path / "sent/study.yaml")).key == here.key


def test_settings_are_axes_and_are_searched(folder):
    edit(
        folder / "net.py",
        "width=16, hidden=(8,)):",
        "hidden=(8,), **more):\n    width = more.get('width', 16)",
    )
    base = ALL_KINDS | {"epochs": 1, "network": "net.py:build"}
    space = {"network.width": {"choice": [5, 7]}, "pretrain.push": {"choice": [0.5, 3]}}
    del (base := json.loads(json.dumps(base)))["pretrain"]["push"]
    study = study_with(base, axes={"noise.std": [1, 3]}, search={"trials": 2, "space": space, "asha": None})
    runs = run(study, folder / "out").runs
    assert set(runs["status"]) == {"done"}
    assert (set(runs["network.width"].dropna()), set(runs["pretrain.push"].dropna())) == ({5, 7}, {0.5, 3})
    for final, step in zip(runs.query("role == 'final'").to_dict("records"), [1, 3], strict=True):
        weights = stored_weights(folder / "out", final["key"])
        assert weights["network.classifier.weight"].shape == (4, final["network.width"])
        counts = json.loads((folder / "out/runs" / final["key"] / "noise.json").read_text())["counts"]
        assert {(given - true) % 4 for true in range(4) for given in range(4) if counts[true][given]} == {
            0,
            step,
        }


@pytest.mark.parametrize(
    ("base", "search", "message"),
    [
        ({"network": {"name": "net.py:build", "widht": 3}}, None, "network.widht: .*did you mean 'width'"),
        ({"data": {"dataset": "data.py:load", "count": "many"}}, None, "data.count: should be a number"),
        ({"noise": "noise.py:flip"}, None, "needs a rate"),
        ({"network": "net.py"}, None, "name the function too, as in net.py:build"),
        ({"network": {"name": "net.py:build", "mean": [0.5] * 3}}, None, r"have 1 channel\(s\)"),
        ({}, {"noise.std": {"int": [1, 2]}}, "make this an axis"),
        ({}, {"network.width": {"int": [-1, 4]}}, r"at network.width = -1, .*(?s:.*)net.py, line 6"),
    ],
)
def test_a_wrong_setting_is_refused_before_training(folder, base, search, message):
    with pytest.raises(StudyError, match=message):
        plan_study(study_with(ALL_KINDS | base, search=search and {"space": search}), folder / "out")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("parts/layers.py", "x.size(0), -1", "7, 7", r"layers.py, line 5, in forward: return x.view\(7, 7\)"),
        ("parts/layers.py", "return x", "return (1 / 0 if self.training else x)", "layers.py, line 5"),
        ("net.py", "nn.ReLU(), ", "nn.ReLU()) or (", r"n x d features, .* the shape \(2, 4, 6, 6\)"),
        ("data.py", "count) % 4", "cuont) % 4", r"NameError(?s:.*)data.py, line 8, in load"),
        ("noise.py", "% classes", "% clases", "noise.py, line 5, in flip"),
        ("noise.py", " % classes", "", "returned the label [45], but the classes are 0 to 3"),
        ("objective.py", "(a, b) +", "(a, b.T[1:]) +", "objective.py, line 9, in loss"),
        ("objective.py", ".mean()", "", "a tensor of one number"),
        ("measure.py", "topk(2)", "topk(5)", "measure.py, line 2, in top2"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_fault_shows_its_line_before_anything_is_stored(folder, file, old, new, message):
    edit(folder / file, old, new)
    with pytest.raises(StudyError, match=message):
        run(study_with(ALL_KINDS), folder / "out")
    assert not (folder / "out").exists()


def test_a_method_s_fault_is_a_warning_unless_only_tiny_batches_cause_it(folder):
    study = study_with({"method": "method.py:Mine"})
    edit(folder / "method.py", "        return F", "        batch.labels.topk(20)\n        return F")
    assert plan_study(study, folder / "out").warnings == []
    edit(folder / "method.py", "batch.images", "batch.image")
    [warning] = plan_study(study, folder / "out").warnings
    assert "method.py, line 7, in loss" in warning


@pytest.mark.parametrize("features", [None, {}])
def test_a_plug_in_network_is_exported_as_it_was_trained_although_it_was_edited(folder, features):
    study = study_with(ALL_KINDS | {"features": features})
    result = run(study, folder / "out")
    edit(folder / "net.py", "nn.ReLU()", "nn.Tanh()")
    (folder / "objective.py").unlink()
    probabilities, labels = exported_scores(result, study_with({"data": ALL_KINDS["data"]}))
    write_files(folder, {"objective.py": FILES["objective.py"]})
    hits = probabilities.topk(2).indices == labels[:, None]
    found = [100 * each.float().mean().item() for each in (hits[:, 0], hits.any(1))]
    assert found == pytest.approx(result.runs.loc[0, ["test_acc", "test_top2"]].tolist())
    assert len(find_suspects(result.directory).suspects.ranked) == 96


OWN_PREDICT = """
import torch
import torch.nn.functional as F
from trainables import Method

class Neighbours(Method):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.votes = F.one_hot(setup.train.labels, setup.classes).float()
        self.register_buffer("bank", torch.zeros(len(setup.train), self.network.encoder.features))

    def loss(self, batch):
        self.bank[batch.indices] = F.normalize(self.network.encoder(batch.images).detach())
        return F.cross_entropy(self.network(batch.images), batch.labels)

    def predict(self, images):
        likeness = F.normalize(self.network.encoder(images)) @ self.bank.T
        return {"vote": (20 * likeness).softmax(1) @ self.votes}

class Forgetful(Neighbours):
    sign = -1

    def loss(self, batch):
        self.sign = 1
        return super().loss(batch)

    def predict(self, images):
        return {"vote": self.sign * super().predict(images)["vote"]}
"""


@pytest.mark.parametrize("features", [None, {}])
def test_a_method_s_own_predict_is_exported(folder, features):
    (folder / "own.py").write_text(OWN_PREDICT)
    base = {"data": ALL_KINDS["data"], "network": "net.py:build", "features": features}
    study = study_with(base, axes={"method": ["own.py:Neighbours", "own.py:Forgetful"]})
    result = run(study, folder / "out")
    probabilities, labels = exported_scores(result, study, cell="own.py:Neighbours")
    assert 100 * (probabilities.argmax(1) == labels).float().mean() == pytest.approx(
        result.runs["test_acc"][0]
    )
    if features is None:
        config, data = data_of(study)
        method = finetuning(config, data, 0, CPU).loop.method.eval()
        method.load_state_dict(stored_weights(folder / "out", result.runs["key"][0]))
        images = next(held_out(study).in_order())
        torch.testing.assert_close(probabilities, method.predict(images)["vote"].detach())
    assert len(find_suspects(result.directory, cell="own.py:Neighbours").suspects.ranked) == 96
    with pytest.raises(StudyError, match="not in its state_dict"):
        export_model(result.directory, cell="own.py:Forgetful")
    edit(folder / "own.py", "20 *", "30 *")
    unedited = untraced_export(result.directory, cell="own.py:Neighbours")
    torch.testing.assert_close(unedited(next(held_out(study).in_order())), probabilities)


def test_the_manual_s_examples_run(tmp_path, monkeypatch, no_plots):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", pytest.fail)
    save_plugins(tmp_path)
    for code in manual_examples("python")[2:7]:
        assert len([line for line in code.splitlines() if line]) <= 10
    (tmp_path / "s.yaml").write_text(manual_examples("yaml")[1])
    write_mnist(tmp_path / "data/KMNIST/raw", packed=False)
    short = ["base.epochs=1", "base.pretrain.epochs=1", "base.data.limit=40", "search=null", "seeds=[0]"]
    assert load_study("s.yaml").cells[1].space.keys() == {"network.dropout"}
    done = cli("run", "s.yaml", "--inline", *(f"--set={each}" for each in short))
    assert done.exit_code == 0, done.output
    assert "test_top2" in (tmp_path / "results/studies/all-mine/report/runs.csv").read_text()
