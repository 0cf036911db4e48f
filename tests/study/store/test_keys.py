import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny_config

from search_spaces.paths import merged
from study.jobs.encoder import encoder_key
from study.jobs.run import run_key

PRETRAINED = {"pretrain": {"epochs": 2}}
CHANGES = [
    {"epochs": 5},
    {"batch_size": 16},
    {"optim": {"lr": 0.5}},
    {"optim": {"name": "adam"}},
    {"noise": {"rate": 0.25}},
    {"noise": {"includes_true_class": False}},
    {"method": {"name": "mixup"}},
    {"method": {"name": "mixup", "alpha": 2}},
    {"augment": {"pad": 1}},
    {"freeze_encoder": True},
]
ENCODER_CHANGES = [
    {"network": {"width": 2}},
    {"data": {"validation": 0.3}},
    {"data": {"limit": 200}},
    {"pretrain": {"temperature": 0.1}},
    {"pretrain": {"views": {"crop_area": 1}}},
    {"pretrain": {"optim": {"lr": 0.02}}},
    {"pretrain": {"seed": 1}},
]


def both_keys(*changes, seed=0):
    config = tiny_config(**merged(PRETRAINED, *changes))
    return run_key(config, None, seed), encoder_key(config, None)


def test_every_change_gives_a_new_run_and_only_its_own_a_new_encoder():
    runs, encoders = zip(*map(both_keys, [{}, *CHANGES, *ENCODER_CHANGES]), strict=True)
    assert len(set(runs)) == len(runs)
    assert len(set(encoders[: len(CHANGES) + 1])) == 1
    assert len(set(encoders)) == len(ENCODER_CHANGES) + 1


@given(st.permutations(CHANGES[:6] + ENCODER_CHANGES))
def test_the_order_of_typing_changes_no_key(changes):
    assert both_keys(*changes) == both_keys(*CHANGES[:6], *ENCODER_CHANGES)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"optim": {"lr": 0.02, "momentum": 0.9}}),
        ({"optim": {"lr": 1}}, {"optim": {"lr": 1.0}}),
        ({"optim": {"name": "adam"}}, {"optim": {"name": "adam", "momentum": 0.1}}),
        ({"noise": {"rate": 0}}, {"noise": {"kind": "none", "rate": 0}}),
        ({"method": {"name": "probe"}}, {"method": {"name": "probe"}, "epochs": 99}),
        ({"data": {"dataset": "mnist", "root": "a"}}, {"data": {"dataset": "mnist", "root": "b"}}),
    ],
)
def test_equal_work_has_one_key(first, second):
    assert both_keys(first) == both_keys(second)
