"""A report never costs anyone their own work."""

import json

import pytest
from support import cli, run, tiny_study

from study import StudyError, report_study
from study.results.report_files import ReportFolder
from study.store.folders import Folder, Store


@pytest.fixture
def paper(tmp_path):
    (tmp_path / "paper").mkdir()
    return tmp_path / "paper"


@pytest.fixture
def publish():
    def publish(target, files, is_own=False):
        place = ReportFolder(Store(target).root, is_own)
        with place.writing("stamp") as staging:
            for name, text in files.items():
                (staging / name).write_text(text)
        return place.warnings()

    return publish


def held(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name != ".contents.json")
    return {each.relative_to(folder).as_posix(): each.read_text() for each in files}


def test_our_own_files_are_replaced_and_removed_in_silence(paper, publish):
    publish(paper, {"table.tex": "1", "old.csv": "1"})
    assert publish(paper, {"table.tex": "2"}) == []
    assert held(paper) == {"table.tex": "2"}


def test_a_file_that_we_did_not_write_stays_and_ours_goes_beside_it(paper, publish):
    (paper / "table.tex").write_text("mine")
    for version in "12":
        [warning] = publish(paper, {"table.tex": version})
        assert held(paper) == {"table.tex": "mine", "table.new.tex": version}
        assert "table.new.tex" in warning
    (paper / "table.new.tex").write_text("mine too")
    publish(paper, {"table.tex": "3"})
    assert held(paper) == {"table.tex": "mine", "table.new.tex": "mine too", "table.new-2.tex": "3"}
    (paper / "table.tex").unlink()
    assert publish(paper, {"table.tex": "4"}) == []
    assert held(paper) == {"table.tex": "4", "table.new.tex": "mine too"}


def test_an_edited_file_is_not_deleted_when_the_report_no_longer_has_it(paper, publish):
    publish(paper, {"table.tex": "1", "suspects.csv": "1"})
    (paper / "suspects.csv").write_text("checked")
    publish(paper, {"table.tex": "2"})
    publish(paper, {"table.tex": "3", "suspects.csv": "3"})
    assert held(paper) == {"table.tex": "3", "suspects.csv": "checked", "suspects.new.csv": "3"}


def test_a_report_that_was_cut_short_is_still_ours(paper, publish, monkeypatch):
    publish(paper, {"a.csv": "1", "b.csv": "1"})
    write = Folder.write

    def write_until_b(folder, name, content):
        if name == "b.csv":
            raise KeyboardInterrupt
        write(folder, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "write", write_until_b)
        publish(paper, {"a.csv": "2", "b.csv": "2"})
    assert held(paper) == {"a.csv": "2", "b.csv": "1"}
    assert not ReportFolder(Store(paper).root, False).is_current("stamp")
    assert publish(paper, {"a.csv": "3", "b.csv": "3"}) == []
    assert held(paper) == {"a.csv": "3", "b.csv": "3"}


def test_a_report_without_hashes_is_copied_aside_and_replaced(paper, publish):
    files = {"table.md": "1", "same.csv": "1", "old.csv": "1", "suspects.csv": "mine"}
    record = json.dumps({"stamp": "old", "files": sorted(files)})
    for name, text in (files | {".contents.json": record, "notes.txt": "mine"}).items():
        (paper / name).write_text(text)
    [warning] = publish(paper, {"table.md": "2", "same.csv": "1", "suspects.csv": "2"})
    assert "earlier-report" in warning
    assert held(paper) == {
        **{"table.md": "2", "same.csv": "1", "suspects.csv": "2", "notes.txt": "mine"},
        **{f"earlier-report/{name}": files[name] for name in ("table.md", "old.csv", "suspects.csv")},
    }


def test_the_study_s_own_report_is_updated_after_losing_its_record(paper, publish):
    (paper / "table.csv").write_text("1")
    publish(paper, {"table.csv": "2"}, is_own=True)
    assert held(paper) == {"table.csv": "2", "earlier-report/table.csv": "1"}


def test_another_program_s_record_is_not_overwritten(paper, publish):
    (paper / ".contents.json").write_text('["chapter 1"]')
    with pytest.raises(StudyError, match="choose another folder"):
        publish(paper, {"table.tex": "1"})
    assert (paper / ".contents.json").read_text() == '["chapter 1"]'


def test_an_edit_in_a_bucket_is_kept(bucket, publish):
    folder = Store(bucket).root
    publish(bucket, {"a.csv": "1", "b.csv": "1"})
    folder.write("a.csv", b"mine")
    publish(bucket, {"a.csv": "2", "b.csv": "2"})
    assert [folder.read(name) for name in ("a.csv", "a.new.csv", "b.csv")] == [b"mine", b"2", b"2"]


@pytest.mark.usefixtures("no_plots")
def test_the_commands_keep_a_user_s_files_and_still_give_their_table(tmp_path, paper):
    study = run(tiny_study({"epochs": 1}), tmp_path / "out").directory
    cli("suspects", study)
    edited = (study / "report/suspects.csv").read_text() + "checked by hand\n"
    (study / "report/suspects.csv").write_text(edited)
    (study / "report/table.md").write_text("my notes")
    assert "suspects.new.csv" in " ".join(report_study(study).warnings)
    for _ in range(2):  # the second finds the report up to date
        grown = run(tiny_study({"epochs": 1}, seeds=[0, 1]), tmp_path / "out")
        assert grown.complete and "table.new.md" in " ".join(grown.warnings)
    assert f"{grown.table['mean'][0]:.1f} ±" in (study / "report/table.new.md").read_text("utf-8")
    assert (study / "report/suspects.csv").read_text() == edited
    assert (study / "report/table.md").read_text() == "my notes"

    (paper / "table.tex").write_text("mine")
    result = cli("report", study, "--to", paper)
    assert (result.exit_code, (paper / "table.tex").read_text()) == (0, "mine")
    assert "table.new.tex" in result.stderr
    assert r"\begin{table}" in (paper / "table.new.tex").read_text("utf-8")
