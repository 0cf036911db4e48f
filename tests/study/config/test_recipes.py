"""The packaged studies, and the parts of a study file that the papers' recipes lean on."""

import re

import pytest
from image_files import write_clothing1m, write_webvision
from support import cli, run, tiny_study, write_cifar

from study import StudyError, load_study, recipes
from study.config.yaml_file import parse_yaml
from trainables.checks.costs import Pace

pytestmark = pytest.mark.usefixtures("no_plots")

PAPERS = [name for name in recipes.names() if name.startswith(("xue-", "rrl-"))]
TIMED = ("demo", "cifar10n-features", "xue-figure1")  # a network with its encoder, a head, and days of work


@pytest.mark.parametrize("name", recipes.names())
def test_every_recipe_is_listed_and_plans_without_its_data_at_the_cost_it_states(name, tmp_path, monkeypatch):
    monkeypatch.setattr("study.planning.estimate._TIMING_SECONDS", 0)  # times one kind of epoch
    if name not in TIMED:
        monkeypatch.setattr("study.planning.estimate._measured", lambda *_: Pace(1, 1))
        monkeypatch.setattr("study.planning.estimate.rough_pace", lambda *_: 1)
    assert name in cli("recipes").stdout
    text = cli("recipes", name).stdout
    # A Hub model would need a connection, and the number of runs does not depend on the network.
    offline = re.sub(r"name: [\w-]+/[\w.-]+", "name: resnet8", text)
    (tmp_path / "copy.yaml").write_text(offline, encoding="utf-8")
    result = cli("plan", tmp_path / "copy.yaml", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    assert not (tmp_path / "out").exists()
    command, cost = text.splitlines()[1:3]
    assert re.fullmatch(f"# Command: noisestudy (run|plan) {name}", command)
    runs = re.search(r"Runs: 0 cached, (\d+|\d+ to \d+) new", result.stdout)[1]
    assert cost.startswith(f"# Cost: {runs} run")


def test_a_recipe_with_published_models_loads_without_them(monkeypatch):
    monkeypatch.setattr("trainables.networks.hub_files.model_folder", pytest.fail)
    networks = {cell.config.network.name for cell in load_study("encoder-spectra").cells}
    assert networks == {"convnet4", "timm/resnet18.a1_in1k", "facebook/dinov2-small"}


def shrunk(section):
    """The recipe's own cells, each for one epoch of a sliver of its network."""
    if not isinstance(section, dict):
        return section
    small = {"epochs": 1, "count": 20, "images": 4}
    return {key: small.get(key) or shrunk(value) for key, value in section.items()}


@pytest.mark.parametrize("name", PAPERS)
def test_a_paper_s_recipe_runs_shrunk_on_stand_in_data(name, tmp_path, request):
    columns = []
    if name == "xue-table1":  # it has 120 cells, of which half differ from these only in the rate
        columns = ["axes.noise=[sym 80, asym 40]"]
        request.getfixturevalue("no_report")
    for classes in (10, 100):
        write_cifar(tmp_path, classes, count=40)
    overrides = [f"base.data.root={tmp_path}", "base.data.limit=12", "base.epochs=1", "seeds=[0]"]
    if "dataset: webvision" in recipes.text(name) or "clothing1m" in name:
        (write_clothing1m if "clothing1m" in name else write_webvision)(tmp_path)
        overrides += ["base.network={name: convnet4, width: 0.125}", "base.data.size=8"]
    else:
        if name in ("xue-table1", "rrl-table7"):  # they have many cells, and other recipes their networks
            overrides.append("base.network.name=resnet8")
        overrides += ["base.network.width=0.0625", "base.network.size=8"]
    document = shrunk(parse_yaml(recipes.text(name).encode(), name)[0])
    if "axes" not in document:
        overrides.append("base.method.start_steps=1")
    elif name.startswith("rrl"):
        rows = document["axes"].get("variant", {})
        where = (
            {"variant": [row for row in rows if "RRL" in row]}
            if rows
            else {"losses": [*document["axes"]["losses"]]}
        )
        document.setdefault("adjust", []).append({"where": where, "set": {"method.start_steps": 1}})
    if name == "xue-figure2":
        document["axes"]["start"]["1000 epochs"]["pretrain"]["epochs"] = 2
    study = load_study(document, overrides + columns)
    result = run(study, tmp_path / "out")
    assert result.runs["status"].eq("done").all(), result.runs["error"].dropna().tolist()
    assert result.complete, result.theory_faults
    assert len(result.table) == len(load_study(name, columns).cells)
    if "table" in name:
        figures = [each.figure for each in study.remarks.values() if each.figure]
        assert result.table["published"].notna().sum() == len(figures) > 0
        assert re.search(r"published .*\n +ours .*\n +difference", result.text)


def test_a_study_without_its_files_says_where_they_go_and_trains_nothing(tmp_path):
    result = cli("run", "xue-table3", "--out", tmp_path / "out")
    assert (result.exit_code, "holds info/train_filelist_google.txt" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_missing_label_file_is_a_warning_to_plan_and_stops_run_before_any_download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "CIFAR-10_human.pt was not found" in cli("plan", "cifar10n").stdout
    result = cli("run", "cifar10n")
    assert (result.exit_code, "CIFAR-10_human.pt: No such file" in result.stderr) == (2, True)
    assert not (tmp_path / "results").exists()


def test_published_figures_stand_beside_ours_with_the_difference(tmp_path):
    published = {"source": "A paper", "values": {"0.20": "90.5 ± 0.2", "0.4": 10}}
    result = run(tiny_study(axes={"noise.rate": [0.2, 0.4, 0.6]}, published=published), tmp_path)
    ours = result.runs["test_acc"]
    assert result.table["vs_published"][:2].tolist() == pytest.approx([ours[0] - 90.5, ours[1] - 10])
    words = (result.directory / "report/table.md").read_text(encoding="utf-8").replace("|", " ").split()
    assert f"0.2 published 90.5 ± 0.2 ours {ours[0]:.1f} difference {ours[0] - 90.5:+.1f}" in " ".join(words)
    assert "0.6 published n/a" in " ".join(words)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"published": {"source": "x", "values": {"elr": 1}}}, "no label 'elr'; did you mean 'ELR'"),
        ({"published": {"source": "x", "values": {"ELR": "91,3"}}}, "expected a percentage"),
        ({"adjust": [{"where": {"v": "elr"}, "set": {"epochs": 1}}]}, "did you mean 'ELR'"),
        ({"adjust": [{"where": {"v": "CE"}, "set": {"method.lam": 1}}]}, r"adjust\[0\]\.set\.method\.lam"),
    ],
)
def test_a_mistake_in_them_is_named(sections, message):
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study(axes={"v": {"CE": {}, "ELR": {"method": "elr"}}}, **sections))


