"""Plug-ins that import modules of the user's own."""

import importlib.util
import shutil
import sys
import textwrap

import pytest
from support import run, tiny_study
from yaml import safe_dump

from study import StudyError, load_study, plan_study
from study.on_ray.submit import stage
from trainables.methods.registry import find_method, method_version
from trainables.plugins import loader
from trainables.plugins.digest import code_digest

pytestmark = pytest.mark.usefixtures("no_report")

METHOD = """
import torch.nn.functional as F
from trainables import Method

class Mine(Method):
    factor = staticmethod(value)

    def loss(self, batch):
        return {f"times {value()}": F.cross_entropy(self.network(batch.images), batch.labels)}
"""
SEVEN = "X = 7"
VALUE = "\ndef value(): return X\n"
ADDS_LIB = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))\n"

# The start of mine/my.py, and the other files. The folder `shared` is on the import path.
LAYOUTS = {
    "beside": ("from utils import X" + VALUE, {"mine/utils.py": SEVEN}),
    "star": ("from utils import *" + VALUE, {"mine/utils.py": SEVEN}),
    "in a function": ("def value():\n import utils\n return utils.X", {"mine/utils.py": SEVEN}),
    "through another": ("from a import X" + VALUE, {"mine/a.py": "from b import X", "mine/b.py": SEVEN}),
    "package": ("from p import X" + VALUE, {"mine/p/__init__.py": "from .m import X", "mine/p/m.py": SEVEN}),
    "dotted": ("import p.q.m\nX = p.q.m.X" + VALUE, {"mine/p/q/m.py": SEVEN}),
    "submodule": ("from p import m as n\nX = n.X" + VALUE, {"mine/p/__init__.py": "", "mine/p/m.py": SEVEN}),
    "relative": ("from . import utils\nX = utils.X" + VALUE, {"mine/utils.py": SEVEN}),
    "parent": ("from ..common import X" + VALUE, {"common.py": SEVEN}),
    "own package": (
        "from . import X" + VALUE,
        {"mine/__init__.py": "from mine.utils import X", "mine/utils.py": SEVEN},
    ),
    "exported by its package": (
        "from .utils import X" + VALUE,
        {"mine/__init__.py": "from .my import Mine", "mine/utils.py": SEVEN},
    ),
    "circular": ("from utils import X" + VALUE, {"mine/utils.py": "import my\n" + SEVEN}),
    "import path": ("from far import X" + VALUE, {"shared/far.py": SEVEN}),
    "edits sys.path": (ADDS_LIB + "from tucked import X" + VALUE, {"mine/lib/tucked.py": SEVEN}),
    "import_module": ("import importlib\nX = importlib.import_module('u').X" + VALUE, {"mine/u.py": SEVEN}),
    "computed name": (
        "from importlib import import_module\nX = import_module(f'p.{chr(109)}').X" + VALUE,
        {"mine/p/m.py": SEVEN},
    ),
    "analysis": ("from analysis import X" + VALUE, {"mine/analysis.py": SEVEN}),
    "study": ("from study.m import X" + VALUE, {"mine/study/m.py": SEVEN}),
    "named as a library": ("from yaml import X" + VALUE, {"mine/yaml.py": SEVEN}),
}


