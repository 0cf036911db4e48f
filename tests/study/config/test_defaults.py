"""The defaults that depend on another section, or on the data."""

import numpy as np
import pytest
import torch
from hub_support import save_transformers
from image_files import write_stripes
from support import MemoryJournal, run, tiny_config, tiny_loop, tiny_study

from study import load_study, plan_study
from study.planning.plan import Plan
from study.store.folders import Store
from trainables.data.examples import Side
from trainables.data.splitting import split
from trainables.methods.registry import METHODS

pytestmark = pytest.mark.usefixtures("no_plots")


def heir(folder, parent, body):
    module = {"LDMI": "l_dmi"}.get(parent, parent.lower())
    text = f"from trainables import MethodConfig\nfrom trainables.methods.{module} import {parent}\n"
    (folder / "mine.py").write_text(f"{text}class Mine({parent}):\n    {body}\n")
    return f"{folder}/mine.py:Mine"


def settings_of(**typed):
    settings = tiny_config(**typed).model_dump()
    del settings["method"]["name"]
    return settings


@pytest.mark.parametrize("data", ["digits", "cifar10", "cifar100"])
@pytest.mark.parametrize("parent", ["CRUST", "LDMI", "Probe", "ELR"])
def test_a_subclass_has_its_parent_s_settings_but_for_those_that_it_names(tmp_path, parent, data):
    mine = heir(tmp_path, parent, 'defaults = {"optim": {"momentum": 0.5}}')
    built_in = {"LDMI": "l_dmi"}.get(parent, parent.lower())
    expected = settings_of(method=built_in, data=data, optim={"momentum": 0.5})
    assert settings_of(method=mine, data=data) == expected


@pytest.mark.parametrize("data", ["digits", "cifar100"])
def test_what_a_subclass_names_wins_over_all_of_its_parent_s_rules(tmp_path, data):
    mine = heir(tmp_path, "ELR", 'defaults = {"optim.cycles": 7, "method": {"lam": 1}}')
    config = tiny_config(method=mine, data=data)
    assert (config.optim.cycles, config.method.lam) == (7, 1)


def test_a_subclass_with_other_settings_does_not_get_its_parent_s(tmp_path):
    mine = heir(tmp_path, "SOP", "Config = MethodConfig")
    assert tiny_config(method=mine).method.model_dump() == {"name": mine}


def test_a_setting_of_pretraining_s_optimizer_leaves_the_others_at_xue_s():
    optim = tiny_config(data="cifar10", pretrain={"optim": {"lr": 0.1}}).pretrain.optim
    assert (optim.name, optim.lr, optim.weight_decay, optim.schedule) == ("adam", 0.1, 1e-6, "constant")


def test_one_more_file_moves_no_image_of_a_folder_to_another_side(tmp_path):
    def held_out():
        study = load_study({"name": "own", "base": {"data": {"dataset": "folder", "root": tmp_path / "x"}}})
        [planned] = Plan(study, Store(tmp_path / "out"), download=True).cells
        sides = split(planned.data, planned.cell.config.data)
        return [set(sides.on(side).name) - {"a/0_0.png"} for side in (Side.VALIDATION, Side.TEST)]

    write_stripes(tmp_path / "x", numbers=range(1, 30))
    before = held_out()
    write_stripes(tmp_path / "x", "a", [0])
    assert all(before) and held_out() == before


def on_classes(folder, train, test, base=None, **sections):
    """Returns a study on vectors that say nothing, with classes of these sizes."""
    y, y_test = np.repeat([0, 1], train), np.repeat([0, 1], test)
    x = np.random.default_rng(0).normal(size=(len(y) + len(y_test), 2))
    np.savez(folder / "x.npz", x=x[: len(y)], y=y, x_test=x[len(y) :], y_test=y_test)
    base = {"data": {"dataset": "arrays", "path": folder / "x.npz"}, "method": "probe"} | (base or {})
    return {"name": "classes", "base": base, **sections}


