"""The results under docs/results are those of today's recipes, so a changed default cannot leave one stale.

After you renew a recipe's results, pin its keys with `python tests/test_kept_keys.py RECIPE`.
"""

import json
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
from released_keys import keys_of, write_data
from support import FIXTURES, ROOT

from study import load_study

PINS = FIXTURES / "kept-keys.json"
# The demo's results are renewed with each release, so it takes today's defaults.
KEPT = sorted({runs.parent.name for runs in ROOT.glob("docs/results/*/runs.csv")} - {"demo"})


def keys_without_data(recipe):
    """Returns each cell's keys. They leave out the data, which a test cannot download."""
    with (
        TemporaryDirectory() as folder,
        chdir(folder),
        patch("trainables.data.config.DataConfig.find_examples", return_value=None),
    ):
        write_data(Path(folder))  # for the recipes that name a file of labels
        study = load_study(recipe)
        assert not study.spec.search, "pin the keys of its searches too"
        return [keys_of(cell.config, study.spec.theory, with_data=False) for cell in study.cells]


@pytest.mark.parametrize("recipe", KEPT)
def test_a_recipe_whose_results_are_kept_still_asks_for_those_runs(recipe):
    assert keys_without_data(recipe) == json.loads(PINS.read_text(encoding="utf-8"))[recipe]


if __name__ == "__main__":
    renewed = {recipe: keys_without_data(recipe) for recipe in sys.argv[1:]}
    pins = json.loads(PINS.read_text(encoding="utf-8")) | renewed
    PINS.write_text(json.dumps(pins, indent=1, sort_keys=True) + "\n", encoding="utf-8")
