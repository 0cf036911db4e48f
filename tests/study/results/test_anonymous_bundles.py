"""No byte of a bundle names its author, or shows their images, and the bundle still works."""

import base64
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml
from image_files import write_stripes, write_table
from old_stores import old_project
from support import cli, run, tiny_study

from study import bundle_study, export_model, find_suspects, load_study, plan_study, report_study
from study.keeping.anonymous import Anonymiser

USER, HOST, FOLDER = "grace-h", "lab-box7.example.org", "secret project"
PLUGIN = """
# By grace-h. The first draft is in /home/grace-h/drafts/old.py.
from helper import HALF
from trainables.methods.gce import GCE


class Mine(GCE):
    share = 4 /HALF/ 2


class Broken(GCE):
    def loss(self, *arguments):
        raise OSError(f"cannot read {__file__}")
"""


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    """A study of images that a CSV file names by absolute paths, with suspects and a traceback."""
    project = tmp_path_factory.mktemp("author") / FOLDER
    rows = write_stripes(project / "photos", numbers=range(12))
    write_table(project / "lists/labels.csv", [(project / "photos" / path, label) for path, label in rows])
    (project / "mine.py").write_text(PLUGIN)
    (project / "helper.py").write_text(f"HALF = 2  # measured on {HOST}")
    data = {"dataset": "csv", "path": str(project / "lists/labels.csv"), "validation": 0.3}
    study = {
        "name": f"{USER} pets",
        "base": {"data": data, "epochs": 1, "network": {"name": "convnet4", "width": 0.25}},
        "axes": {"method": ["ce", "mine.py:Mine", f"{project}/mine.py:Broken"]},
    }
    (project / "study.yaml").write_text(yaml.safe_dump(study))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("analysis.report.figures", lambda findings: [])
        patch.setattr("platform.node", lambda: HOST)
        result = run(project / "study.yaml", project / "out")
        find_suspects(result.directory, cell="ce")
    failed = project / "out/runs" / result.runs["key"][0]
    error = f'File "/scratch/{USER}/env/torch/nn.py", line 1\nlost lab-box7 at 10.1.2.3: s3://{USER}-bucket/x'
    (failed / "error.txt").write_text(error)
    for folder in (failed, result.directory, result.directory / "report"):
        shutil.copy(project / "photos" / rows[0][0], folder / "mine.png")
        (folder / "notes.json").write_text('{"a secret": 1}')
    return project, result.directory


@pytest.fixture(autouse=True)
def _as_the_author(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: USER)


