"""What TensorBoard's HParams tab is given, read through TensorBoard's own back end."""

import pytest
from support import run, tiny_study
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment, list_session_groups

pytestmark = pytest.mark.usefixtures("no_plots")


def hparams_tab(logs):
    """Returns the tab's settings in its order, its measures, and its rows."""
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(str(logs))
    events.Reload()
    provider = data_provider.MultiplexerDataProvider(events, str(logs))
    context = RequestContext(), backend_context.Context(TBContext(data_provider=provider)), ""
    experiment = get_experiment.Handler(*context, api_pb2.GetExperimentRequest()).run()
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=api_pb2.Status.values(), slice_size=100)
    rows = list_session_groups.Handler(*context, request).run().session_groups
    return (
        [each.name for each in experiment.hparam_infos],
        [m.name.tag for m in experiment.metric_infos],
        rows,
    )


def test_the_tab_opens_on_columns_that_every_run_has(tmp_path):
    study = tiny_study(
        {"epochs": 2},
        axes={"start": {"scratch": {}, "SimCLR": {"pretrain": {"epochs": 1}, "method": "elr"}}},
        search={"trials": 2, "space": {"optim.lr": {"log": [0.001, 0.1]}}},
    )
    result = run(study, tmp_path)
    settings, measures, rows = hparams_tab(result.directory / "tensorboard")
    assert {"axis/start", "optim.lr", "status"} <= set(settings[:5])
    assert "method.lam" in settings[5:]
    assert measures == ["selected/val_score", "selected/val_acc"]
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(
        str(result.directory / "tensorboard")
    )
    events.Reload()
    tags = {name: " ".join(each["tensors"]) for name, each in events.Runs().items() if "start=" in name}
    assert len(tags) == 6 and all("val_acc" in each for each in tags.values())
    assert all(("test" in each) == ("fit/" in each) == ("seed" in name) for name, each in tags.items())
    drawn = [row for row in rows if set(settings[:5]) <= set(row.hparams) and row.metric_values]
    shown = [(row.hparams["status"].string_value, row.hparams["optim.lr"].number_value) for row in drawn]
    assert sorted(shown) == sorted(zip(result.runs["status"], result.runs["optim.lr"], strict=True))


def test_labels_that_are_symbols_give_distinct_names(tmp_path):
    labels = ["✓", "✗", "a<b", "a>b", "a/b", "A/B"]
    arms = {label: {"optim.lr": number / 100} for number, label in enumerate(labels, 1)}
    result = run(tiny_study({"epochs": 1}, axes={"PC": arms}), tmp_path)
    names = {path.name for path in (result.directory / "tensorboard").iterdir() if path.is_dir()}
    assert names == {"PC=✓", "PC=✗", "PC=a%3Cb", "PC=a%3Eb", "PC=a%2Fb", "PC=A%2FB (cell 5)"}


def scores_in(rows, tag="selected/test_acc"):
    return {row.name: each.value for row in rows for each in row.metric_values if each.name.tag == tag}


def test_an_ensemble_s_row_has_the_table_s_score_and_the_encoder_its_objective_s_name(tmp_path):
    base = {"epochs": 2, "pretrain.epochs": 1, "method": "co_teaching", "optim.lr": 0.01}
    result = run(tiny_study(base, axes={"ensemble": [False, True]}), tmp_path)
    settings, _, rows = hparams_tab(result.directory / "tensorboard")
    single, ensemble = result.table["mean"]
    assert single != ensemble and result.runs["key"].nunique() == 1
    assert scores_in(rows) == pytest.approx(
        {"ensemble=false/seed 0": single, "ensemble=true/seed 0": ensemble}
    )
    assert "trial" in settings[:5]
    assert f"encoders/simclr on digits {result.runs['encoder'][0][:8]}" in [row.name for row in rows]


def test_a_name_never_shows_another_version_s_run(tmp_path):
    """An open TensorBoard keeps the settings that it first read under a name."""
    first_read = {}
    for rate in (0.01, 0.1, 0.01):
        result = run(tiny_study({"epochs": 1, "optim.lr": rate}), tmp_path)
        [row] = rows = hparams_tab(result.directory / "tensorboard")[2]
        assert first_read.setdefault(row.name, row.hparams["optim.lr"].number_value) == rate
        assert scores_in(rows) == pytest.approx({row.name: result.table["mean"][0]})


def test_a_measure_that_is_added_or_edited_later_has_its_new_value(tmp_path):
    code, study = tmp_path / "mine.py", tiny_study({"epochs": 1})
    run(study, tmp_path)
    study = tiny_study({"epochs": 1, "measures": [f"{code}:fixed"]}, table={"measure": "fixed"})
    first_read = {}
    for value in (3, 50):
        code.write_text(f"def fixed(probabilities, labels):\n    return {value}\n")
        [row] = rows = hparams_tab(run(study, tmp_path).directory / "tensorboard")[2]
        assert scores_in(rows, "table/test_fixed") == {row.name: first_read.setdefault(row.name, value)}
        assert first_read[row.name] == value


def test_the_encoder_of_a_trial_shows_no_test_score(tmp_path):
    search = {"trials": 1, "encoders": 2, "space": {"pretrain.temperature": {"choice": [0.2, 0.5]}}}
    result = run(tiny_study({"epochs": 1, "pretrain.epochs": 1}, search=search), tmp_path)
    logs = str(result.directory / "tensorboard/encoders")
    events = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(logs)
    events.Reload()
    shown = [{"train_loss", "knn_acc"} & set(each["tensors"]) for each in events.Runs().values()]
    assert shown == [{"train_loss"}] * 2
