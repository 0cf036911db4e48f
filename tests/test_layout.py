"""The packages and their modules import in one direction."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import FIXTURES, ROOT, run, tiny_study

from study import report_study
from study.store import facts
from study.store.manifest import open_study

# A part of `study` imports only those that follow it.
ORDER = """
cli commands api preview aws labels starter models keeping on_ray execution planning search jobs config
results store recipes disks imports version errors
""".split()  # noqa: SIM905


def imported_modules(file):
    """Returns the full name of all that a file imports, inside its functions too."""
    package, names = ".".join(file.relative_to(ROOT).parts[:-1]), set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{module}.{alias.name}" for alias in node.names}
    return names


def imports_between_parts(package):
    """Returns, for each module or folder directly in a package, the others that it imports."""
    parts = {}
    for file in (ROOT / package).rglob("*.py"):
        part = file.relative_to(ROOT / package).parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imported_modules(file) if name.startswith(f"{package}.")}
        parts[part] = parts.get(part, set()) | used - {part}
    del parts["__init__"]
    return parts


def test_the_stages_of_study_import_in_one_direction():
    parts = imports_between_parts("study")
    assert "store" in parts["planning"]
    backwards = {part: used - set(ORDER[ORDER.index(part) :]) for part, used in parts.items()}
    assert backwards == {part: set() for part in parts}


@pytest.mark.parametrize("package", ["trainables", "analysis", "search_spaces"])
def test_no_parts_of_a_package_import_each_other(package):
    assert list(TopologicalSorter(imports_between_parts(package)).static_order())


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checkers, count too."""
    packages = ("study", "trainables", "search_spaces", "analysis", "manual")
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for package in packages
        for file in (ROOT / package).rglob("*.py")
    }
    graph = {}
    for module, file in files.items():
        used = {name if name in files else name.rpartition(".")[0] for name in imported_modules(file)}
        graph[module] = used & files.keys() - {module}
    assert "study.store.folders" in graph["study.planning.plan"]
    assert list(TopologicalSorter(graph).static_order())


def test_a_stage_s_init_only_describes_it():
    """Importing one module of a stage must not load the rest, some of which need torch or Ray."""
    for file in (ROOT / "study").glob("*/__init__.py"):
        if file.parent.name != "recipes":
            tree = ast.parse(file.read_bytes())
            assert ast.get_docstring(tree) and len(tree.body) == 1, file


def test_test_files_have_unique_names():
    assert max(Counter(file.name for file in (ROOT / "tests").rglob("test_*.py")).values()) == 1


def test_status_and_report_load_no_torch_and_plan_no_ray(tmp_path):
    kept = str(FIXTURES / "store-1/studies/kept")
    code = f"""
import sys
import analysis.report
from study.cli import app
analysis.report.figures = lambda findings: []
app(["status", {kept!r}], standalone_mode=False)
app(["report", {kept!r}, "--to", "report"], standalone_mode=False)
assert "torch" not in sys.modules
app(["plan", {kept + "/study.yaml"!r}], standalone_mode=False)
assert "torch" in sys.modules and not {{"ray", "transformers", "timm"}} & set(sys.modules)
"""
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.usefixtures("no_plots")
def test_the_report_agrees_with_the_study_on_stages_winners_and_columns(tmp_path):
    space = {"pretrain.temperature": {"choice": [0.2, 0.5]}, "optim.lr": {"choice": [1e-9, 2e-9, 3e-9]}}
    study = tiny_study(
        {"epochs": 1, "pretrain": {"epochs": 1}},
        axes={"v": {"CE": {}}},
        search={"trials": 3, "space": space, "asha": None},  # the rates are so low that the trials tie
        table={"baseline": {"v": "CE"}},
        published={"source": "A paper", "values": {"CE": "50 ± 1"}},
    )
    run(study, tmp_path)
    result = report_study(tmp_path / "studies/tiny")
    winner = open_study(result.directory)[1].cells[0].runs[-1].values
    searches = result.findings.each_search
    assert {path: each.best[path] for each in searches for path in each.paths} == winner
    assert {path: each.stage for each in searches for path in each.paths} == {
        path: facts.Stage.of(path) for path in space
    }
    assert set(result.table.columns) - {"v"} <= facts.RESERVED_COLUMNS
