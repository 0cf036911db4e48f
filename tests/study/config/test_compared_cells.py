"""What a study file says of which cells run, which are compared, and how an ablation's arms train."""

import pytest
import yaml
from support import run, tiny_study

from study import StudyError, load_study, plan_study
from study.planning.plan import Plan
from study.results.report import design_of
from study.store.folders import Store

pytestmark = pytest.mark.usefixtures("no_plots")

AXES = {"variant": {"CE": {}, "GCE": {"method": "gce"}, "ELR": {"method": "elr"}}, "noise.rate": [0.2, 0.9]}


def design(study, tmp_path):
    return design_of(Plan(study, Store(tmp_path)).manifest())


def stored(study):
    return load_study(yaml.safe_load(yaml.safe_dump(study.document, sort_keys=False)))


def training(cell):
    return cell.config.model_dump(include={"optim", "epochs", "batch_size", "augment"})


def test_adding_sets_each_row_against_the_first_and_the_one_before(tmp_path):
    parts = {name: {f"method.w_{name}": 0} for name in ("cc", "pc", "recon")}
    found = design(load_study(tiny_study({"method": "rrl"}, ablate={"adding": parts})), tmp_path)
    number = {cell: place for place, cell in enumerate(found.facts)}
    assert [(number[a], number[b]) for a, b in found.pairs] == [(1, 0), (2, 0), (3, 0), (2, 1), (3, 2)]


def test_an_excluded_cell_is_neither_checked_nor_run_nor_compared(tmp_path):
    axes = AXES | {"variant": AXES["variant"] | {"gone": {"method": "missing.py:Mine"}}}
    exclude = [{"variant": "CE", "noise.rate": "0.90"}, {"variant": ["gone"]}]
    table = {"baseline": {"variant": "CE"}, "compare": [["ELR", "GCE"]]}
    result = run(tiny_study({"epochs": 1}, axes=axes, exclude=exclude, table=table), tmp_path)
    assert result.complete and len(result.runs) == 5 and "gone" not in result.text
    assert result.findings.differences[["variant", "noise.rate", "against"]].to_numpy().tolist() == [
        ["GCE", "0.2", "CE"],
        ["ELR", "0.2", "CE"],
        ["ELR", "0.2", "GCE"],
        ["ELR", "0.9", "GCE"],
    ]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (["table.compare=[ELR, CE]"], r"compare\[0\]: each entry is two rows"),
        (["table.compare=[[ELR, ELR]]"], "two different rows"),
        (["table.compare=[[ELR, 0.2]]"], "on the same axes"),
        (["axes.variant=[CE, ELR]", "table.compare=[[ERL, CE]]"], "no axis has the label 'ERL'"),
        (["table.ours={variant: Mine}"], "has no label 'Mine'"),
        (["axes.optim.lr=[0.2, 0.1]", "table.ours=0.2"], "say which"),
        (["exclude=[{varient: CE}]"], "did you mean 'variant'"),
        (["exclude=[{}]"], r"exclude\[0\]"),
        (["exclude=[{noise.rate: [0.2, 0.9]}]"], "leaves no cell"),
        (["axes.variant=[CE, ERL]"], "no arm 'ERL'; there are CE, GCE, ELR"),
    ],
)
def test_a_name_that_finds_nothing_is_refused(edits, message):
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study(axes=AXES), edits)


def test_set_keeps_just_the_listed_arms_and_the_stored_study_loads():
    study = tiny_study(
        axes=AXES,
        adjust=[{"where": {"variant": "GCE", "noise.rate": 0.9}, "set": {"epochs": 9}}],
        exclude=[{"variant": "GCE", "noise.rate": 0.2}],
        table={"baseline": {"variant": "GCE"}, "compare": [["ELR", "GCE"], ["ELR", "CE"]], "ours": "GCE"}
        | {"maths": {"GCE": "q"}},
        published={"source": "A paper", "values": {"GCE": {0.2: 1, 0.9: 2}, "ELR": {0.2: 3, 0.9: 4}}},
    )
    kept = load_study(study, ["axes.variant=[ELR, CE]", "axes.noise.rate=[0.2]"])
    for each in (kept, stored(kept)):
        assert [cell.config.method.name for cell in each.cells] == ["elr", "ce"]
        assert (each.layout.baseline, each.layout.ours) == ({}, {})
        assert each.layout.compare == [({"variant": "ELR"}, {"variant": "CE"})]
        assert [(own.figure, own.notes) for own in each.remarks.values()] == [((3, None), []), (None, [])]
    assert len(stored(load_study(kept.document, ["axes.variant=[CE]"])).cells) == 1


