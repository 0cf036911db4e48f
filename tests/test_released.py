"""What earlier releases promised: their keys and their stores.

The fixtures are only ever added to. A failure here means that a change breaks a user's study.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import FIXTURES, run, tiny_config

from study import export_model, find_suspects, load_study, plan_study, report_study
from study.config.yaml_file import parse_yaml
from study.planning.plan import Plan
from study.store import keys
from study.store.folders import Store
from trainables.inference.predictor import Exported

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FIXTURES / "store-1", tmp_path / "out")


def test_a_format_1_store_gives_the_report_it_gave(store):
    folder = store / "studies/kept"
    before = {name: pd.read_csv(folder / f"report/{name}.csv") for name in ("runs", "table")}
    shutil.rmtree(folder / "report")
    assert report_study(folder).complete
    for name, frame in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(folder / f"report/{name}.csv")[frame.columns], frame)


def test_a_format_1_store_is_reused_and_grows(store):
    file = store / "studies/kept/study.yaml"
    as_then = [
        "base.select={by: accuracy, within: 0}",
        "base.optim.cycles=15",
        "search.asha.grace=0.1",
        "search.score=best",
    ]
    assert plan_study(load_study(file, as_then), store).total.new_runs == 0
    grown = load_study(file, [*as_then, "seeds=[0,1]", "search.trials=4"])
    planned = plan_study(grown, store).total
    assert (planned.cached_encoders, planned.new_encoders, planned.cached_runs) == (1, 0, 3)
    assert run(grown.document, store).complete


# The rows of store-corrected, which version 0.1.0 trained: those that it got wrong, and their sound kin.
WRONG_ROWS = ["crust", "probe", "l_dmi", "incv", "promix", "balanced rrl"]
SOUND_ROWS = ["central crust", "given beta", "rrl"]


@pytest.fixture
def corrected(tmp_path):
    return shutil.copytree(FIXTURES / "store-corrected", tmp_path / "out") / "studies/corrected"


@pytest.mark.parametrize("row", WRONG_ROWS + SOUND_ROWS)
def test_a_stored_run_of_a_corrected_method_is_reused_only_if_it_was_right(corrected, row):
    document = parse_yaml((corrected / "study.yaml").read_bytes(), "study.yaml")[0]
    alone = document | {"axes": {"variant": {row: document["axes"]["variant"][row]}}}
    [cell] = Plan(
        load_study(alone, ["base.select={by: accuracy, within: 0}"]), Store(corrected.parents[1])
    ).cells
    stored = pd.read_csv(corrected / "report/runs.csv", dtype=str).set_index("variant")["key"]
    assert (cell.finals[0].key == stored[row]) == (row in SOUND_ROWS)


def test_stored_runs_of_corrected_methods_report_as_they_did(corrected):
    before = pd.read_csv(corrected / "report/runs.csv")
    shutil.rmtree(corrected / "report")
    result = report_study(corrected)
    assert result.complete
    assert result.runs["test_acc"].tolist() == pytest.approx(before["test_acc"].tolist())


@pytest.mark.parametrize("row", WRONG_ROWS)
def test_a_stored_run_of_a_corrected_method_gives_its_model_and_its_suspects(corrected, row):
    file, _ = export_model(corrected, cell=row)
    probabilities = Exported.load(Path(file)).module(torch.rand(3, 1, 8, 8))
    assert probabilities.sum(1).tolist() == pytest.approx([1, 1, 1], abs=1e-5)
    find_suspects(corrected, row)
    assert len(pd.read_csv(next(corrected.rglob("suspects.csv")))) > 0


def test_l_dmi_keeps_its_keys_on_cifar_10_alone():
    settings = {
        name: keys.identity(tiny_config(method="l_dmi", data=name)) for name in ("cifar10", "cifar100")
    }
    assert settings["cifar10"]["method.name"] == "l_dmi@1"
    assert ["method.offset" in each for each in settings.values()] == [False, True]
