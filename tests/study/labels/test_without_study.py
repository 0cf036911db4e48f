"""`inspect_labels`, and `suspects` on data that no study has run on."""

import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from image_files import write_stripes, write_table
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

from study import StudyError, inspect_files, inspect_labels
from study.cli import app
from trainables.inspection import issues
from trainables.inspection.tables import as_vectors
from trainables.networks import hub_files

NAMES = np.array(["eel", "Dog", "cat"])


def blobs(count=300, deviation=1.0, columns=60):
    random, true = np.random.default_rng(0), np.arange(count) % 3
    return random.normal(random.normal(size=(3, columns))[true], deviation), true


def flipped(true, every=10):
    return np.where(np.arange(len(true)) % every == 0, (true + 1) % (true.max() + 1), true)


@pytest.fixture
def offline(monkeypatch):
    def refuse(name):
        raise hub_files.HubUnreachableError("cannot download it.")

    monkeypatch.setattr(hub_files, "fetch_weights", refuse)


def test_the_findings_keep_the_input_s_order_index_and_labels():
    x, true = blobs()
    x[299], given = x[2], 10 * flipped(true)
    given[7] = -1
    found = inspect_labels(torch.tensor(x), pd.Series(given, range(300, 0, -1)))
    table = found.examples
    assert list(table) == ["label", "suggested", "score", "flagged"] and table.index[0] == 300
    assert table["label"].tolist() == given.tolist() and table["score"].isna().sum() == 1
    assert table["suggested"].tolist() == np.where(given < 0, -1, 10 * true).tolist()
    assert np.flatnonzero(table["flagged"]).tolist() == list(range(0, 300, 10))
    assert found.estimate.low <= 30 <= found.estimate.high < 35 and "labelled '-1'" in found.warnings[0]
    assert found.estimate.value == pytest.approx(table["score"].sum())
    twins = found.issues.query("kind != 'outlier'").to_numpy().tolist()
    assert twins == [["train/299", "near_duplicate", "train/2", 1.0]]


def test_a_table_is_judged_by_its_interactions_text_and_missing_values():
    random = np.random.default_rng(0)
    z, says, lacks = random.normal(size=(900, 3)), *(random.random((2, 900)) < 0.5)
    true = (((z[:, 0] > 0.3) ^ (z[:, 1] > -0.3)) ^ (says & lacks)).astype(int)
    frame = pd.DataFrame(
        {
            "income": np.exp(z[:, 0]),
            "day": pd.Timestamp("2020") + pd.to_timedelta(100 * z[:, 1], "D"),
            "age": pd.Series(z[:, 2], dtype="Float64").mask(lacks),
            "note": [f"{'Late' if each else 'paid'}, case c{row}" for row, each in enumerate(says)],
            "town": pd.Categorical(random.choice(["Ulm", "Rye", None], 900)),
            "id": [f"r{row}" for row in range(900)],
        }
    )
    given = flipped(true, 20)
    found = inspect_labels(frame, given)
    assert f1_score(given != true, found.examples["flagged"]) > 0.7 and not found.warnings
    assert found.estimate.low <= 45 <= found.estimate.high


def test_rows_that_are_equal_by_chance_are_no_copies():
    levels = np.random.default_rng(0).integers(3, size=(400, 2))
    given = flipped(true := levels.sum(1) % 2)
    found = inspect_labels(pd.DataFrame(NAMES[levels]), given)
    assert np.array_equal(found.examples["flagged"], given != true)
    assert "near_duplicate" not in set(found.issues["kind"])


def test_your_own_probabilities_are_read_in_sorted_order_or_by_name():
    x, true = blobs(deviation=2.0)
    given = NAMES[flipped(true)]
    own = cross_val_predict(LogisticRegression(C=0.01), x, given, method="predict_proba")
    found = inspect_labels(None, given, probabilities=own)
    disputed = f1_score(given != NAMES[true], given != np.sort(NAMES)[own.argmax(1)])
    assert f1_score(given != NAMES[true], found.examples["flagged"]) > disputed and found.issues.empty
    assert (found.examples["suggested"] == NAMES[true])[given != NAMES[true]].mean() > 0.9
    named = pd.DataFrame(own, columns=np.sort(NAMES))[NAMES]
    assert inspect_labels(x, given, probabilities=named).examples.equals(found.examples)


