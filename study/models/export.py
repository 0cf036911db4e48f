"""`export` saves a study's best model, or its encoder, as a file."""

import tempfile
from pathlib import Path
from typing import Any

from torch import nn

from trainables.data.cache import one_command
from trainables.inference.predictor import ModelNotes, export, is_exported
from trainables.networks.network import Encoder
from trainables.networks.weight_files import export_layers, has_exported_layers

from ..errors import StudyError, for_users
from ..results.output_file import check_no_input, check_replaceable, replacing, target_of
from ..store.manifest import RunEntry
from .best_cell import Chosen, choose


@one_command()
def export_model(
    study_dir: str | Path, to: str | Path | None = None, cell: str | None = None, *, encoder: bool = False
) -> tuple[str, str]:
    """Saves the best seed of the cell that validation prefers, by default as model.pt2 in `study_dir`.

    With `encoder`, it saves only the encoder's weights, by default as encoder.pt. It replaces an earlier
    export of the same kind, but no other file. Returns the file's path and a description of the run.
    """
    name, save, is_ours, ours = "model.pt2", _save_model, is_exported, "a model from `noisestudy export`"
    if encoder:
        name, save, is_ours = "encoder.pt", _save_encoder, has_exported_layers
        ours = "an encoder from `noisestudy export --encoder`"
    with for_users(), tempfile.TemporaryDirectory() as staging:
        chosen = choose(study_dir, cell)
        folder, run, staged = chosen.folder, chosen.runs[0], Path(staging, name)
        if to:
            place = str(target := target_of(to, name))
            check_replaceable(target, place, is_ours, ours)
        else:
            place = (folder / name).path
            staged.write_bytes(folder.read(name) or b"")
            check_replaceable(staged, place, is_ours, ours)
        if place.endswith(".safetensors"):  # libraries choose their reader by the name
            raise StudyError(f"--to {to}: the file is in PyTorch's own format; give a name such as {name}")
        check_no_input(Path(place), chosen.store)
        save(chosen, run, staged)
        if to:
            with replacing(target) as new:
                new.write_bytes(staged.read_bytes())
        else:
            folder.write(name, staged.read_bytes())
        return place, f"{chosen.cell.title}, seed {run.seed}"


def _save_model(chosen: Chosen, run: RunEntry, file: Path) -> None:
    takes_vectors = chosen.config.on_vectors and not run.features
    about = ModelNotes(
        classes=chosen.cell.class_names,
        shape=chosen.cell.shape[:1] if takes_vectors else chosen.cell.shape,
        pixel_range=chosen.cell.pixel_range,
        resample=getattr(chosen.config.data, "resample", None),
        fit=getattr(chosen.config.data, "fit", "whole"),
        cell=chosen.cell.title,
        seed=run.seed,
        key=run.key,
    )
    model = chosen.scored_model(run)
    if run.features:
        model = nn.Sequential(chosen.frozen_encoder(run).module, model)
    export(model, about, file)


def _save_encoder(chosen: Chosen, run: RunEntry, file: Path) -> None:
    """Takes the first network's encoder, under the names that its own library gives the layers."""
    network = chosen.frozen_encoder(run).module if run.features else chosen.predictor(run).networks[0]
    encoder = next((each for each in network.modules() if isinstance(each, Encoder)), None)
    if encoder is None:
        raise StudyError(f"{chosen.cell.title} has no encoder of images; leave out --encoder to save it all")
    layers: Any = encoder.layers
    if hasattr(layers, "published_entries"):  # it only holds a model of transformers
        layers = layers.model
    export_layers(layers.state_dict(), {"mean": encoder.mean, "std": encoder.std}, file)
