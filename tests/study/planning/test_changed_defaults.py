"""A default can change: the key follows it, and `plan` says what keeps the old runs."""

import json
from contextlib import contextmanager

import pytest
import yaml
from support import (
    MemoryJournal,
    cli,
    run,
    same_tensors,
    stored_weights,
    tiny_config,
    tiny_loop,
    tiny_study,
    untimed,
)

from search_spaces.paths import expand, merged
from study import plan_study
from study.jobs.run import run_key
from study.store import keys
from trainables.baseline import BASELINE, row_names
from trainables.methods.registry import METHODS
from trainables.objectives.registry import OBJECTIVES
from trainables.optim import OptimConfig
from trainables.run_config import RunConfig
from trainables.sources.registry import SOURCES
from trainables.theory.config import TheoryConfig

pytestmark = pytest.mark.usefixtures("no_report")


@contextmanager
def default_of(section, name, value):
    """Changes a field's default, as an edit of its class would."""
    field = section.model_fields[name]
    former = field.default
    try:
        field.default = value
        for each in (section, RunConfig):
            each.model_rebuild(force=True)
        yield
    finally:
        field.default = former
        for each in (section, RunConfig):
            each.model_rebuild(force=True)


def notice_of(study, out):
    found = [each for each in plan_study(study, out).warnings if each.startswith("the default of")]
    assert len(found) <= 1
    return found and found[0]


def following(notice, study):
    """Returns the study with the lines of the notice added, as a user would add them."""
    added = yaml.safe_load(notice.partition("\n")[2])
    return merged(study, added | {"base": expand("", added.get("base", {}))})


def sections_in(model):
    yield model
    for field in model.model_fields.values():
        for each in keys._models_in(field.annotation):
            yield from sections_in(each)


def test_every_field_with_a_default_has_a_row_and_every_row_a_field():
    roots = [
        RunConfig,
        TheoryConfig,
        *SOURCES.values(),
        *(kind.Config for kind in [*METHODS.values(), *OBJECTIVES.values()]),
    ]
    needed = {
        row
        for root in roots
        for section in sections_in(root)
        for name, row in row_names(section).items()
        if not section.model_fields[name].is_required()
    }
    assert needed == {row for row in BASELINE if not row.startswith(("search.", "asha."))}


def test_no_built_in_method_keeps_a_default_of_its_own_fields_elsewhere():
    assert [name for name, method in METHODS.items() if "method" in expand("", method.defaults)] == []


def test_a_changed_default_changes_the_key_and_the_run_and_plan_names_the_old_value(tmp_path):
    study = tiny_study({"method": "gce", "epochs": 2})
    [old] = run(study, tmp_path).runs["key"]
    with default_of(METHODS["gce"].Config, "q", 0.3):
        notice = notice_of(study, tmp_path)
        assert "1 finished job(s)" in notice and notice.endswith("base: {method.q: 0.7}")
        assert plan_study(following(notice, study), tmp_path).total.new_runs == 0
        (file := tmp_path / "s.yaml").write_text(json.dumps(study))
        said = [cli("run", file, "--inline", "--out", tmp_path).output.count("method.q: 0.7") for _ in "12"]
        assert said == [1, 0]
        [new] = run(study, tmp_path).runs["key"]
    assert new != old
    assert not same_tensors(stored_weights(tmp_path, old), stored_weights(tmp_path, new))