def test_the_rows_of_a_group_do_not_vouch_for_each_other():
    """Each patient's rows share a large offset, and all or none of them are wrong."""
    centres, true = blobs(60, deviation=1.2)
    x = np.random.default_rng(1).normal(centres.repeat(12, 0), 1.0)
    given, wrong = flipped(true).repeat(12), (flipped(true) != true).repeat(12)
    alone, grouped = (inspect_labels(x, given, groups=each) for each in (None, np.arange(60).repeat(12)))
    assert f1_score(wrong, alone.examples["flagged"]) < 0.3
    assert f1_score(wrong, grouped.examples["flagged"]) > 0.9


def test_votes_are_weighed_by_their_annotators_and_with_the_picture():
    (x, true), random = blobs(deviation=3.5), np.random.default_rng(1)
    is_right = random.random((3, 300)) < np.array([[0.95], [0.6], [0.5]])
    votes = np.where(is_right, true, (true + random.integers(1, 3, (3, 300))) % 3)
    found = inspect_labels(np.tile(x, (3, 1)), votes.ravel(), annotators=np.repeat(["Ann", "Bo", "Cy"], 300))
    assert found.annotators[["annotator", "votes"]].to_numpy().tolist() == [
        ["Cy", 300],
        ["Bo", 300],
        ["Ann", 300],
    ]
    assert found.annotators["accuracy"][::-1].tolist() == pytest.approx(is_right.mean(1), abs=0.05)
    majority = (is_right.sum(0) >= 2).mean()
    assert (found.examples["suggested"] == np.tile(true, 3)).mean() > 0.94 > 0.85 > majority
    assert found.estimate.low <= (~is_right).sum() <= found.estimate.high


@pytest.mark.usefixtures("offline")
def test_images_are_judged_by_patches_with_a_warning_where_no_encoder_can_be_had():
    digits = load_digits(n_class=4)
    given = flipped(true := digits.target[:300])
    found = inspect_labels(15 * digits.images[:300].astype(np.uint8), given)
    assert f1_score(given != true, found.examples["flagged"]) > 0.9 and "cannot download" in found.warnings[0]


def test_among_many_vectors_common_twins_are_all_found(monkeypatch):
    monkeypatch.setattr(issues, "_MANY_VECTORS", 100)
    x, true = blobs(400)
    x = np.random.default_rng(1).normal(x.repeat(3, 0), 0.1)
    assert len(inspect_labels(x, true.repeat(3))._found.verdicts.places.leaders) == 400


def test_where_nothing_can_be_judged_the_interval_says_so():
    found = inspect_labels(blobs()[0], np.random.default_rng(0).integers(3, size=300))
    assert found.estimate == (0, 0, 300) and "not recognised" in found.warnings[-1]


X, Y = blobs(30)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (None, Y, {}, "needs x, or else probabilities"),
        (X, Y[1:], {}, "x has 30 rows, but y has 29"),
        (X, Y, {"groups": [1, 2]}, "groups has 2"),
        (X, Y, {"encoder": "a/b"}, "needs no encoder"),
        (X, 0 * Y, {}, "at least 2 classes"),
        (pd.DataFrame({"a": X[:, 0], "kind": NAMES[Y]}), Y, {}, "'kind' holds the labels"),
        (pd.DataFrame(X), Y[1:], {}, "x has 30 rows, but y has 29"),
        (None, Y, {"probabilities": X[:, :3]}, "must add up to 1"),
        (None, Y, {"probabilities": np.full((30, 2), 0.5)}, "2 columns, but y has 3 classes"),
        (None, Y, {"probabilities": np.eye(3)}, r"shape \(3, 3\)"),
    ],
)
def test_bad_input_is_named(x, y, options, message):
    with pytest.raises(StudyError, match=message):
        inspect_labels(x, y, **options)