def test_an_adjustment_reaches_only_its_cells():
    adjust = [{"where": {"method": "elr", "noise.rate": [0.4, 0.6]}, "set": {"epochs": 9}}]
    study = load_study(
        tiny_study(axes={"method": ["ce", "elr"], "noise.rate": [0.2, 0.4, 0.6]}, adjust=adjust)
    )
    assert [cell.config.epochs for cell in study.cells] == [4, 4, 4, 4, 9, 9]


def test_the_rows_with_and_without_the_ensemble_share_one_run(tmp_path):
    method = {"name": "rrl", "networks": 2, "start_steps": 10}
    study = tiny_study(
        {"method": method, "select": {"by": "accuracy", "within": 0}}, axes={"ensemble": [False, True]}
    )
    result = run(study, tmp_path)
    [folder] = (tmp_path / "runs").iterdir()
    curves = result.curves[result.curves["ensemble"] == "false"]
    chosen = [curves[f"test_acc{head}"][curves[f"val_acc{head}"].idxmax()] for head in ("", "/ensemble")]
    assert result.runs["test_acc"].tolist() == chosen
    assert chosen[0] != chosen[1]
    assert result.runs["key"].tolist() == [folder.name] * 2
    assert result.runs["test_acc_knn"].notna().all()
    assert "ensemble = true reports the ensemble" in " ".join(result.text.split())


def test_the_caption_says_what_a_method_was_told(tmp_path):
    guessing = {"method": {"name": "co_teaching", "forget_rate": 0.3}}
    arms = {"told": {"method": "co_teaching"}, "guessing": guessing, "mentor": {"method": "mentornet"}}
    text = " ".join(run(tiny_study({"epochs": 1}, axes={"v": arms}), tmp_path).text.split())
    assert "The cell with v = told is told the true noise rate." in text
    assert "The cell with v = mentor uses MentorNet's predefined curriculum" in text
