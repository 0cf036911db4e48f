"""A run's settings equal what its row, its column and the command line say, or the user is told."""

import itertools
import json

import pytest
import yaml
from hypothesis import event, given, settings
from hypothesis import strategies as st
from support import tiny_study

from study import StudyError, load_study
from study.config.loading import build_study
from study.config.variation import value_at
from trainables.augment.views import ViewConfig

ARMS = {"arm": {"CE": {}, "ELR": {"method": "elr"}}}
LR = {"optim.lr": {"log": [0.001, 0.3]}}


def values(study, path):
    return [value_at(cell.config, path) for cell in study.cells]


def load(*overrides, base=None, **sections):
    return load_study(tiny_study(base, **sections), overrides)


@pytest.mark.parametrize("pretrain", [{"epochs": 2}, {}, "on", {"temperature": 0.1}])
def test_an_override_under_pretrain_reaches_only_the_arms_that_pretrain(pretrain):
    study = load("base.pretrain.epochs=1", axes={"arm": {"a": {}, "b": {"pretrain": pretrain}}})
    assert values(study, "pretrain.epochs") == [None, 1]
    assert len(study.warnings) == (pretrain == {"epochs": 2})  # the arm's own value was replaced


def test_an_override_reaches_the_cells_that_adjust_pretrains_and_switches_on_where_no_arm_decides():
    adjust = [{"where": {"arm": "ELR"}, "set": {"pretrain": {}}}]
    assert values(load("base.pretrain.epochs=1", axes=ARMS, adjust=adjust), "pretrain.epochs") == [None, 1]
    assert values(load("base.pretrain.epochs=1", axes=ARMS), "pretrain.epochs") == [1, 1]


def test_switching_the_base_s_pretraining_off_leaves_an_arm_its_own():
    study = load("base.pretrain=null", base={"pretrain": {}}, axes={"v": {"a": {}, "b": {"pretrain": {}}}})
    assert values(study, "pretrain.epochs") == [None, 100]
    assert "'b' of 'v' overwrites pretrain" in study.warnings[0]


def test_an_override_adds_no_outliers_to_the_row_without():
    arms = {"clean": {}, "open": {"noise.outliers": {"dataset": "mnist", "count": 50}}}
    assert values(load("base.noise.outliers.count=5", axes={"v": arms}), "noise.outliers.count") == [None, 5]


@pytest.mark.parametrize(
    ("override", "sections", "message"),
    [
        ("base.noise.rate=0.5", {"axes": {"noise.rate": [0.2, 0.8]}}, "the axis 'noise.rate' overwrites"),
        ("base.method=gce", {"axes": {"method": ["ce", "elr"]}}, "the axis 'method' overwrites"),
        ("base.optim={lr: 0.5}", {"axes": {"optim.lr": [0.1, 0.2]}}, "the axis 'optim.lr' overwrites"),
        ("base.optim.lr=0.5", {"search": {"space": LR}}, "the search draws optim.lr"),
        ("base.optim.lr=0.5", {"search": {"over_base": True}}, "the search draws optim.lr"),
        ("base.optim.lr=0.5", {"search": {"space": LR}, "axes": {"optim": ["sgd", "adam"]}}, "search draws"),
        ("base.epochs=9", {"axes": {"v": {"short": {"epochs": 1}, "long": {"epochs": 2}}}}, "'long' of 'v'"),
        ("base.method.lamb=1", {"axes": {"method": ["ce", "elr"]}}, "no cell has method.lamb"),
        (
            "base.pretrain.epochs=1",
            {"axes": {"v": {"random": {}, "50 epochs": {"pretrain": {"epochs": 50}}}}},
            "'50 epochs' of 'v' overwrites",
        ),
        (
            "axes.arm.ELR.epochs=9",
            {"axes": ARMS, "adjust": [{"where": {"arm": "ELR"}, "set": {"epochs": 2}}]},
            r"adjust\[0\] overwrites epochs",
        ),
    ],
)
def test_an_override_that_no_cell_would_run_with_is_refused(override, sections, message):
    with pytest.raises(StudyError, match=f"would change nothing, as .*{message}"):
        load(override, **sections)


def test_an_override_stands_once_the_search_is_off_and_the_later_of_two_wins():
    study = load("base.optim.lr=0.3", "base.optim.lr=0.5", "search=null", search={"space": LR})
    assert (values(study, "optim.lr"), study.warnings) == ([0.5], [])