def every_byte(folder):
    """Yields each file's name and content, with what its archives and its base64 hold."""

    def opened(content):
        yield content
        for text in re.findall(rb"[\w+/-]{24,}={0,2}", content):
            yield from opened(base64.urlsafe_b64decode(text.rstrip(b"=")[: len(text.rstrip(b"=")) // 4 * 4]))

    for file in (each for each in folder.rglob("*") if each.is_file()):
        name = str(file.relative_to(folder))
        yield from ((name, each) for each in opened(name.encode() + b"\n" + file.read_bytes()))
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                yield from ((name, archive.read(inner)) for inner in archive.namelist())


def telling(folder, project):
    words = [USER, "lab-box7", "10.1.2.3", "secret", "/scratch", "/home/", *map(str, project.parents[:-2])]
    return {
        (name, word) for name, content in every_byte(folder) for word in words if word.encode() in content
    }


def with_pictures(folder, directory):
    shown = json.loads((directory / "suspects.json").read_text())["gallery"]
    pictures = [shown[0].encode(), (directory / "mine.png").read_bytes(), b"data:image/webp"]
    return {Path(name).name for name, content in every_byte(folder) if any(map(content.count, pictures))}


def test_no_byte_of_a_bundle_names_the_author_or_shows_an_image(author, tmp_path):
    project, directory = author
    found = {name.rpartition("/")[2] for name, _ in telling(project / "out", project)}
    assert {"plugins.json", "result.json", "suspects.csv", "environment.json", "error.txt"} <= found
    made = bundle_study(directory, tmp_path / "bundle")
    assert telling(tmp_path / "bundle", project) == set()
    assert with_pictures(tmp_path / "bundle", directory) == set()
    assert made.warnings == [] and any(Path(made.study_dir).glob("report/*.pdf"))


@pytest.mark.usefixtures("no_plots")
def test_images_come_only_when_asked_for(author, tmp_path):
    project, directory = author
    assert cli("bundle", directory, "--to", tmp_path / "bundle", "--with-images").exit_code == 0
    assert with_pictures(tmp_path / "bundle", directory) == {"suspects.json", "index.html", "review.html"}
    assert telling(tmp_path / "bundle", project) == set()


@pytest.mark.usefixtures("no_plots")
def test_an_anonymous_bundle_reports_exports_and_grows(author, tmp_path):
    project, directory = author
    made = bundle_study(directory, tmp_path / "first")
    bundle = (tmp_path / "first").rename(tmp_path / "bundle")
    before, after = report_study(directory, tmp_path / "report"), report_study(bundle)
    assert after.runs["test_acc"].equals(before.runs["test_acc"])
    assert after.findings.suspects.ranked["path"].is_unique
    export_model(bundle, cell="mine.py:Mine")
    [place] = made.moved.values()
    (bundle / place).parent.mkdir(parents=True)
    shutil.copy(project / "lists/labels.csv", bundle / place)
    assert len(find_suspects(bundle, cell="ce").suspects.ranked) == len(before.findings.suspects.ranked)
    assert plan_study(bundle / "study.yaml", bundle).total.cached_runs == 2
    grown = run(load_study(bundle / "study.yaml", ["axes.method=[ce]", "seeds=[0, 1]"]), bundle)
    assert grown.complete and len(list(bundle.glob("studies/*"))) == 1


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("commit", ["30e8072", "e877f61"])
def test_a_bundle_of_an_earlier_release_s_store_is_anonymous_too(tmp_path, commit):
    project = old_project(commit, tmp_path / FOLDER)
    for directory in project.glob("results/studies/*"):
        bundle_study(directory, tmp_path / directory.name)
        assert telling(tmp_path / directory.name, project) == set()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot read /mnt/my disk/a.png: gone", "cannot read ./elsewhere/1/a.png: gone"),
        ("'file:///opt/x/y.whl'", "'./elsewhere/1/y.whl'"),
        ("/home/bob", "./elsewhere/1/home"),
        ("ann_run on hannah", "anonymous1_run on hannah"),
        *[
            (each, each)
            for each in ["/m/01g317", "1.2.3.4", "w/o a/b/c", "https://a.org/b/c", "~/a/b", "data.root"]
        ],
    ],
)
def test_paths_and_names_go_and_other_text_stays(text, expected):
    assert Anonymiser({}, [], ["ann", "root"], []).text(text) == expected


def test_only_the_strings_and_comments_of_code_change():
    code = "max(1, 2)  # by max\nfile = '/home/max/é/x.npy'\nending = '/train/images'\n"
    expected = "max(1, 2)  # by anonymous1\nfile = './elsewhere/1/x.npy'\nending = '/train/images'\n"
    assert Anonymiser({}, [], ["max"], []).code(code.encode()).decode() == expected


def bundled_with(files, method, folder):
    """Runs and bundles a study of one plug-in, and then removes its files."""
    project = folder / "project"
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{text}\nfrom trainables.methods.gce import GCE\nclass Mine(GCE): pass")
    (project / "study.yaml").write_text(yaml.safe_dump(tiny_study({"epochs": 1}, axes={"method": method})))
    made = bundle_study(run(project / "study.yaml", project / "out").directory, folder / "bundle")
    shutil.rmtree(project)
    return made


@pytest.mark.usefixtures("no_plots")
def test_a_plug_in_that_is_a_package_exports_from_its_bundle(tmp_path):
    files = {"lab/__init__.py": "", "lab/one.py": "ONE = 1"}
    made = bundled_with(files, ["lab.one:Mine", "lab:Mine"], tmp_path)
    assert made.warnings == []
    export_model(made.directory, cell="./plugins/2/lab.py:Mine")


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"mine.py": "import hopper_tools", "hopper_tools.py": ""}, "Mine"),
        ({"mine.py": "import tools", "tools.py": "# By G. Hopper"}, "Mine"),
        ({"mine.py": "from trainables.methods.elr import ELR as hopper_loss"}, "hopper_loss"),
    ],
)
def test_a_name_that_stays_in_a_plug_in_gets_a_warning(files, name, tmp_path, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "hopper")
    [warning] = bundled_with(files, [f"mine.py:{name}"], tmp_path).warnings
    assert "mine.py" in warning and "hopper" in warning.lower()
