"""Training a linear head on vectors."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import CPU, MemoryJournal, run, same_tensors, untimed

from search_spaces.paths import expand
from study import load_study
from study.config.resolve import resolve
from study.errors import StudyError
from study.planning.cell_data import check_inputs
from study.store.keys import identity
from trainables.augment.views import ViewConfig, random_view
from trainables.data.split import VectorSplit
from trainables.training.finetune import finetuning

SMALL = {"data": {"dataset": "digits", "limit": 200}, "noise": {"kind": "symmetric", "rate": 0.3}}
WITH_VIEWS = {"features": {"views": 2}}
PLUGIN = """
import torch.nn.functional as F
from trainables import Method

class Plain(Method):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images), batch.labels)

class Mirrors(Method):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images.flip(3)), batch.labels)
"""


def config_of(**settings):
    return resolve(expand("", SMALL | {"features": {}} | settings), Path.cwd())


def study_of(base=None, **sections):
    return {"name": "heads", "base": SMALL | (base or {}), **sections}


def head_loop(**settings):
    """The digits' pixels stand for features, and noisy copies of them for views."""
    config, random = config_of(**settings), np.random.default_rng(0)
    data = config.data.fetch_examples()
    plain = data.inputs.reshape(-1, 1, 64).astype(np.float32)
    views = plain + random.standard_normal((len(plain), config.stored_views, 64), np.float32)
    features = [np.concatenate([plain, views], 1)]
    return finetuning(config, data, 0, CPU, features=features).loop


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": name} for name in ["ce", "gce", "elr", "mixup", "crust", "co_teaching", "decoupling"]),
        *({"method": name} for name in ["mentornet", "f_correction", "t_revision", "sop", "dividemix"]),
        *({"method": name} for name in ["probe", "d2l", "incv", "l_dmi"]),
        *({"method": name} for name in ["jocor", "ssr", "elr_plus", "sce", "nce_rce", "anl"]),
        {"method": {"name": "disc", "strong_operations": 0}},
        WITH_VIEWS | {"method": "disc"},
        {"features": {"views": 2, "head": "mlp"}, "method": {"name": "ssr", "w_consistency": 1}},
        WITH_VIEWS | {"method": {"name": "sop", "w_consistency": 0.9}},
        WITH_VIEWS | {"method": {"name": "rrl", "start_steps": 5, "k": 10, "eta1": 0.3}},
        WITH_VIEWS | {"method": {"name": "promix", "w_fmix": 0}},
    ],
    ids=str,
)
def test_a_method_learns_on_features(settings):
    outcome = head_loop(epochs=4, batch_size=32, **settings).run(MemoryJournal())
    assert outcome.status == "done" and outcome.curves[-1]["test_acc"] > 35  # chance is 10


def test_a_run_on_stored_views_resumes_exactly():
    settings, journal = WITH_VIEWS | {"method": "elr", "epochs": 2}, MemoryJournal()
    head_loop(**settings).run(journal, until=1)
    resumed, whole = head_loop(**settings).run(journal), head_loop(**settings).run(MemoryJournal())
    assert untimed(resumed.curves) == untimed(whole.curves) and same_tensors(resumed.weights, whole.weights)


def test_features_leave_the_labels_as_they_are_on_pixels():
    config = config_of(features=None)
    on_pixels = finetuning(config, config.data.fetch_examples(), 0, CPU).loop.method.setup.train
    on_features = head_loop().method.setup.train
    assert torch.equal(on_pixels.labels, on_features.labels)
    assert torch.allclose(on_pixels.map(lambda images: images.flatten(1) * 255), on_features.map(torch.clone))


def test_two_heads_differ_and_standardise_by_the_training_rows():
    method = head_loop(method="co_teaching").method
    assert not torch.equal(method.network.classifier.weight, method.peer.classifier.weight)
    rows = method.setup.train.map(torch.clone).numpy()
    deviation = rows.std(0)
    assert (deviation == 0).any()
    expected = (rows - rows.mean(0)) / np.where(deviation, deviation, np.inf)
    assert np.allclose(method.setup.train.map(method.peer.encoder), expected, atol=1e-4)