def test_a_file_of_arrays_gets_the_same_findings_and_learns_from_its_corrections(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # importing it would fail
    x, true = blobs()
    np.savez(tmp_path / "x.npz", x=x, y=flipped(true))
    (to := tmp_path / "review").mkdir()
    (to / "issues.csv").write_text("mine")
    printed = CliRunner().invoke(app, ["suspects", str(tmp_path / "x.npz"), "--to", str(to)]).output
    assert (
        re.search(r"to be wrong: 30 \(\d+\.\d%; 95% interval 2\d to 3\d\)\.", printed)
        and (to / "review.html").exists()
    )
    assert (to / "issues.csv").read_text() == "mine" and "issues.new.csv" in printed
    scores = pd.read_csv(to / "suspects.csv", index_col="path")["score"][[f"train/{n}" for n in range(300)]]
    np.testing.assert_allclose(scores, inspect_labels(x, flipped(true)).examples["score"], atol=1e-6)
    (to / "corrections.csv").write_text("path,label\ntrain/0,0\ntrain/10,-\n")
    ranked = inspect_files(tmp_path / "x.npz", to).suspects.ranked
    assert (len(ranked), ranked["flagged"].sum()) == (299, 28)


@pytest.mark.usefixtures("offline")
def test_a_list_of_votes_on_images_gives_each_annotator_s_accuracy(tmp_path):
    rows = write_stripes(tmp_path, "ab", range(20))
    votes = [(path, label, who) for path, label in rows for who in ("Ann", "Bo")]
    votes += [(path, "a", "Cy") for path, _ in rows[10:30]]
    write_table(tmp_path / "t.csv", votes, ("path", "label", "who"))
    inspect_files(tmp_path / "t.csv", tmp_path / "out", "data.annotator_column=who")
    found = pd.read_csv(tmp_path / "out/annotators.csv", index_col="annotator")
    assert found["votes"].to_dict() == {"Cy": 20, "Ann": 40, "Bo": 40}
    assert found["accuracy"].tolist() == pytest.approx([0.5, 1, 1], abs=0.1)


def test_a_csv_file_without_images_is_a_table_whose_corrections_outlast_an_edit(tmp_path):
    x, true = blobs(90, 0.2, 6)
    frame = pd.DataFrame(x).assign(id=[f"r{row}" for row in range(90)], kind=NAMES[flipped(true)])
    frame.loc[1, "kind"] = None

    def flagged(rows):
        rows.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
        ranked = inspect_files(tmp_path / "t.csv", tmp_path / "out", "data.label_column=kind").suspects.ranked
        return set(ranked["path"][ranked["flagged"]])

    assert flagged(frame) == {f"line {row + 2}" for row in range(0, 90, 10)}
    page = json.loads(re.search(r'id="review">(.*?)</script>', (tmp_path / "out/review.html").read_text())[1])
    [seen] = [each for each in page["images"] if each["path"] == "line 12"]
    assert seen["cells"].endswith("id: r10")
    (tmp_path / "out/corrections.csv").write_text(f"path,label,content\nline 12,Dog,{seen['content']}\n")
    assert flagged(frame[3:]) == {f"line {row - 1}" for row in range(20, 90, 10)}


@pytest.mark.parametrize(
    "cells",
    [
        ["900", "1,200", "12,000.5", "n/a"],
        ["900", "1.200,0", "12 000,5", ""],
        ["$900", "$1,200.00", "$12,000.50", None],
        ["(1,200)", "900-", "９，９００.5", "#N/A"],
        ["2020-02-07 12:00", "2020-02-20", "2021-05-15T00:30", "?"],  # so many hours after New Year
    ],
)
def test_numbers_and_dates_in_text_keep_their_distances(cells):
    vectors = as_vectors(pd.DataFrame({"a": cells}), np.array([0, 1, 0, 1]))
    assert vectors.tolist() == [[-300, 0], [0, 0], [10800.5, 0], [0, 1]]


def test_a_few_missing_values_make_no_outliers_and_hide_no_wrong_label():
    x, true = blobs(120, 0.2, 6)
    x[::11, 0] = np.nan
    found = inspect_labels(pd.DataFrame(x), flipped(true))
    assert np.array_equal(found.examples["flagged"], flipped(true) != true) and len(found.issues) <= 2


def test_row_numbers_do_not_vouch_for_the_labels_of_a_sorted_table():
    x, true = blobs(300, 0.2, 6)
    order = np.argsort(given := flipped(true), kind="stable")
    found = inspect_labels(pd.DataFrame(x[order]).reset_index(), given[order])
    assert np.array_equal(found.examples["flagged"], (given != true)[order])


def test_one_model_s_probabilities_of_many_classes_or_of_one_of_two_are_taken():
    for classes in (2, 600):
        given = flipped(true := np.arange(3000) % classes, 11)
        own = torch.tensor(np.random.default_rng(0).normal(12 * np.eye(classes)[true])).softmax(1)
        found = inspect_labels(None, given, probabilities=own[:, 1] if classes == 2 else own)
        assert f1_score(given != true, found.examples["flagged"]) > 0.98


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "add --to"),
        (["--to", "out", "--sample", "5"], "need a study"),
        (["--to", "s3://a/b"], "this machine"),
    ],
)
def test_the_command_says_what_data_without_a_study_needs(tmp_path, arguments, message):
    ended = CliRunner().invoke(app, ["suspects", str(tmp_path), *arguments])
    assert ended.exit_code == 2 and message in " ".join(ended.output.split())


