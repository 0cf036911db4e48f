"""`ablate`, the short form of an ablation."""

import pytest
from support import run, tiny_study

from study import StudyError, load_study, recipes

pytestmark = pytest.mark.usefixtures("no_plots")

LOSSES = {"L_cc": {"method.w_cc": 0}, "L_pc": {"method.w_pc": 0}, "L_recon": {"method.w_recon": 0}}


def ablated(*edits, **sections):
    sections.setdefault("ablate", {"without": LOSSES})
    return load_study(tiny_study({"method": "rrl"}, **sections), edits)


def switched_on(study):
    methods = {cell.labels["ablation"]: cell.config.method for cell in study.cells}
    return {label: [each.w_cc > 0, each.w_pc > 0, each.w_recon > 0] for label, each in methods.items()}


def ticks(study):
    return {
        arm.label: [arm.label in on for on in study.layout.components.values()]
        for arm in study.axes["ablation"]
    }


def test_without_drops_one_component_at_a_time_and_is_compared_with_the_full_method():
    study = ablated(axes={"noise.rate": [0.2, 0.6]})
    expected = {
        "full": [1, 1, 1],
        "without L_cc": [0, 1, 1],
        "without L_pc": [1, 0, 1],
        "without L_recon": [1, 1, 0],
    }
    assert switched_on(study) == ticks(study) == expected
    layout = study.layout
    assert (layout.rows, layout.columns, layout.baseline) == (
        ["ablation"],
        ["noise.rate"],
        {"ablation": "full"},
    )
    assert len(study.cells) == 8 and study.warnings == []


def test_adding_switches_them_on_in_order():
    study = ablated(ablate={"adding": LOSSES, "full": "RRL"})
    expected = {"none": [0, 0, 0], "with L_cc": [1, 0, 0], "with L_cc + L_pc": [1, 1, 0], "RRL": [1, 1, 1]}
    assert switched_on(study) == ticks(study) == expected
    assert study.layout.baseline == {"ablation": "none"}


def test_a_part_of_a_component_that_is_off_does_not_switch_it_on():
    parts = {"SimCLR": {"pretrain": "none"}, "long": {"pretrain.epochs": 1}}
    study = load_study(tiny_study({"pretrain": {"epochs": 5}}, ablate={"adding": parts}))
    assert [cell.config.pretrain and cell.config.pretrain.epochs for cell in study.cells] == [None, 1, 5]
    with pytest.raises(StudyError, match="list 'SimCLR' first"):
        load_study(tiny_study({"pretrain": {"epochs": 5}}, ablate={"adding": dict(reversed(parts.items()))}))


def test_set_and_adjust_reach_the_arms_but_leave_a_component_off():
    study = ablated(
        "base.method.w_cc=3",
        "ablate.without.l_pc.method.w_pc=0.5",
        "ablate.without.momentum={optim.momentum: 0}",
        adjust=[{"where": {"ablation": "without L_recon"}, "set": {"epochs": 9}}],
    )
    found = [(each.config.method.w_cc, each.config.epochs) for each in study.cells]
    assert found == [(3, 4), (0, 4), (3, 4), (3, 9), (3, 4)] and study.warnings == []
    assert (study.cells[2].config.method.w_pc, study.cells[4].config.optim.momentum) == (0.5, 0)


def test_a_search_leaves_an_ablated_weight_at_zero():
    study = ablated(search={"space": {"method.w_pc": {"log": [1, 9]}, "optim.lr": {"log": [0.01, 0.1]}}})
    assert ["method.w_pc" in cell.space for cell in study.cells] == [True, True, False, True]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"ablate": {"without": LOSSES, "adding": LOSSES}}, "either `without` or `adding`"),
        ({"ablate": {"witout": LOSSES}}, "did you mean 'without'"),
        ({"ablate": {"without": {"L_cc": 0}}}, "without.L_cc: a component takes a name and the patch"),
        ({"ablate": {"adding": LOSSES | {"X": {"method.w_c": 0}}}}, "adding.X.method.w_c: unknown key"),
        ({"ablate": {"without": {"SimCLR": {"pretrain": None}}}}, "'without SimCLR' changes nothing"),
        ({"ablate": {"adding": LOSSES, "full": "none"}}, "another arm is called 'none'"),
        ({"axes": {"ablation": {"A": {}}}}, "`ablate` makes an axis of this name"),
        ({"axes": {"method.w_cc": [1, 2]}}, "both write method.w_cc"),
        (
            {"axes": {"epochs": [1, 2]}, "adjust": [{"where": {"epochs": 2}, "set": {"method.w_cc": 2}}]},
            "'without L_cc' of 'ablation' stands for method.w_cc = 0, but this overwrites it",
        ),
    ],
)
def test_a_mistake_in_it_is_named(sections, message):
    with pytest.raises(StudyError, match=message):
        ablated(**sections)


def test_rrl_s_loss_ablation_takes_ten_lines_beyond_its_data_and_gives_a_table_with_ticks(tmp_path):
    lines = [line.strip() for line in recipes.text("ablate-losses").splitlines()]
    assert sum(not line.startswith(("#", "data:", "noise:")) for line in lines) <= 10
    small = ["base.data.limit=64", "base.network={name: convnet4, width: 0.125}", "base.method.start_steps=1"]
    result = run(load_study("ablate-losses", [*small, "base.epochs=1", "seeds=[0]"]), tmp_path)
    assert result.complete and result.runs["key"].nunique() == 4
    rows = [
        line.split("|") for line in (result.directory / "report/table.md").read_text("utf-8").splitlines()
    ]
    marks = [
        ["✓" in text for text in row] for row in rows if any("✓" in text for text in row) and len(row) > 4
    ]
    first = marks[0].index(True)
    assert [row[first : first + 3] for row in marks] == [[1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert (result.directory / "report/table.tex").read_text("utf-8").count(r"\checkmark") >= 9
