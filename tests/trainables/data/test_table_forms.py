"""The columns of groups and annotators, as people type them and programs export them."""

import pytest
from image_files import write_stripes, write_table
from support import data_config

from trainables.config import InputError


def read(tmp_path, rows, setting):
    write_table(tmp_path / "t.csv", rows, ("path", "label", "who"))
    return data_config(dataset="csv", path=str(tmp_path / "t.csv"), **{setting: "who"}).find_examples()


@pytest.mark.parametrize("other", ["17.0", "017", "\uff11\uff17", "17\0\0"])
def test_two_spellings_of_a_group_are_one(tmp_path, other):
    rows = [
        (*row, who) for row, who in zip(write_stripes(tmp_path, "ab", [0, 1]), [17, other, 1, 2], strict=True)
    ]
    groups = read(tmp_path, rows, "group_column").group
    assert groups[0] == groups[1] and len(set(groups)) == 3


@pytest.mark.parametrize("blank", ["NaN", "n/a", "#REF!", ""])
def test_a_group_that_is_not_known_is_refused_with_its_line(tmp_path, blank):
    rows = [(*row, who) for row, who in zip(write_stripes(tmp_path, "ab", [0]), ["NA", blank], strict=True)]
    with pytest.raises(InputError, match=r"t.csv:3: the column 'who' (is empty|has only .*); fill it in"):
        read(tmp_path, rows, "group_column")


def test_an_annotator_votes_once_under_any_spelling(tmp_path):
    (first, _), *others = write_stripes(tmp_path, "ab", [0, 1])
    rows = [(first, "b", who) for who in ["Jos\xe9 B", "Jose\u0301 B", "JOS\xc9\xa0B"]]
    rows += [(first, "a", "Ann"), (first, "a", "Bob"), *((*row, "Ann") for row in others)]
    data = read(tmp_path, rows, "annotator_column")
    assert data.given.tolist() == [0, 0, 1, 1] and data.annotators[:2] == ("Ann", "Bob")
    assert sorted(data.votes["annotator"]) == [0, 0, 0, 0, 1, 2]  # Ann alone saw the other three


def test_numbers_that_are_folders_side_by_side_stay_two_classes(tmp_path):
    write_table(tmp_path / "t.csv", write_stripes(tmp_path, ["2", "02", "3"], [0]))
    data = data_config(dataset="csv", path=str(tmp_path / "t.csv")).find_examples()
    assert data.class_names == ["02", "2", "3"]
