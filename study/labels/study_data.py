"""Finds again the data of a stored study."""

from trainables.config import InputError
from trainables.data.corrections import with_corrections
from trainables.data.decoded import Decoded
from trainables.data.noise.images import find_images

from ..errors import StudyError
from ..results.best_cell import Chosen
from ..store import keys


def data_as_trained(chosen: Chosen) -> Decoded:
    """Returns the data that the cell was trained on, with its corrections file as it is now."""
    config = chosen.config
    try:
        data, cause = find_images(config.data.model_copy(update={"corrections": None}), config.noise), ""
    except InputError as error:
        data, cause = None, f" ({error})"
    if data and keys.task_key(config, data) == (chosen.cell.uncorrected_task or chosen.cell.task):
        return with_corrections(data, config.data, config.noise)
    raise StudyError(
        f"the study's data is not on this machine as it was trained on{cause}; run the study again"
    )
