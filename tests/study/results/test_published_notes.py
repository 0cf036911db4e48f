"""Notes on a paper's figures."""

import pandas as pd
import pytest
from support import run, tiny_study

from study import StudyError, load_study


def noted(*notes):
    published = {"source": "A paper", "values": {0.2: "90.5 ± 0.2", 0.4: 10, 0.6: 20}, "notes": list(notes)}
    axes = {"noise.rate": [0.2, 0.4, 0.6, 0.8]}
    return tiny_study({"epochs": 1}, axes=axes, published=published, table={"extras": ["published"]})


@pytest.mark.usefixtures("no_plots")
def test_a_note_reaches_every_form_and_can_withhold_the_difference(tmp_path):
    study = noted(
        {"where": {"noise.rate": ["0.20", 0.8]}, "text": "From harder noise", "comparable": False},
        {"where": {"noise.rate": 0.4}, "text": "The best test epoch."},
    )
    result = run(study, tmp_path)
    ours, table = result.table["mean"], pd.read_csv(result.directory / "report/table.csv")
    assert table["vs_published"].isna().tolist() == [True, False, False, True]
    assert table["vs_published"][1:3].tolist() == pytest.approx([ours[1] - 10, ours[2] - 20])
    assert table["published_note"].fillna("").tolist() == [
        "From harder noise.",
        "The best test epoch.",
        "",
        "",
    ]
    printed = " ".join(result.text.split())
    assert f"0.2 published 90.5 ± 0.2 [1] ours {ours[0]:.1f} difference not comparable" in printed
    assert "0.4 published 10.0 [2] ours" in printed
    assert printed.count("[1] From harder noise. [2] The best test epoch.") == 2  # under both tables
    for names in (["table.md"], ["table.tex", "published.tex"], ["index.html"]):
        text = "".join((result.directory / "report" / name).read_text("utf-8") for name in names)
        assert (text.count("From harder noise."), text.count("not comparable")) == (2, 1)


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ({"where": {"noise.rat": 0.2}, "text": "x"}, "did you mean 'noise.rate'"),
        ({"where": {"noise.rate": 0.9}, "text": "x"}, "no label '0.9'"),
        ({"where": {"noise.rate": []}, "text": "x"}, "at least one label"),
        ({"comparable": False}, "text"),
    ],
)
def test_a_note_that_would_reach_no_reader_is_refused(note, message):
    with pytest.raises(StudyError, match=message):
        load_study(noted(note))


def test_a_note_may_name_a_label_that_the_command_line_dropped():
    study = noted({"where": {"noise.rate": 0.2}, "text": "x"})
    assert len(load_study(study, ["axes.noise.rate=[0.4]"]).cells) == 1