def test_on_unequal_classes_the_table_shows_balanced_accuracy(tmp_path):
    study = on_classes(tmp_path, [380, 20], [190, 10])
    assert plan_study(study, tmp_path).warnings == []
    result = run(study, tmp_path)
    # Naming the large class every time gets 95% of the rows, and one class of the two.
    assert result.runs["test_acc"].tolist() == [95]
    assert "50.0" in (tmp_path / "studies/classes/report/table.md").read_text()
    assert not [each for each in result.warnings if "unequal" in each]
    assert plan_study(study, tmp_path).total.new_jobs == 0


@pytest.mark.parametrize(
    ("train", "test", "typed", "expected"),
    [
        ([200, 200], [100, 100], {}, ("accuracy", "soft")),
        ([380, 20], [100, 100], {}, ("balanced", "balanced")),
        ([200, 200], [190, 10], {}, ("balanced", "soft")),  # no test label may reach a choice
        ([380, 20], [190, 10], {"table": {"measure": "accuracy"}}, ("accuracy", "balanced")),
        ([380, 20], [190, 10], {"base": {"select": {"by": "accuracy"}}}, ("balanced", "accuracy")),
    ],
)
def test_the_classes_decide_only_the_measures_that_were_left_out(tmp_path, train, test, typed, expected):
    plan = Plan(load_study(on_classes(tmp_path, train, test, **typed)), Store(tmp_path), download=True)
    assert (plan.manifest().layout.measure, plan.cells[0].finals[0].config.select.by) == expected


def test_a_finished_search_s_winners_are_used_inline(tmp_path):
    search = {"trials": 2, "space": {"optim.lr": {"log": [0.01, 0.1]}}}
    first = run(tiny_study({"epochs": 1}, search=search), tmp_path).runs
    grown = run(tiny_study({"epochs": 1}, search=search, seeds=[0, 1]), tmp_path).runs
    assert set(first["key"]) < set(grown["key"]) and len(grown) == len(first) + 1
    assert grown[grown["role"] == "final"]["optim.lr"].nunique() == 1


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    save_transformers(folder := tmp_path_factory.mktemp("published") / "tiny")
    return {"name": str(folder), "width": 1}


def test_a_published_encoder_moves_little_by_default_while_its_classifier_learns(published):
    def weights(part):
        return torch.cat([each.detach().flatten() for each in part.parameters()])

    def moved(**optim):
        loop = tiny_loop(network=published, epochs=1, optim=optim)
        before = {
            part: weights(part) for part in (loop.method.network.encoder, loop.method.network.classifier)
        }
        loop.run(MemoryJournal())
        return [(weights(part) - old).norm() for part, old in before.items()]

    (encoder, classifier), (from_scratch, usual) = moved(), moved(lr=0.02, head_lr=None, clip=None)
    assert encoder < from_scratch / 20
    assert classifier > usual / 2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_spares_a_published_encoder_unless_it_is_made_for_one(published, method):
    optim, usual = tiny_config(network=published, method=method).optim, tiny_config(method=method).optim
    if method in ("turn", "cufit", "probe"):
        assert optim == usual
    else:
        assert optim.lr <= usual.lr / 30 and optim.head_lr >= 30 * optim.lr


def test_only_an_encoder_that_is_trained_gets_a_fine_tuning_rate(published):
    assert tiny_config(network=published, freeze_encoder=True).optim == tiny_config().optim
    assert tiny_config(network=published, pretrain={}).pretrain.optim.lr < 1e-4
    study = load_study(tiny_study({"network": published}, search={}))
    assert max(study.cells[0].space["optim.lr"].values) < 0.01


def test_a_phase_with_its_own_optimizer_spares_a_published_encoder_too(published):
    loop = tiny_loop(network=published, method={"name": "t_revision", "warmup_lr": 0.1})
    warm_up = loop.method.phases(loop.method.config, 4)[0]
    rates = {
        each: group["lr"] for group in loop.optimizer_for(warm_up).param_groups for each in group["params"]
    }
    network = loop.method.network
    assert (rates[next(network.encoder.parameters())], rates[network.classifier.weight]) == (3e-4, 0.1)
