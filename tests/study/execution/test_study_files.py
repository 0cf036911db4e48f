"""What a study's folder says about the study."""

import json
import shutil

import pytest
from support import cli, run, tiny_study

from study import load_study, report_study, run_study
from study.execution.inline import InlineExecutor
from study.on_ray.submit import stage

pytestmark = pytest.mark.usefixtures("no_plots")

SEARCH = {"trials": 2, "space": {"optim.lr": {"choice": [0.003, 0.07]}}, "asha": None}


def run_file(file, **base):
    file.write_text(json.dumps(tiny_study({"epochs": 1} | base)))
    result = cli("run", file, "--inline", "--out", file.parent / "results")
    assert result.exit_code == 0, result.output
    return result.output


def studies(project):
    return sorted((project / "results/studies").iterdir())


def test_another_file_with_the_same_name_does_not_replace_the_first(tmp_path):
    run_file(tmp_path / "first.yaml")
    table = (tmp_path / "results/studies/tiny/report/table.md").read_text()
    output = run_file(tmp_path / "second.yaml", method="gce")
    current, kept = studies(tmp_path)
    assert f"It is kept as {kept}" in output
    assert (kept / "report/table.md").read_text() == table
    methods = [
        json.loads((each / "resolved.json").read_text())[0]["config"]["method"] for each in (kept, current)
    ]
    assert [method["name"] for method in methods] == ["ce", "gce"]
    assert report_study(kept).runs["key"][0] != report_study(current).runs["key"][0]


def test_a_submitted_study_is_known_by_the_file_that_it_came_from(tmp_path):
    counts = []
    for number, (name, method) in enumerate([("a", "ce"), ("a", "gce"), ("b", "ce")]):
        file = tmp_path / f"{name}.yaml"
        file.write_text(json.dumps(tiny_study({"epochs": 1, "method": method})))
        stage(load_study(file), file, [], tmp_path / f"job{number}")
        run(tmp_path / f"job{number}/study.yaml", tmp_path / "results")
        counts.append(len(studies(tmp_path)))
    assert counts == [1, 1, 2]


def test_editing_renaming_or_moving_one_file_stays_silent(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    run_file(project / "a.yaml")
    outputs = [run_file(project / "a.yaml", method="gce"), run_file(project / "b.yaml", method="gce")]
    project = shutil.move(project, tmp_path / "moved")
    outputs.append(run_file(project / "b.yaml"))
    assert len(studies(project)) == 1
    assert not any("another study" in output for output in outputs)


@pytest.mark.parametrize(("seeds", "folders"), [([0], 1), ([0, 1], 2)])
def test_a_study_of_unknown_source_is_kept_if_its_text_differs(tmp_path, seeds, folders):
    run(tiny_study({"epochs": 1}, seeds=[0]), tmp_path / "results")
    (tmp_path / "results/studies/tiny/source.json").unlink()
    run(tiny_study({"epochs": 1}, seeds=seeds), tmp_path / "results")
    assert len(studies(tmp_path)) == folders


def test_resolved_settings_are_those_that_the_final_runs_used(tmp_path):
    study, file = tiny_study({"epochs": 1}, search=SEARCH), tmp_path / "studies/tiny/resolved.json"
    before = []

    class Watching(InlineExecutor):
        def run(self, dispatcher):
            before.extend(json.loads(file.read_text()))
            super().run(dispatcher)

    final = (
        run_study(study, tmp_path, inline=Watching(), quiet=True).runs.query("role == 'final'")["key"].item()
    )
    trained = json.loads((tmp_path / "runs" / final / "config.json").read_text())
    [after] = json.loads(file.read_text())
    assert before[0]["still_searched"] == ["optim.lr"] and "still_searched" not in after
    assert after["config"]["optim"] == trained["optim"] and trained["optim"]["lr"] in (0.003, 0.07)
