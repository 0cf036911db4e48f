"""The arithmetic of the benchmarks and of `plan`'s estimate. Nothing here is timed."""

import pytest
from support import run, tiny_study

from benchmarks.__main__ import refreshed
from benchmarks.figures import Figure, ratio
from study import estimate, plan_study
from study.resources import Capacity, Node
from trainables.pace import Pace

PAGE = """Before.

| Key | Work; peer | Median (range) | Target | Detail |
|---|---|---|---|---|
| `old` | kept | 2x | ≥ 1x |  |
| `gpu` | from another machine | 9x | ≥ 5x |  |
| `new` | stale | 1x | ≥ 3x |  |

After.
"""


def test_a_ratio_is_the_peer_s_time_over_ours_and_replaces_only_its_own_row():
    figures = [ratio("new", "work", 3, [1, 2, 4], [2, 5, 16], "why"), Figure("gpu", "no card here", [])]
    row = "| `new` | work | 2.5x (2 to 4) | ≥ 3x, **missed** | why |"
    assert refreshed(PAGE, figures) == PAGE.replace("| `new` | stale | 1x | ≥ 3x |  |", row)
    assert "| `more` | work | not measured | ≥ 5x |  |\n\nAfter" in refreshed(
        PAGE, [Figure("more", "work", [], least=5)]
    )


@pytest.mark.usefixtures("no_plots")
def test_the_estimate_counts_images_slots_and_only_what_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(estimate, "measure_pace", lambda *step: Pace(training=1, scoring=0.1))
    monkeypatch.setattr(Capacity, "of_this_machine", lambda: Capacity((Node(2, 0),)))
    # 4 epochs of 120 training images, each followed by scoring 40 + 450 + 120.
    one_run, start = 4 * (120 + 61), estimate._START_SECONDS

    def seconds(**sections):
        return plan_study(tiny_study(**sections), tmp_path, timed=True).seconds

    assert seconds(seeds=[0, 1, 2, 3]) == pytest.approx(start + 2 * one_run, abs=1)
    assert seconds(base={"pretrain": {"epochs": 10}}) == pytest.approx(start + 2400 + one_run, abs=1)
    run(tiny_study(), tmp_path)
    assert seconds() == 0
    assert seconds(seeds=[0, 1]) == pytest.approx(start + one_run)
