"""Two configs that train differently never share a key."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import MemoryJournal, same_tensors, tiny_config, tiny_loop

from search_spaces.paths import patched
from study.jobs.run import run_key

PLUGIN = """
from typing import Literal
from trainables import MethodConfig
from trainables.config import Config as Section
from trainables.methods.ce import CrossEntropy

class Smooth(Section):
    eps: float = 0.1

class Huber(Section):
    kind: Literal["huber"] = "huber"
    scale: float = 1

class Focal(Section):
    kind: Literal["focal"] = "focal"
    scale: float = 1

class Outer(Section):
    inner: Smooth | None = None

class Mine(CrossEntropy):
    class Config(MethodConfig):
        smooth: Smooth | None = None
        strong: Smooth = Smooth(eps=0.3)
        outer: Outer = Outer()
        shape: Huber | Focal | None = None
        stages: tuple[Huber | Focal, ...] = ()
        weights: dict[str, float] | None = {"a": 1}
        by_class: dict[str, Smooth] = {}
"""
SHAPES = {
    "smooth": [None, {}, {"eps": 0.1}, {"eps": 0.2}],
    "strong": [{}, {"eps": 0.3}, {"eps": 0.2}],
    "outer": [{}, {"inner": None}, {"inner": {}}, {"inner": {"eps": 0.2}}],
    "shape": [None, {}, *({"kind": kind, "scale": scale} for kind in ("huber", "focal") for scale in (1, 2))],
    "stages": [[], [{"kind": "huber"}], [{"kind": "focal"}], [{"kind": "focal"}, {"kind": "huber"}]],
    "weights": [None, {}, {"a": 1}, {"b": 1}],
    "by_class": [{}, {"cat": {}}, {"dog": {}}, {"cat": {}, "dog": {}}, {"cat": {"eps": 0.2}}],
}


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    file = tmp_path_factory.mktemp("plugin") / "mine.py"
    file.write_text(PLUGIN)
    return f"{file}:Mine"


def key_of(config):
    return run_key(config, None, 0)


@pytest.mark.parametrize("field", SHAPES)
def test_a_plugin_s_configs_share_a_key_exactly_when_all_their_values_are_equal(plugin, field):
    configs = [tiny_config(method={"name": plugin, field: value}) for value in SHAPES[field]]
    for first, second in itertools.combinations([tiny_config(method=plugin), *configs], 2):
        assert (key_of(first) == key_of(second)) == (first.model_dump() == second.model_dump()), second.method


@given(st.fixed_dictionaries({name: st.sampled_from(each) for name, each in SHAPES.items()}), st.data())
def test_one_change_among_any_other_settings_changes_the_key(plugin, values, data):
    field = data.draw(st.sampled_from(sorted(SHAPES)))
    changed = values | {field: data.draw(st.sampled_from(SHAPES[field]))}
    first, second = (tiny_config(method={"name": plugin, **each}) for each in (values, changed))
    assert (key_of(first) == key_of(second)) == (first.model_dump() == second.model_dump())


# Each method with the settings that leave some of its others without effect.
METHODS = [
    {"name": "ce"},
    {"name": "gce", "k": 0},
    {"name": "rrl", "w_pc": 0, "start_steps": 1, "k": 5},
    {"name": "crust", "select": "central"},
    {"name": "probe"},
]
OTHER_VALUES = {
    "optim.momentum": 0.5,
    "optim.cycles": 2,
    "optim.floor": 0.5,
    "optim.milestones": [0.1],
    "optim.gamma": 0.5,
    "optim.hold": 0.1,
    "optim.late_beta1": 0.1,
    "augment.brightness": 0.9,
    "augment.contrast": 0.9,
    "augment.saturation": 0.9,
    "augment.hue": 0.4,
    "augment.greyscale": 0.5,
    "noise.includes_true_class": False,
    "noise.std": 0.5,
    "method.warmup": 0.6,
    "method.interval": 0.9,
    "method.alpha": 0.3,
    "method.mix_strong": False,
    "method.ramp": 0.2,
    "batch_size": 8,
    "freeze_encoder": True,
}


@settings(max_examples=3)
@pytest.mark.parametrize("method", METHODS, ids=lambda method: method["name"])
@given(
    optimizer=st.sampled_from(["sgd", "adam"]),
    schedule=st.sampled_from(["constant", "cosine", "step", "linear"]),
    jitter=st.sampled_from([0, 0.8]),
    kind=st.sampled_from(["symmetric", "pair"]),
)
def test_whatever_leaves_the_key_as_it_is_leaves_the_weights_too(method, optimizer, schedule, jitter, kind):
    first = {
        "data": {"limit": 60},
        "epochs": 3,
        "batch_size": 16,
        "method": method,
        "optim": {"name": optimizer, "schedule": schedule},
        "augment": {"jitter": jitter, "pad": 1},
        "noise": {"kind": kind},
    }
    config, second = tiny_config(**first), first
    for path, value in OTHER_VALUES.items():
        is_known = not path.startswith("method.") or hasattr(config.method, path.removeprefix("method."))
        if is_known and key_of(tiny_config(**patched(second, {path: value}))) == key_of(config):
            second = patched(second, {path: value})
    assert second != first
    loops = [tiny_loop(**each) for each in (first, second)]
    for loop in loops:
        loop.run(MemoryJournal())
    assert same_tensors(*(loop.method.state_dict() for loop in loops))
