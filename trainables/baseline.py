"""The frozen values that keys are taken against, so that a default can change and the key follows.

A key holds only the settings that depart from their row. Rows are added, and never changed: a new field's row
holds the value that behaves as the code did without the field, whatever the field's default is.

A row is named for the section that declares the field: its class without "Config", or a method's or an
objective's file. `{}` stands for a section whose own rows decide. A required field has no row, and always
counts. Nor have a plug-in's fields, whose defaults are in the key with the plug-in's code.
"""

import inspect
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

BASELINE: dict[str, Any] = {
    "run.noise": {},
    "run.pretrain": None,
    "run.features": None,
    "run.freeze_encoder": False,
    "run.ensemble": False,
    "run.optim": {},
    "run.augment": {},
    "run.epochs": 120,
    "run.batch_size": 128,
    "run.min_steps": None,
    "run.head_scale": 1.0,
    "run.weigh_columns": False,
    "run.balanced_batches": None,
    "run.max_steps": None,
    "run.select": {},
    "run.balance": None,
    "run.measures": (),
    "data.root": None,
    "data.validation": 0.1,
    "data.split_by": "position",
    "data.split_seed": 0,
    "data.limit": None,
    "data.long_tail": None,
    "data.second_test": None,
    "resized.size": None,
    "resized.resample": None,
    "image_files.skip_unreadable": False,
    "image_files.allow_truncated": False,
    "image_files.pixel_range": None,
    "image_files.identity": "full",
    "labelled.no_label": None,
    "vouched.labels_are_true": False,
    "csv_file.path": None,
    "csv_file.path_column": None,
    "csv_file.label_column": "label",
    "csv_file.true_label_column": None,
    "csv_file.split_column": None,
    "data.corrections": None,
    "data.trusted_validation": False,
    "csv_file.group_column": None,
    "csv_file.annotator_column": None,
    "arrays.path": None,
    "arrays.in_memory": (),
    "pictures.fit": "crop",
    "second_test.root": None,
    "noise.kind": "none",
    "noise.rate": 0.0,
    "noise.includes_true_class": True,
    "noise.map": None,
    "noise.matrix": (),
    "noise.std": 0.1,
    "noise.sigma": 0.0,
    "noise.path": None,
    "noise.key": None,
    "noise.outliers": None,
    "noise.corruption": 0.0,
    "outliers.root": None,
    "network.width": 1.0,
    "network.hidden": (256,),
    "network.vectors": False,
    "network.pretrained": False,
    "network.weights": None,
    "network.weights_prefix": None,
    "network.size": None,
    "network.mean": None,
    "network.std": None,
    "network.pooling": "tower",
    "features.views": 0,
    "features.head": "linear",
    "features.hidden": (256,),
    "optim.name": "sgd",
    "optim.lr": 0.02,
    "optim.head_lr": None,
    "optim.momentum": 0.9,
    "optim.weight_decay": 0.001,
    "optim.decay_norms": True,
    "optim.clip": None,
    "optim.trust": 0.001,
    "optim.cap_trust": False,
    "optim.schedule": "cosine",
    "optim.warmup": 0.0,
    "optim.cycles": 1,
    "optim.floor": 0.0,
    "optim.milestones": (0.5, 0.75),
    "optim.gamma": 0.1,
    "optim.hold": 0.4,
    "optim.late_beta1": None,
    "view.pad": 0,
    "view.crop_area": 1.0,
    "view.rotation": 0.0,
    "view.flip": False,
    "view.jitter": 0.0,
    "view.brightness": 0.4,
    "view.contrast": 0.4,
    "view.saturation": 0.4,
    "view.hue": 0.1,
    "view.greyscale": 0.0,
    "view.blur": 0.0,
    "select.by": "accuracy",
    "select.smooth": 1,
    "select.skip_start": False,
    "select.within": 0,
    "measure.label": None,
    "pretrain.objective": "simclr",
    "pretrain.epochs": 1000,
    "pretrain.batch_size": 128,
    "pretrain.temperature": 0.5,
    "pretrain.mu": 1.0,
    "pretrain.projection": 64,
    "pretrain.seed": 0,
    "pretrain.optim": {},
    "byol.hidden": 4096,
    "byol.momentum": 0.99,
    "barlow.hidden": 2048,
    "barlow.lam": 0.0051,
    "barlow.scale": 0.1,
    "search.encoders": None,
    "search.over_base": True,
    "search.score": "best",
    "search.folds": 1,
    "asha.grace": 0.1,
    "asha.after_warmup": False,
    "theory.images": 50000,
    "theory.subclasses": None,
    "theory.beta": 0.001,
    "theory.sigma": 1.0,
    "theory.jacobian": None,
    "jacobian.images": 1000,
    "jacobian.top": 10,
    "jacobian.memory": 3.0,
    "anl.alpha": 5.0,
    "anl.beta": 5.0,
    "anl.delta": 5e-05,
    "co_teaching.forget_rate": None,
    "co_teaching.ramp": 0.05,
    "crust.ratio": 0.5,
    "crust.alpha": 1.0,
    "crust.select": "greedy",
    "crust.group_by": "predicted",
    "crust.variant": "original",
    "crust.warmup": None,
    "cufit.rank": 8,
    "cufit.alpha": 8.0,
    "cufit.head_lr": None,
    "d2l.warmup": 1 / 3,
    "d2l.window": 5,
    "d2l.k": 20,
    "decoupling.warmup": 0.1,
    "disc.momentum": 0.99,
    "disc.margin": 0.5,
    "disc.w_hard": 1.0,
    "disc.q": 0.7,
    "disc.alpha": 5.0,
    "disc.warmup": 0.075,
    "disc.strong_operations": 2,
    "dividemix.lambda_u": 25.0,
    "dividemix.threshold": 0.5,
    "dividemix.alpha": 4.0,
    "dividemix.temperature": 0.5,
    "dividemix.w_prior": 1.0,
    "dividemix.warmup": 1 / 30,
    "dividemix.ramp": 16 / 300,
    "dividemix.confidence_penalty": False,
    "dividemix.loss_window": 1,
    "dividemix.gmm_iterations": 10,
    "elr.beta": 0.7,
    "elr.lam": 3.0,
    "elr_plus.beta": 0.7,
    "elr_plus.lam": 3.0,
    "elr_plus.lam_ramp": 0.0,
    "elr_plus.alpha": 1.0,
    "elr_plus.average": 0.997,
    "elr_plus.average_ramp": 0.512,
    "elr_plus.refine_labels": False,
    "f_correction.percentile": 97.0,
    "gce.q": 0.7,
    "gce.k": 0.0,
    "gce.warmup": 1 / 3,
    "gce.interval": 1 / 12,
    "incv.rounds": 4,
    "incv.round_epochs": 0.25,
    "incv.asymmetric": False,
    "jocor.lam": 0.9,
    "l_dmi.warmup": 1.2,
    "l_dmi.lr": 1e-06,
    "l_dmi.offset": 0.001,
    "mentornet.percentile": 70.0,
    "mentornet.decay": 0.5,
    "mentornet.warmup": 0.18,
    "mixup.alpha": 1.0,
    "nce_rce.alpha": 1.0,
    "nce_rce.beta": 1.0,
    "probe.beta": None,
    "probe.beta_rule": "mean_square",
    "probe.calibrate": None,
    "promix.rho": 0.5,
    "promix.threshold": 0.99,
    "promix.kappa": 0.8,
    "promix.alpha": 4.0,
    "promix.w_strong": 1.0,
    "promix.w_mixup": 1.0,
    "promix.w_fmix": 1.0,
    "promix.w_unreliable": 0.1,
    "promix.warmup": 1 / 60,
    "promix.confidence_penalty": False,
    "rrl.w_cc": 1.0,
    "rrl.w_pc": 5.0,
    "rrl.w_recon": 1.0,
    "rrl.networks": 1,
    "rrl.dimension": 50,
    "rrl.temperature": 0.3,
    "rrl.alpha": 8.0,
    "rrl.mix_strong": True,
    "rrl.augmix": "paper",
    "rrl.ramp": 0.0,
    "rrl.start_steps": 100,
    "rrl.warmup": 0.025,
    "rrl.eta0": 0.1,
    "rrl.eta1": 0.9,
    "rrl.k": 200,
    "sce.alpha": 0.1,
    "sce.beta": 1.0,
    "sop.lr_u": 10.0,
    "sop.lr_v": 10.0,
    "sop.init_std": 1e-08,
    "sop.w_consistency": 0.0,
    "sop.w_balance": 0.0,
    "ssr.relabel": 0.9,
    "ssr.select": 1.0,
    "ssr.k": 200,
    "ssr.alpha": 4.0,
    "ssr.strong_operations": 2,
    "ssr.w_consistency": 0.0,
    "t_revision.warmup": 0.1,
    "t_revision.warmup_lr": 0.01,
    "t_revision.percentile": 97.0,
    "t_revision.revision": 1.0,
    "t_revision.revision_lr": 5e-07,
    "turn.q": 0.7,
    "turn.head_passes": 20,
    "turn.head_lr": 0.03,
    "turn.threshold": 0.6,
    "turn.least_draw": 0.5,
}

