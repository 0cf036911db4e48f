"""Settings that a release ran keep their keys, whatever the defaults are now, so a user's store is reused.

released-keys.json was written by the commit that it names. It has the settings and the keys of each cell of
each recipe, and of small studies on each kind of data. Never regenerate it.
"""

import json
from pathlib import Path

import pytest
from released_keys import keys_of, write_data
from support import FIXTURES

from search_spaces.paths import leaves, patched
from study import load_study
from study.config.loading import with_settings
from study.planning.plan import Plan
from study.store.folders import Store
from trainables.run_config import RunConfig
from trainables.theory.config import TheoryConfig

TEXT = (FIXTURES / "released-keys.json").read_text(encoding="utf-8")
RELEASED = json.loads(TEXT)
STORED = {"stored": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    write_data(folder)
    (folder / "mine.py").write_text(RELEASED["plugin"], encoding="utf-8")
    return folder


@pytest.fixture
def released(folder, monkeypatch):
    """The pinned studies, in their folder. The plug-in's code has the digest that the release gave it."""
    monkeypatch.chdir(folder)
    monkeypatch.setattr("trainables.plugins.loader.version", lambda name: RELEASED["plugin_version"])
    return json.loads(TEXT.replace("ROOT", str(folder)))


def configs_of(pinned):
    settings = (patched({}, pinned["shared"] | own) for own, _ in pinned["cells"])
    return [RunConfig.model_validate(each, context=STORED) for each in settings]


def searches_of(study, download):
    plan = Plan(study, Store(Path("out")), download=download)
    return [" ".join(search.key for search in planned.searches) for planned in plan.cells]


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group in ("studies", "recipes") for name in RELEASED[group]]
)
def test_released_settings_keep_their_keys(released, group, name):
    pinned = released[group][name]
    theory = TheoryConfig.model_validate(pinned["theory"], context=STORED) if "theory" in pinned else None
    found = [keys_of(config, theory, with_data=group == "studies") for config in configs_of(pinned)]
    assert found == [keys for _, keys in pinned["cells"]]


@pytest.mark.parametrize("name", [name for name, each in RELEASED["studies"].items() if "searches" in each])
def test_a_search_that_spells_out_its_released_settings_keeps_its_key(released, name):
    pinned = released["studies"][name]
    study = load_study({"name": "pinned", **pinned["study"]}, ["search.over_base=true", "search.score=best"])
    spelt_out = {}
    for cell, config in zip(study.cells, configs_of(pinned), strict=True):
        now = dict(leaves(cell.config.model_dump(mode="json")))
        then = leaves(config.model_dump(mode="json"))
        spelt_out[cell] = {path: value for path, value in then if value != now[path]}
    assert searches_of(with_settings(study, spelt_out), download=True) == pinned["searches"]