@pytest.fixture(autouse=True)
def _own_import_state(monkeypatch):
    monkeypatch.setattr(loader, "_pinned", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def write_layout(folder, layout):
    start, files = LAYOUTS[layout]
    write(folder, {"mine/my.py": start + METHOD, **files})
    sys.path.append(str(folder / "shared"))
    return f"{folder}/mine/my.py:Mine"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_to_a_module_gives_a_new_key_and_the_new_code(tmp_path, layout):
    name = write_layout(tmp_path, layout)
    first = method_version(name)
    assert find_method(name).factor() == 7
    write(tmp_path, {"mine/unrelated.py": "raise SystemExit"})
    assert method_version(name) == first
    [helper] = [tmp_path / file for file, text in LAYOUTS[layout][1].items() if SEVEN in text]
    helper.write_text(helper.read_text().replace("7", "8"))
    assert (find_method(name).factor(), method_version(name) != first) == (8, True)
    helper.write_bytes(helper.read_bytes().replace(b"8", b"7").replace(b"\n", b"\r\n"))
    assert (find_method(name).factor(), method_version(name)) == (7, first)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_is_sent_serves_without_the_files(tmp_path, layout):
    name = write_layout(tmp_path / "home", layout)
    version, sources = method_version(name), loader.sources([name])
    file = tmp_path / "home/s.yaml"
    file.write_text(safe_dump(tiny_study({"method": "mine/my.py:Mine"})))
    stage(load_study(file), file, [], tmp_path / "sent")
    shutil.rmtree(tmp_path / "home")
    loader._run.cache_clear()
    for module in [module for module in sys.modules if module.startswith("noisestudy_plugin_")]:
        del sys.modules[module]
    submitted = load_study(tmp_path / "sent/study.yaml").cells[0].config.method.name
    assert (find_method(submitted).factor(), method_version(submitted)) == (7, version)
    loader.pin(sources)
    assert (find_method(name).factor(), method_version(name)) == (7, version)


def test_a_plug_in_without_modules_of_its_own_is_keyed_by_its_code_alone(tmp_path):
    """Its neighbours are named after modules of Python, and it after the library that it imports."""
    text = (
        "import random, yaml, installed, numpy\nX = random.Random(0).randint(7, 7) * yaml.safe_load('1')\n"
        f"if __name__ == '__main__':\n import utils\n{VALUE}{METHOD}"
    )
    write(tmp_path, {"yaml.py": text, "random.py": "", "utils.py": "", "numpy/notes.txt": ""})
    write(tmp_path / "libs", {"installed.py": "", "installed-1.dist-info/RECORD": ""})
    sys.path.append(str(tmp_path / "libs"))
    name = f"{tmp_path}/yaml.py:Mine"
    assert method_version(name) == f"Mine@{code_digest({'': text.encode()})}"
    assert loader.packed(loader.unit_of(name)) == {"": text.encode()}


@pytest.mark.parametrize(("start", "helper"), [("", "utils.py"), (ADDS_LIB, "lib/utils.py")])
def test_two_plug_ins_each_get_their_own_utils(tmp_path, start, helper):
    for number in (2, 3):
        write(
            tmp_path / str(number),
            {"my.py": f"{start}from utils import X{VALUE}{METHOD}", helper: f"X = {number}"},
        )
    arms = {f"m{number}": {"method": f"{tmp_path}/{number}/my.py:Mine"} for number in (2, 3)}
    study = tiny_study({"epochs": 1}, axes={"v": arms})
    curves = run(study, tmp_path / "out").curves.set_index("v")
    assert curves[["loss/times 2", "loss/times 3"]].notna().to_numpy().tolist() == [
        [True, False],
        [False, True],
    ]
    write(tmp_path / "3", {helper: "X = 4"})
    assert [cell.new_runs for cell in plan_study(study, tmp_path / "out").cells.values()] == [0, 1]
    sys.modules.pop("utils", None)


def test_a_project_behind_an_editable_install_s_hook_is_the_user_s_own(tmp_path, monkeypatch):
    class Hook:
        __module__ = "__editable___project_1_0_finder"

        @staticmethod
        def find_spec(name, path=None, target=None):
            file = tmp_path / "src/project/__init__.py"
            return importlib.util.spec_from_file_location(name, file) if name == "project" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Hook])
    write(tmp_path, {"my.py": "from project.m import X" + VALUE + METHOD, "src/project/__init__.py": ""})
    for number in (7, 8):
        write(tmp_path, {"src/project/m.py": f"X = {number}"})
        assert find_method(f"{tmp_path}/my.py:Mine").factor() == number


def test_moving_a_plug_in_with_its_modules_keeps_its_key(tmp_path):
    version = method_version(write_layout(tmp_path, "package"))
    (tmp_path / "mine").rename(tmp_path / "moved")
    assert method_version(f"{tmp_path}/moved/my.py:Mine") == version


@pytest.mark.parametrize(
    ("layout", "helper", "message"),
    [
        ("in a function", "def", r"SyntaxError: .*utils\.py, line 1"),
        ("beside", "raise SystemExit(2)", "failed to load: SystemExit"),
        ("beside", "import absent_module", "No module named 'absent_module'"),
        ("beside", "Y = 1", "cannot import name 'X' from 'utils'"),
    ],
)
def test_a_faulty_module_is_refused_on_loading(tmp_path, layout, helper, message):
    name = write_layout(tmp_path, layout)
    write(tmp_path, {"mine/utils.py": helper})
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study({"method": name}))