@pytest.mark.parametrize(
    ("edit", "withheld"),
    [
        ("base.epochs=2", [True] * 6),
        ("base.data.limit=100", [True] * 6),
        ("search={trials: 2}", [True] * 6),
        ("axes.variant.ELR.method.lam=1", [False] * 4 + [True] * 2),
        ("base.optim.momentum=0.9", [False] * 6),  # which is the default
        ("seeds=[4, 5]", [False] * 6),
    ],
)
def test_a_cell_that_set_changed_is_not_measured_against_the_paper(edit, withheld):
    figures = {label: {0.2: 80, 0.9: 20} for label in AXES["variant"]}
    study = load_study(tiny_study(axes=AXES, published={"source": "A paper", "values": figures}), [edit])
    for each in (study, stored(study)):
        assert [any(not note.comparable for note in own.notes) for own in each.remarks.values()] == withheld


def test_a_shrunk_run_prints_no_difference_from_the_paper(tmp_path):
    study = tiny_study(axes={"noise.rate": [0.2]}, published={"source": "A paper", "values": {0.2: 90}})
    result = run(load_study(study, ["base.epochs=1"]), tmp_path)
    text = " ".join(result.text.split())
    assert "difference not comparable" in text and "--set changed their epochs" in text
    assert result.table["vs_published"].isna().all()


def test_where_the_paper_s_data_lies_is_no_part_of_its_protocol(tmp_path):
    study = load_study("rrl-table8", [f"base.data.root={tmp_path}", "axes.setting=[CIFAR-10]"])
    assert [bool(own.figure and not own.notes) for own in study.remarks.values()] == [True] * 4
    wider = stored(load_study("rrl-table8", ["axes.epochs=[1, 2]"]))
    assert not any(own.figure for own in wider.remarks.values())


def ablation(patch, *edits, **sections):
    base = {
        "data": {"dataset": "digits", "limit": 100},
        "network": "mlp",
        "method": {"name": "mixup", "alpha": 0},
    }
    return load_study({"name": "s", "base": base, "ablate": {"without": {"Mixup": patch}}, **sections}, edits)


def test_an_arm_trains_as_the_full_one_unless_its_patch_says_otherwise():
    full, plain = ablation({"method": "ce"}).cells
    own = load_study({"name": "s", "base": {"data": "digits", "network": "mlp"}}).cells[0]
    assert training(plain) == training(full) != training(own)
    optim = ablation({"method": "ce", "optim.lr": 0.5}).cells[1].config.optim
    assert (optim.lr, optim.schedule) == (0.5, full.config.optim.schedule)
    assert ablation({"method": "ce", "optim": {}}).cells[1].config.optim == own.config.optim
    [alone] = ablation({"method": "ce"}, "axes.ablation=[without Mixup]").cells
    only_full = [{"where": {"ablation": "full"}, "set": {"epochs": 3}}]
    assert alone.config == plain.config == ablation({"method": "ce"}, adjust=only_full).cells[1].config
    searched = ablation({"method": "ce"}, search={"trials": 2}).cells[1]
    assert "optim.lr" in searched.space
    assert searched.configure({"optim.lr": 0.5}).optim == optim


def test_plan_names_what_keeps_the_runs_of_arms_that_had_their_own_defaults(tmp_path, monkeypatch):
    with monkeypatch.context() as before:
        before.setattr("study.config.cells._KEPT", ())
        run(ablation({"method": "ce"}, "base.epochs=1"), tmp_path)
    planned = plan_study(ablation({"method": "ce"}, "base.epochs=1"), tmp_path)
    [notice] = [each for each in planned.warnings if "has changed" in each]
    assert planned.total.new_runs == 1 and "optim.lr" in notice
    mended = ablation({"method": "ce"}, "base.epochs=1", **yaml.safe_load(notice.partition("\n")[2]))
    assert plan_study(mended, tmp_path).total.new_runs == 0


def test_the_papers_recipes_state_their_claims(tmp_path):
    pairs = design(load_study("xue-table1", ["axes.variant=[CL+ELR, ELR, D2L]"]), tmp_path).pairs
    assert [(cell[0], other[0]) for cell, other in pairs] == [("CL+ELR", "ELR")] * 8
    pairs = design(load_study("rrl-table7", ["axes.setting=[C10 sym 20]"]), tmp_path).pairs
    assert [(cell[0], other[0]) for cell, other in pairs][:2] == [
        ("RRL w/ co-training", "RRL"),
        ("RRL w/ co-training & ensemble", "RRL w/ co-training"),
    ]
    crossed = design(load_study("ablate-cotraining"), tmp_path)
    assert [facts.ensemble for facts in crossed.cells] == [False, True] * 3
    assert [crossed.sides(pair) for pair in crossed.pairs] == [
        ("RRL, one network", "with co-training", "none"),
        ("RRL, ensemble", "with co-training", "none"),
        ("ablation = none, RRL", "ensemble", "one network"),
        ("ablation = with co-training, RRL", "ensemble", "one network"),
        ("ablation = with co-training, DivideMix", "ensemble", "one network"),
    ]