def test_a_view_is_a_stored_view_of_its_own_row():
    vectors = (10 * torch.arange(50.0)[:, None] + torch.arange(3))[..., None]
    rows = torch.arange(10, 50)
    batch = VectorSplit(vectors, rows, rows).images(torch.arange(40))
    assert torch.equal(batch[:, 0], 10.0 * rows)
    assert set((random_view(batch, ViewConfig()) - batch).flatten().tolist()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("rrl", "needs augmented views"),
        ("promix", "FMix"),
        ("disc", "set method.strong_operations to 0"),
        ({"name": "sop", "w_consistency": 1}, "set method.w_consistency to 0"),
    ],
)
def test_a_method_that_needs_views_is_refused_without_them(method, message):
    with pytest.raises(StudyError, match=message):
        load_study(study_of({"features": {}, "method": method}))


def test_a_plug_in_runs_on_vectors_unless_it_needs_images(tmp_path):
    (file := tmp_path / "mine.py").write_text(PLUGIN)
    plain = {"features": {}, "method": f"{file}:Plain"}
    check_inputs(load_study(study_of(plain)))
    assert head_loop(epochs=1, **plain).run(MemoryJournal()).status == "done"
    with pytest.raises(StudyError, match="Mirrors works on images but not on vectors"):
        check_inputs(load_study(study_of({"features": {}, "method": f"{file}:Mirrors"})))


def test_keys_hold_only_the_settings_that_reach_a_head():
    def key(**settings):
        return identity(config_of(**settings))

    assert key() == key(augment={"flip": True}, freeze_encoder=True) != key(**WITH_VIEWS)
    assert key(**WITH_VIEWS) != key(**WITH_VIEWS, augment={"flip": True})
    assert key(method="probe") == key(method="probe", batch_size=9, **WITH_VIEWS)
    assert key(method="probe") != key(method="probe", features=None)


def test_the_batch_shrinks_on_small_data_unless_it_is_set():
    assert [config_of().batch_size_for(rows) for rows in (100, 3200, 50_000)] == [8, 100, 256]
    assert config_of(batch_size=256).batch_size_for(3200) == 256
    assert config_of(features=None).batch_size_for(100) == 64


def test_features_are_switched_on_an_axis_and_by_set():
    def views(study, *overrides):
        return [
            each.config.features and each.config.features.views for each in load_study(study, overrides).cells
        ]

    switched = study_of(axes={"features": ["none", True]})
    assert views(switched) == [None, 0]
    assert views(switched, "base.features.views=3") == [None, 3]
    assert views(study_of(), "base.features=true") == views(study_of(), "base.features={}") == [0]
    assert views(study_of({"features": {}}), "base.features=none") == [None]
    with pytest.raises(StudyError, match="would switch features on"):
        views(study_of(axes={"how": {"whole": {}, "head": {"features": {}}}, "features.views": [1, 2]}))


def test_a_search_on_a_head_has_its_own_ranges_and_leaves_the_vectors_alone():
    [cell] = load_study(study_of({"features": {}}, search={"trials": 2, "space": "default"})).cells
    assert cell.space["optim.weight_decay"].values == (0.01, 3)
    for path, message in {
        "augment.pad": "no effect",
        "features.views": "anew",
        "network.width": "axis",
    }.items():
        with pytest.raises(StudyError, match=message):
            load_study(study_of({"features": {}}, search={"trials": 2, "space": {path: {"int": [1, 2]}}}))


def test_a_study_on_a_few_hundred_vectors_learns_at_its_defaults(tmp_path, no_plots):
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    vectors = 500 + 100 * (random.normal(size=(3, 64))[labels] + random.normal(size=(300, 64)))
    np.savez(file := tmp_path / "x.npz", x=vectors, y=labels)
    data = {"dataset": "arrays", "path": str(file), "labels_are_true": True}
    result = run(study_of({"data": data, "method": "elr"}), tmp_path / "out")
    assert result.complete and result.runs["test_acc"][0] >= 90
