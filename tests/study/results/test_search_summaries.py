"""What the report says about a search, from frames alone."""

import numpy as np
import pandas as pd
import pytest

from analysis import CellFacts, Design, Findings, cautions, figures, printed

SPACE = {"optim.lr": ("log", [0.001, 1]), "optim.gamma": ("uniform", [0, 1])}


def searched(cells, space=SPACE, **drawn):
    """Each cell's trials by their scores on 100 validation images. None is a trial that has not ended."""
    random, rows = np.random.default_rng(0), []
    for label, scores in cells.items():
        for trial, score in enumerate(scores):
            values = {"optim.lr": (trial + 1) / 100, "optim.gamma": random.random()}
            values |= {path: each[trial] for path, each in drawn.items()}
            outcome = (
                {"status": "missing"} if score is None else {"status": "done", "val_acc": score, **values}
            )
            rows.append({"v": label, "role": "search", "trial": trial, "key": f"{label}{trial}", **outcome})
        rows.append({"v": label, "role": "final", "status": "missing"})
    runs = pd.DataFrame(rows).assign(stage="finetune", seed=0, rungs=None, epochs_run=1, epochs_planned=1)
    runs = runs.assign(test_acc=np.nan, test_acc_last=np.nan, noise_realised=np.nan)
    facts = [
        CellFacts(labels={"v": label}, dataset="digits", noise="none", validation=100, space=space)
        for label in cells
    ]
    return Findings(runs, Design.of(runs, ["v"], [], cells=facts))


def test_an_interrupted_search_says_how_far_it_got_and_its_best_so_far():
    findings = searched({"a": [10, 20, 71, 70, *[30] * 7, *[None] * 29]})
    assert "11 of 40 trials" in " ".join(printed(findings).split())
    [row] = findings.searches.to_dict("records")
    assert (row["trials"], row["trials_planned"], row["progress"]) == (11, 40, "11 of 40")
    assert (row["val_acc"], row["optim.lr"]) == (71, 0.03)
    assert cautions(findings) == []  # 71 and 70 are close, but nothing has been chosen


def test_cells_that_got_differently_far_are_given_as_a_range():
    findings = searched({"a": [10, 20, 70], "b": [None] * 3})
    assert "0 to 3 of 3 trials" in " ".join(printed(findings).split())
    assert findings.searches["progress"].tolist() == ["finished", "0 of 3"]


@pytest.mark.parametrize("scores", [[50] * 9 + [51], [50] * 10, [100] * 9 + [99], [100] * 10])
def test_near_ties_give_no_importances_but_the_reason(scores):
    findings = searched({"tied": scores, "clear": range(10, 90, 8)})
    tied, clear = (rows for _, rows in findings.importance.groupby("cell", sort=False))
    assert tied["importance"].isna().all() and tied["reason"].str.contains("too close").all()
    assert clear["importance"].iloc[0] > 0.8 and clear["reason"].isna().all()
    [caution] = [each for each in cautions(findings) if "importances" in each]
    assert caution.endswith(": v = tied.")


def test_the_figure_keeps_a_tied_cell_s_row_and_is_left_out_if_all_are_tied():
    def drawn(cells):
        return {picture.name: figure for picture, figure in figures(searched(cells))}.get("importance")

    assert drawn({"tied": [50] * 9 + [51]}) is None
    [axes] = drawn({"tied": [50] * 10, "clear": range(10, 90, 8)}).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["v = tied", "v = clear"]
    assert "scores too close to tell" in [text.get_text() for text in axes.texts]


def test_each_cell_s_trials_have_a_panel_of_their_own():
    cells = {"a": [10, 20, 30], "b": [60, 50, 40]}
    drawn = {
        picture.name: figure for picture, figure in figures(searched(cells, {"optim.lr": SPACE["optim.lr"]}))
    }
    for name in ("search_settings", "search_history"):
        marks = {axes.get_title(): axes.lines[-3].get_ydata().tolist() for axes in drawn[name].axes}
        assert marks == cells


def test_a_conditional_setting_gets_no_credit_for_the_choice_that_it_depends_on():
    space = {"optim.schedule": ("choice", ["cosine", "step"]), "optim.gamma": ("uniform", [0, 1])}
    gammas = [value for gamma in np.linspace(0.1, 0.9, 10) for value in (None, gamma)]
    drawn = {"optim.schedule": ["cosine", "step"] * 10, "optim.gamma": gammas}
    findings = searched({"a": [80, 40] * 10}, space, **drawn)
    assert findings.importance["importance"].tolist() == pytest.approx([1, 0])
    assert pd.isna(findings.searches["optim.gamma"][0])


def test_a_setting_that_no_trial_drew_is_named_as_such():
    findings = searched({"a": range(10, 90, 8)}, SPACE | {"optim.momentum": ("uniform", [0, 1])})
    assert findings.importance["reason"].tolist()[2] == "no trial drew it"
    assert findings.searches["val_acc"][0] == 82
