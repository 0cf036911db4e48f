"""What it costs to choose by noisy validation, and not by the test set."""

import pandas as pd

from .kept import findings_of
from .markdown import table
from .replay import RECIPE, SETTING


def _choices(runs: pd.DataFrame) -> dict[str, float]:
    """For one seed's 32 runs."""
    winner = runs.iloc[runs["val_acc"].argmax()]
    return {
        "Validation's epoch": winner["test_acc"],
        "The last epoch": winner["test_acc_last"],
        "Oracle epoch": winner["test_acc_oracle"],
        "Oracle epoch and settings": runs["test_acc_oracle"].max(),
    }


def overview() -> str:
    rows = []
    for (method, rate), runs in findings_of(RECIPE).runs.groupby(SETTING):
        seeds = pd.DataFrame([_choices(each) for _, each in runs.groupby("seed")])
        entries = [f"{seeds[rule].mean():.1f} ± {seeds[rule].std():.1f}" for rule in seeds]
        rows.append([f"{str(method).upper()}, {float(str(rate)):.0%} noise", *entries])
    return table(["Test accuracy (%)", *seeds.columns], rows)
