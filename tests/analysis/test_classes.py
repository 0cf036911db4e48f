"""The per-class table and the confusion plot, with more classes than a page can show."""

import pandas as pd
import pytest

from analysis import CellFacts, Design, Findings
from analysis.parts.classes import PART
from analysis.plots.learning import confusion


@pytest.fixture(scope="module")
def findings():
    """1,000 classes of four images. Seed 0 gets all right; seed 1 takes half of the last 20 for class 0."""
    counts = [("a", k, k, 4) for k in range(1000)]
    counts += [("b", k, k, 4 if k < 980 else 2) for k in range(1000)] + [
        ("b", k, 0, 2) for k in range(980, 1000)
    ]
    frame = pd.DataFrame(counts, columns=["key", "true", "predicted", "count"]).assign(ensemble=False)
    runs = pd.DataFrame({"class": "x", "seed": [0, 1], "key": ["a", "b"], "role": "final", "status": "done"})
    facts = CellFacts(
        labels={"class": "x"}, dataset="arrays", noise="none", class_names=[f"kind {k}" for k in range(1000)]
    )
    return Findings(runs, Design.of(runs, ["class"], [], cells=[facts]), confusion=frame)


def test_each_class_s_measures_are_means_over_seeds(findings):
    frame = PART.frames(findings)["per_class"].set_index("class")
    assert len(frame) == 1000 and set(frame["axis/class"]) == {"x"}
    measures = ["images", "recall", "precision", "f1"]
    assert frame.loc["kind 999", measures].tolist() == pytest.approx([4, 75, 100, (100 + 200 / 3) / 2])
    assert frame.loc["kind 0", "precision"] == pytest.approx((100 + 100 * 4 / 44) / 2)


def test_the_table_and_the_plot_show_the_hardest_classes(findings):
    [table] = PART.tables(findings)
    assert table.body == [["x", *["75.0"] * 12, "2"]] and table.headings[0] == ("kind 980",)
    assert "12 hardest of 1,000 classes" in table.caption
    shares = confusion(findings).axes[0].images[0].get_array()
    assert shares.shape == (14, 15) and set(shares.diagonal()) == {75} and set(shares[:, -1]) == {25}
