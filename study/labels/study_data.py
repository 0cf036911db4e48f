"""Finds again the data of a stored study."""

from trainables.config import InputError
from trainables.data.corrections import with_corrections
from trainables.data.examples import Examples
from trainables.sources.registry import examples_for

from ..errors import StudyError
from ..results.best_cell import Chosen
from ..store import keys


def data_as_trained(chosen: Chosen) -> Examples:
    """Returns the data that the cell was trained on, with its corrections file as it is now."""
    config = chosen.config
    try:
        data, cause = examples_for(config.data.model_copy(update={"corrections": None}), config.noise), ""
    except InputError as error:
        data, cause = None, f" ({error})"
    if data and keys.task_key(config, data) == (chosen.cell.uncorrected_task or chosen.cell.task):
        return with_corrections(data, config.data, config.noise)
    raise StudyError(
        f"the study's data is not on this machine as it was trained on{cause}; run the study again"
    )