def test_the_notice_keeps_the_searches_and_names_the_cells_that_it_concerns(tmp_path):
    variants = {"CE": {}, "GCE": {"method": {"name": "gce"}}, "typed": {"method": {"name": "gce", "q": 0.5}}}
    search = {"trials": 2, "space": {"optim.lr": {"log": [0.01, 0.1]}}, "asha": None}
    study = tiny_study({"epochs": 1, "optim.weight_decay": 0}, axes={"variant": variants}, search=search)
    run(study, tmp_path)
    with default_of(METHODS["gce"].Config, "q", 0.3), default_of(OptimConfig, "momentum", 0.5):
        assert plan_study(study, tmp_path).total.cached_runs == 0
        notice = notice_of(study, tmp_path)
        assert yaml.safe_load(notice.partition("\n")[2]) == {
            "base": {"optim.momentum": 0.9},
            "adjust": [{"where": {"variant": ["GCE"]}, "set": {"method.q": 0.7}}],
        }
        assert plan_study(following(notice, study), tmp_path).total.new_runs == 0


def test_the_notice_names_a_changed_default_of_the_search(tmp_path):
    search = {"trials": 2, "space": {"optim.lr": {"log": [0.01, 0.1]}}}
    study = tiny_study({"epochs": 3}, search=search)
    run(merged(study, {"search": {"asha": {"grace": 0.1}}}), tmp_path)
    assert plan_study(following(notice_of(study, tmp_path), study), tmp_path).total.new_runs == 0


@pytest.mark.parametrize("edit", [{}, {"optim.lr": 0.07}, {"method": "elr"}, {"data.limit": 100}])
def test_an_edit_is_not_taken_for_a_changed_default(tmp_path, edit):
    run(tiny_study({"optim.lr": 0.05, "epochs": 1}), tmp_path)
    edited = tiny_study({"epochs": 1} | edit)
    assert plan_study(edited, tmp_path).total.new_runs == 1
    assert not notice_of(edited, tmp_path)


def test_a_changed_default_without_effect_moves_no_key_and_refuses_nothing():
    before = run_key(tiny_config(), None, 0)
    network = type(tiny_config().network)
    with default_of(network, "hidden", (64,)):
        assert run_key(tiny_config(), None, 0) == before
        assert run_key(tiny_config(network={"hidden": [256]}), None, 0) == before


def test_stored_settings_that_lack_a_field_take_its_baseline():
    stored = tiny_config(pretrain={}).model_dump(mode="json")
    del stored["select"], stored["pretrain"]["optim"]["name"]
    config = RunConfig.model_validate(stored, context={"stored": True})
    assert (config.select.within, config.pretrain.optim.name) == (0, "sgd")
    assert RunConfig.model_validate(stored).select.within == 0.1


PLUGIN = """
from trainables import Method, MethodConfig
from trainables.optim import OptimConfig

class Mine(Method):
    class Config(MethodConfig):
        inner: OptimConfig = OptimConfig(lr=0.5)

    def loss(self, batch):
        return self.network(batch.images).sum()
"""


def test_a_changed_default_inside_a_plug_in_s_own_section_changes_its_key(tmp_path):
    def key_in(folder):
        folder.mkdir()
        (folder / "mine.py").write_text(PLUGIN)
        settings = {"method": f"{folder}/mine.py:Mine", "optim.momentum": 0.9}
        return run_key(tiny_config(**settings), None, 0)

    before = key_in(tmp_path / "a")
    assert key_in(tmp_path / "b") == before
    with default_of(OptimConfig, "momentum", 0.5):
        assert key_in(tmp_path / "c") != before


@pytest.mark.parametrize("method", METHODS)
def test_each_default_typed_out_gives_the_run_that_it_gives_when_left_out(method):
    left_out = tiny_config(method=method, pretrain={})
    typed_out = tiny_config(**left_out.model_dump(mode="json"))
    assert typed_out == left_out
    assert run_key(typed_out, None, 0) == run_key(left_out, None, 0)


@pytest.mark.parametrize("within", [0, 0.25, 3])
def test_the_choice_of_epoch_follows_its_value_and_not_whether_that_is_the_default(within):
    def curves(**settings):
        return untimed(tiny_loop(**settings).run(MemoryJournal()).curves)

    typed_out = curves(select={"within": within})
    with default_of(type(tiny_config().select), "within", within):
        assert curves(select={}) == typed_out
