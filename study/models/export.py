"""`export` saves a study's best model as a file."""

import tempfile
from pathlib import Path

from torch import nn

from trainables.data.cache import one_command
from trainables.inference.predictor import ModelNotes, export, is_exported

from ..errors import for_users
from ..results.output_file import check_no_input, check_replaceable, replacing, target_of
from .best_cell import choose

_FILE = "model.pt2"
_OURS = "a model from `noisestudy export`"


@one_command()
def export_model(
    study_dir: str | Path, to: str | Path | None = None, cell: str | None = None
) -> tuple[str, str]:
    """Saves the best seed of the cell that validation prefers, by default as model.pt2 in `study_dir`.

    It replaces an earlier export, but no other file. Returns the file's path and a description of the run.
    """
    with for_users(), tempfile.TemporaryDirectory() as staging:
        chosen = choose(study_dir, cell)
        folder, run, staged = chosen.folder, chosen.runs[0], Path(staging, _FILE)
        if to:
            place = str(target := target_of(to, _FILE))
            check_replaceable(target, place, is_exported, _OURS)
        else:
            place = (folder / _FILE).path
            staged.write_bytes(folder.read(_FILE) or b"")
            check_replaceable(staged, place, is_exported, _OURS)
        check_no_input(Path(place), chosen.store)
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
        export(model, about, staged)
        if to:
            with replacing(target) as new:
                new.write_bytes(staged.read_bytes())
        else:
            folder.write(_FILE, staged.read_bytes())
        return place, f"{chosen.cell.title}, seed {run.seed}"