def test_an_arm_keeps_its_own_value_and_the_user_is_told():
    study = load("base.epochs=2", axes={"v": {"CE": {}, "ELR": {"method": "elr", "epochs": 9}}})
    assert values(study, "epochs") == [2, 9]
    [warning] = study.warnings
    assert "'ELR' of 'v' overwrites epochs (use --set 'axes.v.ELR.epochs=...')" in warning


def test_an_override_reaches_into_a_section_that_an_arm_replaces():
    study = load("base.network.width=0.5", axes={"network": ["convnet4", "resnet8"]})
    assert (values(study, "network.width"), study.warnings) == ([0.5, 0.5], [])
    study = load("base.method.lam=5", axes={"method": ["ce", "elr"]})
    assert (values(study, "method.lam"), study.warnings) == ([None, 5], [])


def test_the_edited_file_holds_a_value_for_replaced_sections_until_a_later_override_drops_it():
    networks = {"network": ["convnet4", "resnet8"]}
    document = load("base.network.width=0.5", "base.epochs=2", axes=networks).document
    assert (document["overrides"], "adjust" in document) == ({"network.width": 0.5}, False)
    assert values(load_study(document), "network.width") == [0.5, 0.5]
    assert values(load_study(document, ["base.network.width=2"]), "network.width") == [2, 2]
    assert values(load_study(document, ["base={data: digits}"]), "network.width") == [1, 1]


def test_a_file_that_holds_such_a_value_as_an_entry_of_adjust_gives_the_same_cells():
    """Earlier releases stored it so."""
    networks = {"network": ["convnet4", "resnet8"]}
    stored = load(axes=networks, adjust=[{"where": networks, "set": {"network.width": 0.5}}])
    edited = load("base.network.width=0.5", axes=networks)
    assert [cell.config for cell in stored.cells] == [cell.config for cell in edited.cells]


def test_a_message_names_the_axis_that_wrote_the_field_and_not_the_one_that_replaced_its_section():
    axes = {"v": {"a": {"optim": "adam"}, "b": {"optim": "sgd"}}, "optim.lr": [0.1, 0.2]}
    assert load("base.optim.lr=0.1", axes=axes).warnings == [
        "--set base.optim.lr=0.1 holds only in part, as the axis 'optim.lr' overwrites optim.lr "
        "(use --set 'axes.optim.lr=[...]')"
    ]


def test_one_method_s_setting_is_not_forced_on_another_that_shares_its_name():
    study = load(
        "base.method.alpha=2", base={"method": "mixup"}, axes={"v": {"a": {}, "b": {"method": "rrl"}}}
    )
    assert values(study, "method.alpha") == [2, 8]
    assert "'b' of 'v' overwrites method.alpha" in study.warnings[0]


@pytest.mark.parametrize(
    ("override", "axes", "warning"),
    [
        ("base.method=gce", ARMS, "also changes 'CE' of 'arm'"),
        ("base.pretrain=on", {"v": {"a": {}, "b": {"pretrain": {"epochs": 2}}}}, "also changes 'a' of 'v'"),
        ("axes.arm.ERL.optim.lr=0.1", ARMS, "adds 'ERL' to the axis 'arm'"),
        ("axes.arm.elr={optim.lr: 0.1}", ARMS, "use its label: ELR"),
    ],
)
def test_an_override_that_may_mislabel_a_row_says_so(override, axes, warning):
    assert warning in " ".join(load(override, axes=axes).warnings)


def test_an_override_finds_an_arm_however_its_label_is_spelt_and_can_still_add_one():
    study = load("axes.arm.elr.optim.lr=0.1", "axes.arm.GCE.method=gce", axes=ARMS)
    assert [cell.labels["arm"] for cell in study.cells] == ["CE", "ELR", "GCE"]
    assert values(study, "method.name") == ["ce", "elr", "gce"]
    assert (values(study, "optim.lr")[:2], study.warnings) == ([0.02, 0.1], [])


def test_an_override_inside_an_arm_keeps_a_shorthand_beside_it():
    study = load("axes.v.b.pretrain.optim.lr=0.1", axes={"v": {"a": {}, "b": {"pretrain": {"optim": "sgd"}}}})
    assert (values(study, "pretrain.optim.name")[1], values(study, "pretrain.optim.lr")[1]) == ("sgd", 0.1)


