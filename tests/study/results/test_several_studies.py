"""One report over studies whose axes differ."""

import pandas as pd
import pytest
from support import run, tiny_study

from study import report_studies

pytestmark = pytest.mark.usefixtures("no_plots")


def test_a_study_gets_a_label_on_the_axes_that_it_lacks_and_a_shared_run_counts_once(tmp_path):
    axes = {"variant": {"CE": {}, "GCE": {"method": "gce"}}, "noise.rate": [0.2, 0.4]}
    wide = run(tiny_study({"epochs": 1}, axes=axes, table={"baseline": {"variant": "CE"}}), tmp_path)
    axes = {"variant": {"again": {}, "ELR": {"method": "elr"}}}
    narrow = run(tiny_study({"epochs": 1}, name="narrow", axes=axes), tmp_path)
    both = report_studies([wide.directory, narrow.directory], tmp_path / "both")
    assert both.findings.design.columns == ["noise.rate"]
    assert both.table["noise.rate"].tolist() == ["0.2", "0.4"] * 2 + ["0.4"] * 2
    assert both.table["mean"].tolist() == [*wide.table["mean"], *narrow.table["mean"]]
    gains = narrow.table["mean"] - wide.table["mean"][1]
    assert both.table["difference"][4:].tolist() == pytest.approx(gains.tolist())
    counted = pd.read_csv(tmp_path / "both/confusion.csv").groupby(["variant", "noise.rate"])["count"].sum()
    assert counted.tolist() == [450] * 6