def own_probabilities(given):
    return cross_val_predict(LogisticRegression(C=0.01), blobs()[0], given, method="predict_proba")


TRUE = blobs()[1]
GIVEN = flipped(TRUE)
WRONG = GIVEN != TRUE


@pytest.mark.parametrize(
    ("classes", "columns"),
    [
        ([0, 1, 2], ["0", "1", "2"]),
        (["0", "1", "2"], [0, 1, 2]),
        ([0.0, 1.0, 2.0], ["0", "1", "2"]),
        (["a", "b", "c"], [" a", " b", " c"]),
    ],
)
def test_columns_of_probabilities_are_found_however_their_names_are_spelt(classes, columns):
    named = pd.DataFrame(own_probabilities(GIVEN), columns=columns).iloc[:, [2, 0, 1]]
    found = inspect_labels(None, np.array(classes)[GIVEN], probabilities=named)
    assert np.array_equal(found.examples["flagged"], WRONG)


def test_unnamed_columns_of_probabilities_are_in_scikit_learn_s_order():
    partly = np.where(np.arange(300) % 10 == 1, -1, GIVEN)
    truths = np.where(WRONG, TRUE != 0, TRUE == 0)
    for given in (partly, truths):
        found = inspect_labels(None, given, probabilities=pd.DataFrame(own_probabilities(given)))
        assert f1_score(WRONG, found.examples["flagged"]) > 0.95


def test_rows_of_a_class_that_the_labels_lack_get_a_warning():
    found = inspect_labels(None, GIVEN[GIVEN < 2], probabilities=np.eye(3)[TRUE[GIVEN < 2]])
    assert found.warnings[0].startswith("10 row(s) are probably of a class that y lacks")


@pytest.mark.parametrize(
    ("x", "y", "own", "message"),
    [
        (X, None, None, "and y"),
        (pd.DataFrame(X)[::-1], pd.Series(Y), None, r"y\.loc\[x\.index\]"),
        (None, pd.Series(Y), pd.DataFrame(np.eye(3)[Y])[::-1], "y and probabilities have the same index"),
        (
            None,
            NAMES[Y],
            pd.DataFrame(np.eye(3)[Y], columns=["eel", "dog", "cat"]),
            "one column called 'Dog'",
        ),
        (None, NAMES[Y], pd.DataFrame(np.eye(4)[Y], columns=[*NAMES, "cat"]), "one column called 'cat'"),
    ],
)
def test_arguments_that_could_be_paired_wrongly_are_refused(x, y, own, message):
    with pytest.raises(StudyError, match=message):
        inspect_labels(x, y, probabilities=own)