def test_an_override_of_one_range_says_that_the_default_space_is_gone():
    study = load("search.space.optim.lr={log: [0.01, 0.1]}", search={"trials": 2})
    assert "whole default space" in study.warnings[0]


@pytest.mark.parametrize(
    ("axis", "patch", "message"),
    [
        ({"optim.lr": [0.1, 0.001]}, {"optim": {"weight_decay": 0}}, "optim.lr = 0.1, .*dotted keys"),
        ({"optim.lr": [0.1, 0.001]}, {"optim.lr": 0.5}, "optim.lr = 0.1, but this overwrites it"),
        ({"v": {"5 epochs": {"epochs": 5}, "more": {"epochs": 9}}}, {"epochs": 2}, "epochs = 5"),
        ({"epochs": [1, 2]}, {"method": "gce"}, "'ELR' of 'arm' stands for method.name = elr"),
    ],
)
def test_an_adjustment_that_undoes_a_label_is_refused(axis, patch, message):
    with pytest.raises(StudyError, match=rf"adjust\[0\]\.set: .*{message}"):
        load(axes=ARMS | axis, adjust=[{"where": {"arm": "ELR"}, "set": patch}])


def test_an_adjustment_warns_where_it_changes_an_arm_that_it_does_not_name():
    axes = ARMS | {"rate": {"fast": {"optim.lr": 0.1}, "slow": {"optim.lr": 0.001}}}
    aimed = load(axes=axes, adjust=[{"where": {"arm": "ELR", "rate": "fast"}, "set": {"optim.lr": 0.2}}])
    assert (values(aimed, "optim.lr"), aimed.warnings) == ([0.1, 0.001, 0.2, 0.001], [])
    stray = load(axes=axes, adjust=[{"where": {"arm": "ELR"}, "set": {"optim": {"weight_decay": 0}}}])
    assert "'slow' of 'rate' stands for optim.lr = 0.001, but adjust[0] overwrites" in stray.warnings[1]
    axes = {"start": {"scratch": {}, "SimCLR": {"pretrain": {}}}, "epochs": [1, 2]}
    stray = load(axes=axes, adjust=[{"where": {"epochs": 2}, "set": {"pretrain": {"epochs": 5}}}])
    assert "'scratch' of 'start' stands for pretrain = none" in stray.warnings[0]


def test_a_baseline_row_may_go_without_what_the_columns_vary():
    adjust = [{"where": {"arm": "CE"}, "set": {"pretrain": None}}]
    study = load(base={"pretrain": {}}, axes=ARMS | {"pretrain.epochs": [1, 2]}, adjust=adjust)
    assert (values(study, "pretrain.epochs"), study.warnings) == ([None, None, 1, 2], [])


def test_a_default_search_that_draws_what_a_label_spells_out_says_so():
    arms = {"lr 0.05": {}, "lr 0.1": {"optim.lr": 0.1}}
    assert (
        "the search draws"
        in load(base={"optim.lr": 0.05}, axes={"v": arms}, search={"over_base": True}).warnings[0]
    )


@pytest.mark.parametrize("word", [None, "none", "None", "off", False])
@pytest.mark.parametrize("section", ["augment", "pretrain.views"])
def test_views_can_be_switched_off(section, word):
    study = load_study({"name": "s", "base": {"data": "webvision", "network": "convnet4", section: word}})
    assert values(study, section) == [ViewConfig()]
    study = load_study({"name": "s", "base": {"data": "cifar10", section: word, f"{section}.flip": True}})
    assert values(study, section) == [ViewConfig(flip=True)]


def test_empty_views_take_the_defaults_and_say_so_where_those_do_something():
    def warnings(data, **base):
        return " ".join(load_study({"name": "s", "base": {"data": data, **base}}).warnings)

    assert "write `augment: none`" in warnings("mnist", augment={})
    assert "write `pretrain.views: none`" in warnings("digits", pretrain={"views": {}})
    assert warnings("digits", augment={}) == warnings("mnist", augment="default") == warnings("mnist") == ""
    study = load_study({"name": "s", "base": {"data": "mnist"}, "axes": {"augment": [True, False]}})
    assert values(study, "augment.pad") == [2, 0]


