"""The random sample of validation images: which to offer for review, and what the checked ones say."""

import hashlib

import numpy as np

from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run
from trainables.data.load import load
from trainables.runtime.cards import best_device

from ..models.best_cell import Chosen
from ..models.stored_plugins import scored_model
from ..store.features import StoredFeatures
from .true_accuracy import LEAST_CHECKED, TrueAccuracy, estimate_accuracy


def validation_side(chosen: Chosen, data: Examples, seed: int) -> Examples:
    """Returns the validation examples of this seed's run, dropped ones included."""
    run = for_run(data, chosen.config.data, chosen.config.noise, seed)
    return run.where(run.side == Side.VALIDATION)


def draw_sample(validation: Examples, size: int) -> list[str]:
    """Returns the paths of the next `size` unchecked images, in an order that no label or model sways.

    Those among them that a ranking has already had checked are listed too, though not counted. They are the
    disputed ones, so a sample without them would flatter the model.
    """
    paths = validation.name.tolist()
    is_checked = dict(zip(paths, validation.checked.tolist(), strict=True))
    undrawn = {path for path, is_drawn in zip(paths, validation.sampled, strict=True) if not is_drawn}
    sample = []
    for path in sorted(undrawn, key=lambda path: hashlib.sha256(f"sample {path}".encode()).digest()):
        if not size:
            break
        sample.append(path)
        size -= not is_checked[path]
    return sample


def true_accuracy(chosen: Chosen, data: Examples) -> TrueAccuracy | None:
    """Returns the estimate for the model that `export` saves, or None if the checked sample is too small."""
    if not data.sampled.any():
        return None
    run, config, device = chosen.runs[0], chosen.config, best_device()
    side = validation_side(chosen, data, run.seed)
    if np.count_nonzero(side.sampled & ~side.dropped) < LEAST_CHECKED:
        return None
    features = StoredFeatures(chosen.frozen_encoder(run), data, device).arrays() if run.features else None
    whole = config.data.model_copy(update={"trusted_validation": False})
    images = load(data.uncorrected(), whole, config.noise, run.seed, device, features)[0].validation
    predicted = images.map(scored_model(chosen, run).to(device)).argmax(1).cpu().numpy()
    return estimate_accuracy(predicted == side.given, side.sampled, predicted == side.labels, ~side.dropped)


def accuracy_in_words(chosen: Chosen, data: Examples, accuracy: TrueAccuracy | None) -> list[str]:
    if accuracy is None:
        if not data.sampled.any():
            return []
        return [
            f"An estimate of the true accuracy needs {LEAST_CHECKED} or more validation images that were "
            "checked at random. --sample offers more."
        ]
    model = f"{chosen.cell.title}, seed {chosen.runs[0].seed}"
    return [
        f"True accuracy of {model}: {accuracy.estimate:.1f}% (95% interval {accuracy.low:.1f} to "
        f"{accuracy.high:.1f}), from {accuracy.checked:,} randomly checked labels among {accuracy.images:,} "
        f"validation images. Against their given labels it is {accuracy.noisy:.1f}%. The same images chose "
        "this model, so the estimate leans high."
    ]
