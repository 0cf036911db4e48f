"""What all kinds of plug-in share: names, versions, settings and faults."""

import sys
import textwrap
import uuid
from typing import ClassVar

import pytest
from pydantic import ValidationError

from trainables.config import InputError
from trainables.plugins import loader
from trainables.plugins.settings import Interface, Pluggable
from trainables.plugins.tracebacks import blaming


class Section(Pluggable):
    interface: ClassVar[Interface] = Interface("name", "build", ("channels", "size"), ("width",))
    name: str
    width: float = 1.0
    weights: str | None = None


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def section(folder, parameters, start="", **typed):
    text = f"{start}\nfrom typing import Literal\ndef build({parameters}): return locals()"
    write(folder, {"my.py": text})
    return Section.read({"name": f"{folder}/my.py:build", **typed})


@pytest.mark.parametrize(
    ("parameters", "typed", "expected"),
    [
        ("depth=2, flag=False", {"flag": True}, {"depth": 2, "flag": True}),
        ("scale=1", {"scale": 0.5}, {"scale": 0.5}),
        ("width=64", {"width": 1}, {"width": 1}),
        ("hidden=(8, 4)", {"hidden": [2]}, {"hidden": (2,)}),
        ("*, hidden: list[int], drop: float = None", {"hidden": [2]}, {"hidden": [2], "drop": None}),
        ("moves=None", {"moves": {"9": 1, "07": 2}}, {"moves": {9: 1, "07": 2}}),
        ("act=abs, kind: type = None", {}, {"act": abs, "kind": None}),
        ("**rest", {"width": 1, "more": {"a": [1]}}, {"rest": {"width": 1, "more": {"a": [1]}}}),
    ],
)
def test_a_function_gets_its_settings_here_and_after_a_journey_as_json(tmp_path, parameters, typed, expected):
    config = section(tmp_path, f"c, s, {parameters}", **typed)
    sent = Section.read(config.model_dump(mode="json"))
    assert config.call_plugin(3, 8) == sent.call_plugin(3, 8) == {"c": 3, "s": 8, **expected}
    assert {config, sent} == {config}


@pytest.mark.parametrize(
    ("parameters", "typed", "message"),
    [
        ("c, s, depth=2", {"dept": 2}, "Extra inputs"),
        ("c, s, depth=2", {"depth": "deep"}, "should be a number"),
        ("c, s, depth: int = 2", {"depth": 2.5}, "valid integer"),
        ("c, s, depth: int = 2", {"depth": True}, "true and false"),
        ("c, s, depth", {}, "Field required"),
        ("c, s, pool: Literal['max', 'mean'] = 'max'", {"pool": "maen"}, "did you mean 'mean'"),
        ("c, s, depth=2", {"width": 2}, "my.py:build takes no width; its settings are depth"),
        ("c, s, weights=None", {}, "called weights, .* rename it"),
        ("c", {}, r"must start as build\(channels, size, ...\)"),
        ("size, channels", {}, "in that order"),
    ],
)
@pytest.mark.parametrize("start", ["", "from __future__ import annotations"])
def test_a_setting_is_checked_against_the_signature(tmp_path, start, parameters, typed, message):
    with pytest.raises((InputError, ValidationError), match=message):
        section(tmp_path, parameters, start, **typed)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a package of a new name into a folder on the import path."""

    def place(folder):
        name = f"p{uuid.uuid4().hex}"
        files = {
            "__init__.py": "",
            "net.py": "from .parts import X\ndef build(): return X",
            "parts.py": "X = 7",
            "other.py": "",
        }
        write(tmp_path / folder / name, files)
        monkeypatch.syspath_prepend(tmp_path / folder)
        return name, tmp_path / folder / name

    return place


@pytest.mark.parametrize("folder", ["site-packages", "project"])
def test_a_module_s_version_is_its_text_and_what_it_imports(tmp_path, package, folder):
    name, root = package(folder)

    def version_in_a_new_process():
        loader._installed.cache_clear()
        return loader.version(loader.absolute_name(f"{name}.net:build", tmp_path))

    full = loader.absolute_name(f"{name}.net:build", tmp_path)
    assert loader.find_function(full)() == 7
    is_installed = folder == "site-packages"
    assert (f"{name}.net" in sys.modules, loader.sources([full]) == {}) == (is_installed, is_installed)
    first = version_in_a_new_process()
    write(root, {"other.py": "Y = 1"})
    assert version_in_a_new_process() == first
    write(root, {"parts.py": "X = 8"})
    assert version_in_a_new_process() != first


def test_a_package_s_own_init_can_hold_the_plug_in(tmp_path):
    write(tmp_path, {"mine/__init__.py": "from .core import build", "mine/core.py": "def build(): return 7"})
    name = loader.absolute_name("mine:build", tmp_path)
    assert (loader.find_function(name)(), loader.shown(name)) == (7, "mine:build")


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.inner:f", "there is no module absent.inner"), ("my.py:biuld", "it has build")],
)
def test_a_wrong_name_is_explained(tmp_path, name, message):
    write(tmp_path, {"my.py": "from os import getcwd\ndef build(): pass"})
    with pytest.raises(InputError, match=message):
        loader.find_function(loader.absolute_name(name, tmp_path))


def test_a_fault_shows_the_user_s_lines_even_where_the_files_are_absent(tmp_path):
    files = {
        "my.py": "import utils\n\ndef build():\n    utils.parse('{')",
        "utils.py": "import json\ndef parse(text): json.loads(text)",
    }
    write(tmp_path, files)
    sent = loader.sources([name := f"{tmp_path}/my.py:build"])
    for file in files:
        (tmp_path / file).unlink()
    with loader.pinned(sent), pytest.raises(InputError) as caught, blaming("it failed"):
        loader.find_function(name)()
    first, *places = str(caught.value).split("\n  ")
    assert first.startswith("it failed: JSONDecodeError: ")
    assert places == [
        f"{tmp_path}/utils.py, line 2, in parse: def parse(text): json.loads(text)",
        f"{tmp_path}/my.py, line 4, in build: utils.parse('{{')",
    ]
    with pytest.raises(InputError, match="cannot read"):
        loader.find_function(name)