def test_labels_that_are_given_away_get_a_warning():
    table = pd.DataFrame(blobs(300, 0.2, 6)[0])
    paths = [f"{name}/{row}.txt" for row, name in enumerate(NAMES[GIVEN])]
    for found in (
        inspect_labels(table.assign(path=paths), GIVEN),
        inspect_labels(None, GIVEN, probabilities=np.eye(3)[GIVEN]),
    ):
        assert "gives the labels away" in found.warnings[-1]


def test_groups_that_each_hold_a_whole_class_hide_no_wrong_label():
    found = inspect_labels(blobs()[0], GIVEN, groups=NAMES[GIVEN])
    assert np.array_equal(found.examples["flagged"], WRONG) and "vouch" in found.warnings[0]


def test_only_equal_rows_are_votes_on_one_example_and_those_are_no_duplicates():
    votes = pd.DataFrame(blobs(90)[0]).assign(id=[f"r{row}" for row in range(90)]).iloc[[*range(90), 0, 1, 2]]
    votes.iloc[-1, -1] = "another"
    found = inspect_labels(votes, [*TRUE[:90], 0, 1, 2], annotators=["Ann"] * 90 + ["Bo"] * 3)
    assert found.issues.query("kind != 'outlier'")[["path", "other"]].to_numpy().tolist() == [
        ["train/92", "train/2"]
    ]
    # The columns say little, so rows that share them by chance would outvote each other.
    random = np.random.default_rng(0)
    level = random.integers(6, size=300)
    table = pd.DataFrame({"level": level, "id": [f"r{row}" for row in range(300)]})
    given = random.random(300) < np.array([0.02, 0.2, 0.4, 0.6, 0.8, 0.98])[level]
    outvoted = (given != (level > 2)).sum()
    assert inspect_labels(table, given, annotators=TRUE).estimate.low < outvoted / 2


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%y", "%d-%m-%Y", "%b %d, %Y", "%d-%b-%y"]
)
def test_dates_as_spreadsheets_write_them_keep_their_distances(form):
    days = np.arange(-500, 501)
    cells = (pd.Timestamp("2020") + pd.to_timedelta(days, "D")).strftime(form)
    assert as_vectors(pd.DataFrame({"a": cells}), days % 2).tolist() == (24 * days[:, None]).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        [str(row) if row % 29 == 1 else NAMES[true] for row, true in enumerate(TRUE)],
        [
            "".join(np.random.default_rng(row).choice(list(["猫狗鸟鱼", "车船机轨", "红绿蓝黄"][true]), 12))
            for row, true in enumerate(TRUE)
        ],
        1e25 * (TRUE + np.random.default_rng(0).normal(0, 0.1, 300)),
        np.array(["1700", "2000", "2250"], "datetime64[ns]")[TRUE],
    ],
    ids=["categories among numbers", "no spaces", "vast numbers", "centuries"],
)
def test_what_an_odd_column_says_is_not_lost(cells):
    table = pd.DataFrame({"a": cells, "ratio": np.inf})
    assert f1_score(WRONG, inspect_labels(table, GIVEN).examples["flagged"]) > 0.85


def test_a_table_may_name_documents_but_corrections_must_leave_two_classes(tmp_path):
    frame = pd.DataFrame(X).assign(source=[f"{row}.pdf" for row in range(30)], label=Y)
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert len(inspect_files(tmp_path / "t.csv", tmp_path).suspects.ranked) == 30
    write_table(tmp_path / "corrections.csv", [(f"line {n}", "-") for n in range(2, 32)], ("path", "label"))
    with pytest.raises(StudyError, match="the corrections leave 0"):
        inspect_files(tmp_path / "t.csv", tmp_path)
