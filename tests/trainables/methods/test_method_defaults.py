"""Where the methods' defaults live, and those that follow from the rest of a run."""

from pathlib import Path

import pytest
import torch
from support import MemoryJournal, P, Y, same_tensors, tiny_config, tiny_loop

from search_spaces.paths import expand
from study import load_study, recipes
from study.config.resolve import resolve
from study.planning.cell_facts import cell_facts
from study.store.keys import identity
from trainables.methods.base import TOLD_ASYMMETRIC
from trainables.methods.f_correction import counted_transitions
from trainables.methods.registry import METHODS

ASYMMETRIC = {"kind": "asymmetric", "rate": 0.4}


def config_of(method, dataset="cifar10", **settings):
    return resolve(expand("", {"data.dataset": dataset, "method.name": method} | settings), Path())


def is_told(config):
    return cell_facts(config, None).footnotes.count(TOLD_ASYMMETRIC)


@pytest.mark.parametrize("name", METHODS)
def test_the_default_of_a_method_s_own_setting_stands_on_its_field(name):
    assert "method" not in expand("", METHODS[name].defaults)


@pytest.mark.parametrize(("epochs", "cycles"), [(1, 1), (19, 1), (20, 2), (150, 15)])
def test_elr_has_a_cycle_for_every_ten_epochs(epochs, cycles):
    assert config_of("elr", epochs=epochs).optim.cycles == cycles
    assert config_of("elr", epochs=epochs, optim={"cycles": 4}).optim.cycles == 4
    assert config_of("elr", epochs=epochs, features={}).optim.cycles == 1


def test_elr_takes_its_authors_files_for_asymmetric_noise():
    def settings(config):
        return config.method.lam, config.method.beta, config.epochs, config.optim.schedule

    assert settings(config_of("elr")) == (3, 0.7, 150, "cosine")
    assert settings(config_of("elr", noise=ASYMMETRIC)) == (1, 0.9, 120, "step")
    assert settings(config_of("elr", "cifar100", noise=ASYMMETRIC)) == (7, 0.9, 150, "step")
    assert settings(config_of("elr", "digits", noise={"kind": "pair", "rate": 0.3})) == (1, 0.9, 30, "cosine")
    assert settings(config_of("elr", noise=ASYMMETRIC, **{"method.lam": 2}))[:2] == (2, 0.9)


@pytest.mark.parametrize("name", METHODS)
def test_the_caption_says_so_wherever_the_kind_of_noise_changes_a_setting(name):
    plain, told = (config_of(name, noise=ASYMMETRIC | {"kind": kind}) for kind in ("symmetric", "asymmetric"))
    assert (is_told(plain), is_told(told)) == (0, plain.model_copy(update={"noise": told.noise}) != told)


def test_the_caption_is_silent_if_the_study_overrules_those_settings():
    assert not is_told(config_of("elr", "digits", noise=ASYMMETRIC, **{"method.lam": 3, "method.beta": 0.7}))


def test_each_row_of_t_counts_the_labels_of_its_class_s_likeliest_samples():
    # The labels are 0, 1, 2, 1. Class 0 takes sample 0, class 1 samples 1 and 2, and class 2 sample 2.
    assert counted_transitions(P, Y).tolist() == [[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]]
    assert counted_transitions(P, Y.clamp(max=1))[2].tolist() == [0, 0, 1]


def test_counting_recovers_the_noise_from_predictions_that_only_rank_well():
    generator, true = torch.Generator().manual_seed(0), torch.arange(6000) % 3
    matrix = 0.5 * torch.eye(3) + 0.5 / 3
    labels = torch.multinomial(matrix[true], 1, generator=generator)[:, 0]
    p = (0.1 * torch.eye(3)[true] + 0.01 * torch.randn(6000, 3, generator=generator)).softmax(1)
    assert torch.allclose(counted_transitions(p, labels), matrix, atol=0.04)


@pytest.mark.parametrize("name", ["turn", "ssr"])
def test_a_method_that_draws_equal_classes_is_not_balanced_again(name):
    plain, balanced = ({"method": name, "epochs": 1, "balance": kind} for kind in (None, "logit"))
    assert identity(tiny_config(**plain)) == identity(tiny_config(**balanced))
    assert same_tensors(*(tiny_loop(**each).run(MemoryJournal()).weights for each in (plain, balanced)))


def test_disc_warms_up_for_its_authors_20_epochs():
    config = config_of("disc")
    assert config.method_class.warmup_epochs(config.method, config.epochs) == 20


@pytest.mark.parametrize("name", [name for name in recipes.names() if name.startswith(("xue-", "rrl-"))])
def test_a_paper_s_recipe_has_the_views_of_the_code_behind_it(name):
    for config in (cell.config for cell in load_study(name).cells):
        assert config.method.name != "rrl" or config.method.augmix == "released"
        if views := config.pretrain and config.pretrain.views:
            strengths = views.brightness, views.contrast, views.saturation, views.hue
            assert (views.crop_area, views.blur, *strengths) == (0.08, 0, 0.8, 0.8, 0.8, 0.2)


def test_the_default_search_keeps_the_run_s_way_of_estimating_t():
    study = {
        "name": "a",
        "base": {"method": "f_correction"},
        "axes": {"data": ["digits", "cifar10"]},
        "search": {},
    }
    assert ["method.percentile" in cell.space for cell in load_study(study).cells] == [False, True]
