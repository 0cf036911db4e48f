"""`labels` and `suspects` read a study's files as they are now, and no command replaces one of them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from browser import chromium
from image_files import save, stripes, write_stripes, write_table
from support import run
from unread_reports import unread_reports  # noqa: F401

from study import (
    StudyError,
    embed_study,
    export_model,
    find_suspects,
    init_study,
    load_study,
    report_study,
    write_labels,
)
from study.labels.mended import before_and_after
from trainables.sources.folder import Folder
from trainables.sources.registry import examples_for

in_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")

STUDY = Path("results/studies/s")
PHOTOS = {"dataset": "folder", "root": "photos"}
FIRST, SECOND = "cat/0_1.png", "cat/0_2.png"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Returns the rows of 50 photographs in the current folder."""
    rows = write_stripes(tmp_path / "project/photos", ["cat", "dog"], range(25))
    monkeypatch.chdir(tmp_path / "project")
    write_table(Path("fixes.csv"), [(FIRST, "dog")])
    write_table(Path("round2.csv"), [(SECOND, "dog")])
    return rows


def write_study(data=PHOTOS, name="s", **more):
    base = {"data": data | more, "network": {"name": "convnet4", "width": 0.25}, "features": {}, "epochs": 1}
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"name": name, "base": base | {"method": "probe"}}))
    return f"{name}.yaml"


def train(*data, overrides=(), **more):
    return run(load_study(write_study(*data, **more), overrides), "results")


def labels():
    return pd.read_csv(write_labels(STUDY, "out.csv").file)


def relabelled():
    return labels().query("label != given_label")["path"].tolist()


def page_data(result):
    return json.loads(re.search(r'id="review">(.*?)</script>', Path(result.review).read_text("utf-8"))[1])


def data_of(file):
    config = load_study(file).cells[0].config
    return examples_for(config.data, config.noise)


def test_the_corrections_are_those_that_the_study_file_names_now():
    train(corrections="fixes.csv")
    assert relabelled() == [FIRST]
    write_study(corrections="round2.csv")
    assert relabelled() == [SECOND]
    write_study()
    assert relabelled() == []
    write_study(corrections="round2.csv", root="others")
    with pytest.raises(StudyError, match="run the study first"):
        labels()
    Path("s.yaml").write_text("name: s\naxes: 5")
    with pytest.raises(StudyError, match="run the study first"):
        labels()
    Path("s.yaml").unlink()
    assert relabelled() == [FIRST]


def test_corrections_that_were_added_since_the_run_are_not_offered_again():
    train()
    write_study(corrections="fixes.csv")
    page = page_data(find_suspects(STUDY))
    assert (page["file"], [row["path"] for row in page["earlier"]]) == ("fixes.csv", [FIRST])
    assert FIRST not in [page["images"][offer["image"]]["path"] for offer in page["offers"]]


def test_a_run_s_own_corrections_hold_until_the_file_names_others():
    train(corrections="fixes.csv", overrides="base.data.corrections=round2.csv")
    assert relabelled() == [SECOND]
    write_study()
    with pytest.raises(StudyError, match="run the study first"):
        labels()
    run(before_and_after(write_study(corrections="fixes.csv")), "results")
    assert relabelled() == [FIRST]
    write_study(corrections="round2.csv")
    assert relabelled() == [SECOND]