@pytest.mark.parametrize("section", ["augment", "pretrain.views"])
def test_an_override_leaves_the_word_default_a_word(section):
    def warned(typed, override):
        study = load_study({"name": "s", "base": {"data": "mnist", section: typed}}, [override])
        return [bool(each.warnings) for each in (study, load_study(study.document))]

    assert warned("default", "base.epochs=2") == warned({}, f"base.{section}=default") == [False, False]
    assert warned({}, "base.epochs=2") == warned("default", f"base.{section}={{}}") == [True, True]


@pytest.mark.parametrize("path", ["data.second_test", "noise.outliers"])
def test_other_optional_sections_take_the_same_words_for_off(path):
    assert values(load(base={path: "none"}), path) == [None]


# Every value differs from the defaults, and no label of a patch spells one out.
CHOICES = {
    "epochs": [2, 3, 5],
    "optim.lr": [0.1, 0.2, 0.3],
    "optim.weight_decay": [0.01, 0.02, 0.03],
    "network.width": [0.5, 2, 3],
    "pretrain.epochs": [7, 8, 9],
    "pretrain.temperature": [0.6, 0.7, 0.8],
}
PATHS = st.sampled_from(sorted(CHOICES))
SETTINGS = PATHS.flatmap(lambda path: st.tuples(st.just(path), st.sampled_from(CHOICES[path])))


@st.composite
def patches(draw, min_size=0):
    """A patch, with each setting dotted or in a mapping that replaces its section, and what it says."""
    says = dict(draw(st.lists(SETTINGS, min_size=min_size, max_size=2)))
    patch = {}
    for path, value in says.items():
        section, _, field = path.partition(".")
        if field and draw(st.booleans()):
            patch.setdefault(section, {})[field] = value
        else:
            patch[path] = value
    return patch, says


@st.composite
def studies(draw):
    """A study, its overrides, and what each of its labels says."""
    axes, says = {}, {}
    if draw(st.booleans()):
        path = draw(PATHS)
        axes[path] = CHOICES[path][:2]
        says[path] = {str(value): {path: value} for value in axes[path]}
    drawn = {"first": draw(patches()), "second": draw(patches())}
    axes["arm"] = {label: patch for label, (patch, _) in drawn.items()}
    axes["arm"]["second"]["method"] = "elr"
    says["arm"] = {label: said for label, (_, said) in drawn.items()}
    adjust = []
    for _ in range(draw(st.integers(0, 2))):
        axis = draw(st.sampled_from(sorted(axes)))
        patch, said = draw(patches(min_size=1))
        adjust.append(({"where": {axis: draw(st.sampled_from(sorted(says[axis])))}, "set": patch}, said))
    base = {"data": "digits", **draw(patches())[0]}
    return {"name": "s", "base": base, "axes": axes}, adjust, dict(draw(st.lists(SETTINGS, max_size=2))), says


@settings(max_examples=150)
@given(studies())
def test_random_studies_run_what_their_labels_and_overrides_say_or_the_user_is_told(drawn):
    document, adjust, overrides, says = drawn
    document = document | {"adjust": [entry for entry, _ in adjust]}
    try:
        plain = load_study(document)
        study = load_study(document, [f"base.{path}={value}" for path, value in overrides.items()])
    except StudyError:
        event("refused")
        return
    event("warned" if study.warnings else "accepted")
    assert [tuple(cell.labels.values()) for cell in study.cells] == list(itertools.product(*says.values()))
    pretrains = [cell.config.pretrain is not None for cell in plain.cells]
    if any(pretrains):
        assert [cell.config.pretrain is not None for cell in study.cells] == pretrains
    for cell in study.cells:
        expected = {}
        for axis, label in cell.labels.items():
            for path, value in says[axis][label].items():
                if axis == path:  # the label is the value, so not even a warning excuses another
                    assert value_at(cell.config, path) == value
                aimed = [said for entry, said in adjust if entry["where"] == {axis: label} and path in said]
                if not aimed:
                    expected[path] = value
        for path, value in (expected | overrides).items():
            is_off = path in overrides and path.startswith("pretrain.") and cell.config.pretrain is None
            assert is_off or value_at(cell.config, path) == value or any(path in w for w in study.warnings)

    # The store's study.yaml and the process that hosts Ray have only the document.
    stored = load_study(yaml.safe_load(yaml.safe_dump(study.document, sort_keys=False)))
    sent = build_study(json.loads(json.dumps(study.document)), study.folder)
    for again in (stored, sent):
        assert [cell.config for cell in again.cells] == [cell.config for cell in study.cells]
