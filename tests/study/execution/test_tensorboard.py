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
    assert measures == ["selected/val_acc"]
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
