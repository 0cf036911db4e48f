"""A study's training, validation and test images as one list."""

import numpy as np
import pandas as pd
import torch

from trainables.data.examples import SPLIT_NAMES, Examples, Side
from trainables.data.labelling import for_run
from trainables.faults.labelling import UNCHECKED, Labelling
from trainables.run_config import RunConfig


class Examined:
    """The images that one seed's run used, in the data's order, without those that a person has dropped.

    `table` has their `path`, `part`, `side`, `label`, `uncorrected` label, whether they were `checked`, and
    their `truth`, which is negative where unknown. Classes are numbers.
    """

    def __init__(self, data: Examples, config: RunConfig, seed: int) -> None:
        self.data, self.run = data, for_run(data, config.data, config.noise, seed).on(*SPLIT_NAMES)
        self.table = pd.DataFrame(
            {
                "path": self.run.name,
                "part": np.array(list(SPLIT_NAMES.values()))[self.run.split],
                "side": np.array([each.name.lower() for each in Side])[self.run.side],
                "label": self.run.labels,
                "uncorrected": self.run.given,
                "checked": self.run.checked,
                "truth": self.run.true,
            }
        )

    def __len__(self) -> int:
        return len(self.table)

    @property
    def are_pictures(self) -> bool:
        return not self.data.info.vectors

    def on_side(self, side: str) -> torch.Tensor:
        return torch.tensor((self.table["side"] == side).to_numpy())

    def labelling(self) -> Labelling:
        decided = self.table["label"].where(self.table["checked"], UNCHECKED)
        given, checked = (
            torch.tensor(each.to_numpy(np.int64)) for each in (self.table["uncorrected"], decided)
        )
        return Labelling(given, checked, self.data.info.classes)

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """Returns these rows' pixels, or their vectors if the data came as vectors."""
        return np.asarray(self.run.inputs)[self.run.row[rows]]