@pytest.mark.parametrize("is_mapping", [False, True])
@pytest.mark.parametrize("how", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_project_reads_its_own_files(tmp_path, monkeypatch, how, is_mapping):
    file = Path(write_study(corrections="fixes.csv"))
    run(yaml.safe_load(file.read_text()) if is_mapping else file, "results")
    alone = shutil.copytree("results", tmp_path / "elsewhere/results") / "studies/s"
    assert write_labels(alone, "alone.csv").relabelled == 1  # a store that moves alone leaves the paths be
    monkeypatch.chdir(how(tmp_path / "project", tmp_path / "copy"))
    for file in list(Path("photos").glob("*/*")):
        file.rename(file.with_name(f"new{file.name}"))
    write_table(Path("fixes.csv"), [("cat/new0_2.png", "dog")])
    assert relabelled() == ["cat/new0_2.png"]


def test_labels_replaces_no_file_that_a_study_reads():
    train()
    before = write_labels(STUDY, "mended.csv").file.read_bytes()
    mended = {"dataset": "csv", "path": "mended.csv", "root": "photos"}
    write_table(Path("fixes.csv"), [(FIRST, "-")])
    write_study(mended, corrections="fixes.csv")
    for _ in ("named", "run"):
        with pytest.raises(StudyError, match=r"is an input of a study|run the study first"):
            write_labels(STUDY, "mended.csv")
        run("s.yaml", "results")
    Path("link.csv").symlink_to("mended.csv")
    with pytest.raises(StudyError, match="is an input of a study"):
        write_labels(STUDY, "link.csv")
    assert Path("mended.csv").read_bytes() == before
    assert len(labels()) == 49


def test_no_command_replaces_an_empty_corrections_file_or_another_study_s_data():
    Path("c.csv").touch()
    with pytest.raises(StudyError, match="is an input of a study"):
        embed_study(write_study(corrections="c.csv"), "c.csv", quiet=True)
    train(corrections="c.csv")
    for command in (write_labels, export_model):
        with pytest.raises(StudyError, match="is an input of a study"):
            command(STUDY, "c.csv")
    for _ in range(2):
        embed_study("s.yaml", "x.npz", quiet=True)
    run({"name": "other", "base": {"data": {"dataset": "arrays", "path": "x.npz"}, "epochs": 1}}, "results")
    with pytest.raises(StudyError, match="is an input of a study"):
        embed_study("s.yaml", "x.npz", quiet=True)


@pytest.mark.usefixtures("no_plots")
def test_a_report_replaces_no_file_of_its_own_that_has_become_a_study_s_data():
    train()
    find_suspects(STUDY)
    report_study(STUDY, "mine")
    before = Path("mine/suspects.csv").read_bytes()
    train({"dataset": "csv", "path": "mine/suspects.csv", "root": "photos", "label_column": "suggested"})
    report_study(STUDY, "mine")
    find_suspects(STUDY)
    assert "suspects.new.csv" in " ".join(report_study(STUDY, "mine").warnings)
    assert Path("mine/suspects.csv").read_bytes() == before


def test_the_file_from_labels_gives_the_same_classes_images_and_groups():
    rows = write_stripes(Path("signs"), ["+ve", "-ve", "'+ve", " x"], range(20))
    train({"dataset": "folder", "root": "signs"})
    assert not labels()["label"].str.match("[-+=]").any()
    back = {"dataset": "csv", "path": "out.csv", "root": "signs"}
    again, first = data_of(write_study(back, "again")), data_of("s.yaml")
    assert (again.name.tolist(), again.fingerprint) == (first.name.tolist(), first.fingerprint)
    assert again.class_names == first.class_names

    grouped = [("'" + path, label[-1], n // 2) for n, (path, label) in enumerate(rows)]
    write_table(Path("t.csv"), grouped, ("path", "label", "patient"))
    train(back, path="t.csv", group_column="patient")
    labels()
    groups = data_of(write_study(back, "again", group_column="patient")).group
    assert len(set(groups)) == 40 and (groups[::2] == groups[1::2]).all()


@pytest.mark.parametrize("renamed", ["2024-{0}", "{1}"])
@pytest.mark.usefixtures("no_plots")
def test_a_run_after_renaming_reports_no_ranking_under_the_old_names(renamed):
    def write(names):
        np.savez("x.npz", x=np.random.default_rng(0).random((60, 20)), y=np.arange(60) % 2, paths=names)
        return run(
            {"name": "s", "base": {"data": {"dataset": "arrays", "path": "x.npz"}, "epochs": 1}}, "results"
        )

    first = write([str(n) for n in range(60)])
    find_suspects(STUDY)
    assert write([str(n) for n in range(60)]).findings.suspects
    second = write([renamed.format(n, 59 - n) for n in range(60)])
    assert second.runs["key"].tolist() == first.runs["key"].tolist()
    assert not second.findings.suspects and not (STUDY / "report/suspects.csv").exists()


def test_a_first_study_takes_no_corrections_that_are_left_from_other_data():
    np.savez("x.npz", x=np.random.default_rng(0).random((60, 20)), y=np.arange(60) % 2)
    write_table(Path("s-corrections.csv"), [("train/3", 0), ("train/50", "-")])
    before = Path("s-corrections.csv").read_bytes()
    assert init_study("x.npz", "s.yaml").corrections.name == "s-corrections-2.csv"
    assert not data_of("s.yaml").checked.any()
    assert Path("s-corrections.csv").read_bytes() == before


def test_repeated_rows_are_one_example_in_suspects_and_labels(project):
    other = {"cat": "dog", "dog": "cat"}
    write_table(Path("t.csv"), [*project, *project, *((path, other[label]) for path, label in project[::10])])
    train({"dataset": "csv", "path": "t.csv", "root": "photos"}, corrections="fixes.csv")
    found = find_suspects(STUDY, test=True).suspects
    assert sorted(found.ranked["path"]) == sorted(path for path, _ in project)
    assert not (found.issues["path"] == found.issues["other"]).any()
    write_table(Path("fixes.csv"), [(path, "-") for path in found.issues.query("kind != 'outlier'")["path"]])
    assert labels()[["path", "label"]].to_records(index=False).tolist() == project


def test_each_command_reads_the_data_once(monkeypatch):
    train(corrections="fixes.csv")
    readings, list_files = [], Folder.list_files
    monkeypatch.setattr(Folder, "list_files", lambda self: readings.append(self) or list_files(self))
    for command in (lambda: find_suspects(STUDY, sample=2), labels, lambda: export_model(STUDY)):
        readings.clear()
        command()
        assert len(readings) <= 1


def renumber():
    """Gives each class a new first file, so that every name passes to another picture."""
    for label, folder in enumerate(sorted(Path("photos").iterdir())):
        for number in reversed(range(25)):
            (folder / f"{label}_{number}.png").rename(folder / f"{label}_{number + 1}.png")
        save(folder / f"{label}_0.png", stripes(label, 99))


@pytest.mark.browser
@in_chromium
def test_the_browser_s_progress_and_its_file_follow_the_pictures(tmp_path):
    def shown():
        return tab.text("#picture figcaption").split()[0]

    def open_page():
        train(corrections="fixes.csv")
        tab.open(Path(find_suspects(STUDY, test=True).review))

    def later(path):
        return re.sub(r"\d+(?=\.png)", lambda number: str(int(number[0]) + 1), path)

    decided = {FIRST: "dog"}
    with chromium(tmp_path) as tab:
        open_page()
        shutil.move(tab.download("#save"), "fixes.csv")  # its row gains a content
        for key, label in {"1": "cat", "2": "dog", "d": "-"}.items():
            decided[shown()] = label
            tab.press(key)
        shutil.move(tab.download("#save"), "all.csv")
        lost = shown()
        tab.press("d")
        renumber()
        Path("photos", later(lost)).unlink()
        write_stripes(Path("photos"), ["cat", "dog", "ant"], range(30, 36))  # the classes get other numbers
        open_page()
        assert "1 decision(s) fit no image" in tab.text("#message")
        saved = pd.read_csv(tab.download("#save"))
        assert tab.errors() == []
    expected = {later(path): label for path, label in decided.items()}
    assert dict(zip(saved["path"], saved["label"], strict=True)) == expected
    data = data_of(write_study(corrections="all.csv"))  # as it was saved under the old names
    found = zip(data.name[data.checked], data.decided[data.checked], strict=True)
    assert {path: [*data.class_names, "-"][label] for path, label in found} == expected
