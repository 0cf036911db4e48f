"""Our suspects beside cleanlab's, on CIFAR-10N. It needs `pip install cleanlab`.

    python benchmarks/suspects.py LABELS.csv OUT [COLUMN ...]

The CSV has the columns path, split, clean, and each noisy COLUMN. Both sides train the same network with the
same loss and schedule: ours on 3 seeds, cleanlab's on 5 folds, which is a third more compute.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import roc_auc_score

from study import find_suspects, run_study
from study.chosen import choose
from trainables.data.cache import find_decoded
from trainables.data.load import load

FOLDS, SEEDS, EPOCHS = 5, [0, 1, 2], 5


def study_of(name: str, data: dict[str, str], **sections: object) -> dict[str, object]:
    base = {
        "data": {"dataset": "csv", **data},
        "augment": {"flip": True},
        "epochs": EPOCHS,
        "optim": {"lr": 0.05},
    }
    return {"name": name, "base": base, **sections}


def compare(file: Path, out: Path, column: str) -> None:
    table = pd.read_csv(file)
    train = table[table["split"] == "train"]
    data = {"path": str(file), "label_column": column, "true_label_column": "clean"}
    ours = run_study(study_of(column, data, seeds=SEEDS), out, inline=True, quiet=True)
    suspects = find_suspects(ours.directory).findings.suspects
    assert suspects

    folds = np.random.default_rng(0).permutation(len(train)) % FOLDS
    probabilities, seconds = np.zeros((len(train), 10)), 0.0
    for fold in range(FOLDS):
        split = out / f"{column}-{fold}.csv"
        train.assign(split=np.where(folds == fold, "test", "train")).to_csv(split, index=False)
        data = {"path": str(split), "root": str(file.parent), "label_column": column}
        result = run_study(study_of(split.stem, data), out, inline=True, quiet=True)
        chosen = choose(result.directory, None)
        decoded, predictor = find_decoded(chosen.config.data), chosen.predictor(chosen.runs[0])
        assert decoded
        held_out = load(decoded, chosen.config.data, chosen.config.noise, 0, torch.device("cpu"))[1].test
        # With the mirror image, as ours has.
        probabilities[folds == fold] = held_out.map(
            lambda x, model=predictor: (model(x) + model(x.flip(3))) / 2
        )
        seconds += result.runs["seconds"].sum()

    labels, wrong = pd.factorize(train[column], sort=True)[0], train[column] != train["clean"]
    print(f"{column}: {100 * wrong.mean():.1f}% of labels are wrong")
    print(f"  ours, {ours.runs['seconds'].sum():.0f} s of training: AUROC {suspects.quality()['AUROC']:.4f}")
    for score in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
        auroc = roc_auc_score(wrong, -get_label_quality_scores(labels, probabilities, method=score))
        print(f"  cleanlab's {score}, {seconds:.0f} s of training: AUROC {auroc:.4f}")


if __name__ == "__main__":
    for name in sys.argv[3:] or ["aggre", "worst"]:
        compare(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), name)
