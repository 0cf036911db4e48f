"""The study that `best` prints works from any folder, and states its search's budget."""

import shutil

import pytest
import yaml
from support import run, tiny_study
from unread_reports import unread_reports  # noqa: F401

from study import best_study, load_study, plan_study
from study.store.records import texts_in

CODE = """
from trainables.methods.gce import GCE


class Mine(GCE):
    pass


def sure(probabilities, labels):
    return float(probabilities.max())
"""
SEARCH = {"sampler": "grid", "space": {"optim.lr": {"choice": [0.01, 0.02, 0.03]}}, "asha": None}


@pytest.mark.parametrize("kind", ["file", "moved", "mapping"])
def test_every_path_is_absolute(tmp_path, monkeypatch, kind):
    (project := tmp_path / "project").mkdir()
    (project / "my.py").write_text(CODE)
    (project / "checked.csv").write_text("path,label\n")
    monkeypatch.chdir(project)
    monkeypatch.setenv("HERE", ".")
    study = tiny_study(
        {"epochs": 1, "measures": ["my.py:sure"], "data.corrections": "$HERE/checked.csv"},
        axes={"v": {"A": {"method": "my:Mine", "measures": [{"name": "my.py:sure"}]}}},
        search=SEARCH,
    )
    (project / "s.yaml").write_text(yaml.safe_dump(study))
    run(study if kind == "mapping" else project / "s.yaml", project / "out")
    monkeypatch.chdir(tmp_path)
    if kind == "moved":
        project = shutil.move(project, tmp_path / "moved")
    (tmp_path / "best.yaml").write_text(text := best_study(project / "out/studies/tiny"))
    paths = [each for each in texts_in(yaml.safe_load(text)) if "my" in each or "checked" in each]
    assert len(paths) == 4 and all(each.startswith(f"{project}/") for each in paths)
    assert plan_study(tmp_path / "best.yaml", project / "out").total.new_jobs == 0


def test_the_caption_gives_the_budget_also_of_a_borrowed_winner(tmp_path):
    search = SEARCH | {"tune_in": {"method": "ce"}}
    run(tiny_study({"epochs": 1}, axes={"method": ["ce", "gce"]}, search=search), tmp_path)
    document = yaml.safe_load(best_study(tmp_path / "studies/tiny"))
    assert document["tuned"] == [
        {"where": {"method": "ce"}, "trials": 3},
        {"where": {"method": "gce"}, "trials": 3, "tuned_in": "method = ce"},
    ]
    text = " ".join(run(load_study(document), tmp_path).text.split())
    assert "3 trials" in text and "Only method = ce was tuned" in text