NO_BASELINE: Any = object()
"""The baseline of a field that always counts."""


def departures(section: BaseModel) -> dict[str, Any]:
    """Returns the settings that differ from the baseline, as JSON."""
    return section.model_dump(mode="json", exclude=_unmoved(section))


def baseline_of(section: BaseModel, name: str) -> Any:
    """Returns the value at which a key leaves this field out."""
    if row := row_names(type(section)).get(name):
        return BASELINE.get(row, NO_BASELINE)
    field = type(section).model_fields[name]
    if field.is_required():
        return NO_BASELINE
    default = field.get_default(call_default_factory=True, validated_data=dict(section))
    if not isinstance(default, BaseModel):
        return default
    # A plug-in's default may be a built-in section, whose own defaults are not in the plug-in's code.
    unset = type(default).model_fields.keys() - default.model_fields_set
    return default.model_copy(update={inner: baseline_of(default, inner) for inner in unset})


def is_at_baseline(section: BaseModel, name: str) -> bool:
    value, baseline = getattr(section, name), baseline_of(section, name)
    if baseline == {} and isinstance(value, BaseModel):
        return all(is_at_baseline(value, inner) for inner in type(value).model_fields)
    return bool(value == baseline)


def rows_of(section: type[BaseModel]) -> dict[str, Any]:
    """Returns the baseline of each of the section's fields that has a row."""
    return {name: BASELINE[row] for name, row in row_names(section).items() if row in BASELINE}


@lru_cache(maxsize=512)
def row_names(section: type[BaseModel]) -> dict[str, str]:
    """Returns the name of the row of each field that the product declares, and no plug-in declares anew."""
    declarers = {name: each for each in reversed(section.__mro__) for name in inspect.get_annotations(each)}
    own = {name: declarers[name] for name in section.model_fields if _is_built_in(declarers[name])}
    return {name: f"{_section_name(declarer)}.{name}" for name, declarer in own.items()}


def _is_built_in(section: type) -> bool:
    is_made_for_a_plugin = section.__module__.startswith("trainables.plugins.")
    return section.__module__.startswith(("trainables.", "study.")) and not is_made_for_a_plugin


def _section_name(section: type) -> str:
    words = re.findall("[A-Z][a-z0-9]*", re.sub("(Config|Spec)$", "", section.__name__))
    return "_".join(words).lower() or section.__module__.rpartition(".")[2]


def _unmoved(value: Any) -> dict[Any, Any]:
    """Returns the fields that are at their baseline, at any depth, as pydantic's `exclude` takes them."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name: is_at_baseline(value, name) or _unmoved(getattr(value, name)) for name in fields}
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {key: inner for key, each in items if (inner := _unmoved(each))}
    return {}
