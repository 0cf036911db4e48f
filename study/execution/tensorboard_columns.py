"""Declares the columns of TensorBoard's HParams tab.

Left alone, the tab opens on the first five settings and measures in the alphabet, and its plots drop
every run that lacks one of them. So it must open on columns that every trial and final run has.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from search_spaces.paths import Tree, leaves

from ..store.manifest import Manifest
from ..store.records import Status

Scalar = bool | int | float | str

_SHOWN = 5  # how many settings the tab opens on


def as_scalars(settings: Mapping[str, Any]) -> dict[str, Scalar]:
    """Returns every setting by its path. TensorBoard takes only scalars, so lists and null become text."""
    return {path: _scalar(value) for path, value in leaves(settings)}


def _scalar(value: Any) -> Scalar:
    return value if isinstance(value, int | float | str) else json.dumps(value)


def experiment(manifest: Manifest, configs: list[Tree]) -> Summary:
    """Returns the summary that declares the columns. `configs` has each cell's settings."""
    cells = [as_scalars(config) for config in configs]
    values: dict[str, list[Scalar]] = defaultdict(list)
    values |= {f"axis/{axis}": list(labels) for axis, labels in manifest.axes.items()}
    values["status"] = [status.value for status in Status if status != Status.MISSING]
    values["role"] = ["search", "audit", "final", "encoder"]
    values["seed"] = [0]
    for settings in cells:
        for path, value in settings.items():
            values[path].append(value)
    searched = []
    for cell in manifest.cells:
        for path, (_, options) in cell.space.items():
            values[path] += map(_scalar, options)
            if all(path in settings for settings in cells):
                searched.append(path)
    axes = [f"axis/{axis}" for axis, labels in manifest.axes.items() if len(labels) > 1]
    shown = list(dict.fromkeys(["status", *axes, *searched, "role", "seed", "epochs", "method.name"]))[
        :_SHOWN
    ]

    measures = ["val_acc"] if all(cell.validation for cell in manifest.cells) else []
    if not any(cell.space for cell in manifest.cells):  # a trial shows no test score
        measures.append("test_acc")
    declared = api_pb2.Experiment(
        hparam_infos=[_column(path, each, path in shown) for path, each in values.items()],
        metric_infos=[api_pb2.MetricInfo(name=api_pb2.MetricName(tag=f"selected/{m}")) for m in measures],
    )
    about = metadata.create_summary_metadata(HParamsPluginData(experiment=declared))
    value = Summary.Value(tag=metadata.EXPERIMENT_TAG, metadata=about, tensor=metadata.NULL_TENSOR)
    return Summary(value=[value])


def _column(path: str, values: list[Scalar], is_shown: bool) -> api_pb2.HParamInfo:
    column = api_pb2.HParamInfo(name=path, differs=is_shown)  # the tab puts those that "differ" first
    if all(isinstance(value, bool) for value in values):
        column.type = api_pb2.DATA_TYPE_BOOL
        column.domain_discrete.extend([False, True])
    elif all(isinstance(value, int | float) for value in values):
        column.type = api_pb2.DATA_TYPE_FLOAT64
    else:
        column.type = api_pb2.DATA_TYPE_STRING
        if all(isinstance(value, str) for value in values):  # else no filter could suit every value
            column.domain_discrete.extend(dict.fromkeys(values))
    return column
