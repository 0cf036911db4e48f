"""`init` writes a study that suits the data, and leaves a user's files alone."""

import shutil

import numpy as np
import pytest
from hub_support import save_transformers
from image_files import write_stripes, write_table
from sklearn.datasets import load_digits
from support import cli, run

from study import StudyError, init_study, load_study
from study.starter import encoder, first_study


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(first_study, "estimate_seconds", lambda plan, work: 90.0)


def test_a_folder_gets_frozen_features_and_a_study_that_moves_with_it(tmp_path):
    write_stripes(tmp_path / "home/my: photos", "ab", range(30))
    save_transformers(tmp_path / "home/models/tiny")
    result = cli("init", "home/my: photos", "--to", "home/2024.yaml", "--encoder", "home/models/tiny")
    for words in ("60 images in 2 classes", "about 1.5 minutes", "suspects results/studies/2024"):
        assert words in result.output
    shutil.move(tmp_path / "home", tmp_path / "moved")
    study = load_study("moved/2024.yaml")
    config = study.cells[0].config
    assert (study.name, config.data.split_by, config.network.size) == ("2024", "content", 32)
    assert (config.features is not None, config.balance, len(study.cells)) == (True, None, 4)
    assert config.data.corrections == str(tmp_path / "moved/2024-corrections.csv")
    assert (tmp_path / "moved/2024-corrections.csv").read_text() == "path,label,source,content\n"


def test_unequal_classes_get_balanced_measures_and_no_file_is_replaced(tmp_path):
    np.savez("x.npz", x=np.random.RandomState(0).rand(100, 3), y=np.arange(100) % 10 == 0)
    (tmp_path / "x-corrections.csv").write_text(mine := "path,label\ntrain/1,-\n")
    first = init_study("x.npz")
    study = load_study(first.file)
    config = study.cells[0].config
    assert (study.spec.table.measure, config.select.by, config.balance) == ("balanced", "balanced", "logit")
    assert "9 times the images" in first.text
    with pytest.raises(StudyError, match=r"x\.yaml exists"):
        init_study("x.npz")
    assert (tmp_path / "x-corrections.csv").read_text() == mine


def test_a_table_s_labels_are_found_or_asked_for(tmp_path):
    rows = write_stripes(tmp_path, "ab", range(30))
    write_table(tmp_path / "one.csv", [(*row, "me") for row in rows], ("file", "Breed", "author"))
    assert (
        load_study(init_study("one.csv", from_scratch=True).file).cells[0].config.data.label_column == "Breed"
    )
    write_table(tmp_path / "two.csv", [(*row, row[1]) for row in rows], ("file", "first", "second"))
    with pytest.raises(StudyError, match=r"no column 'label' for data\.label_column.*--set data\.NAME"):
        init_study("two.csv", from_scratch=True)
    assert (
        "label_column: second"
        in init_study("two.csv", None, "data.label_column=second", from_scratch=True).text
    )


def test_without_a_connection_it_names_the_download_and_the_other_way(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    write_stripes(tmp_path / "photos", "ab", range(30))
    result = cli("init", "photos", "--encoder", "someone/absent")
    assert result.exit_code == 2
    assert "hf download someone/absent --local-dir absent" in result.output
    assert "--from-scratch" in result.output
    assert [file.name for file in tmp_path.iterdir()] == ["photos"]


def test_a_study_that_cannot_run_leaves_no_file(tmp_path):
    np.savez("x.npz", x=np.eye(2), y=[0, 1])
    with pytest.raises(StudyError, match=r"so few|too few"):
        init_study("x.npz")
    assert [file.name for file in tmp_path.iterdir()] == ["x.npz"]


@pytest.mark.parametrize(
    ("images", "seconds", "size"),
    [(1000, 0.02, 224), (7000, 0.02, 140), (100_000, 0.02, 98), (150_000, 1e-5, 140)],
)
def test_the_size_is_the_largest_that_time_and_disk_allow(images, seconds, size):
    # 7,000 images at 140 take 7000 * 0.02 * (140/98)² = 286 s, and 150,000 at 168 would fill 11.8 GiB.
    assert encoder.affordable_size([98, 140, 168, 224], images, seconds) == size


@pytest.mark.usefixtures("no_plots")
def test_each_seed_of_a_first_study_holds_out_rows_of_its_own():
    digits = load_digits()
    np.savez("x.npz", x=digits.data[:300], y=digits.target[:300])
    study = load_study(init_study("x.npz").file, ["axes.method=[probe, ce]"])
    runs = run(study, "results").runs
    assert runs[runs["method"] == "probe"]["test_acc"].nunique() > 1  # the probe itself draws nothing
