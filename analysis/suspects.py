"""Likely wrong labels and other faults, and how well they were found where the truth is known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import pandas as pd

from .phrases import counted, listed

_NAMED_CONFUSIONS = 3
_ISSUE_WORDS = {
    "leak": ("image with a twin in the test set", "images with a twin in the test set"),
    "near_duplicate": ("near-duplicate", ""),
    "outlier": ("image that may belong to no class", "images that may belong to no class"),
}


@dataclass(frozen=True)
class Suspects:
    """The images, ranked by how likely their label is wrong."""

    ranked: pd.DataFrame  # path, label, suggested, score, perhaps true_label, flagged; the worst first
    gallery: list[str]  # the first images, as PNG in base 64
    source: str  # what ranked them
    # A ranking of the first release has no `issues`, `confusions` or `interval`.
    issues: pd.DataFrame | None = None  # path, kind, other and score
    confusions: pd.DataFrame | None = None  # label, likely_class, and the expected number of such images
    unjudged: Sequence[str] = ()  # the classes that the features do not recognise
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # what the labels that were checked at random say of the model
    interval: Sequence[float] | None = None  # of the number of wrong labels, at 95%
    annotators: pd.DataFrame | None = None  # annotator, votes and accuracy

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Reads the content of suspects.json."""
        tables = [name for name in ("issues", "confusions", "annotators") if saved[name] is not None]
        own = {each.name: saved[each.name] for each in fields(cls) if each.name != "ranked"}
        own |= {name: pd.DataFrame(saved[name]) for name in tables}
        return cls(pd.DataFrame(saved["columns"]), **own)

    def frames(self) -> dict[str, pd.DataFrame]:
        """Returns the CSV files' contents, by their stems."""
        frames = {
            "suspects": self.ranked,
            "issues": self.issues,
            "suspects_by_class": self.by_class(),
            "suspects_confused": self.confusions,
            "annotators": self.annotators,
        }
        return {stem: frame for stem, frame in frames.items() if frame is not None}

    def by_class(self) -> pd.DataFrame:
        """Returns, for each label, its images, how many are flagged, and how many are estimated to be wrong.

        The estimate is the sum of the scores. It is missing for a class that could not be judged.
        """
        if self.confusions is None:
            return pd.DataFrame()
        classes = self.ranked.groupby("label").agg(
            images=("score", "size"), flagged=("flagged", "sum"), estimated_wrong=("score", "sum")
        )
        classes["estimated_wrong"] = classes["estimated_wrong"].mask(classes.index.isin(self.unjudged))
        classes["estimated_percent"] = 100 * classes["estimated_wrong"] / classes["images"]
        classes["most_often"] = self.confusions.drop_duplicates("label").set_index("label")["likely_class"]
        return classes.sort_values("estimated_percent", ascending=False, kind="stable").round(1).reset_index()

    def quality(self) -> dict[str, float]:
        """Returns how well the wrong labels were found among the images whose true label is known."""
        if "true_label" not in self.ranked:
            return {}
        ranked = self.ranked[self.ranked["true_label"] != ""]
        wrong, flagged = ranked["true_label"] != ranked["label"], ranked["flagged"]
        if wrong.nunique() < 2:
            return {}
        count = int(wrong.sum())
        ahead = ranked["score"].rank()[wrong].sum() - count * (count + 1) / 2  # Mann and Whitney's U
        return {
            "precision": float(wrong[flagged].mean()),
            "recall": float(flagged[wrong].mean()),
            "AUROC": ahead / count / (len(ranked) - count),
        }

    def cautions(self) -> list[str]:
        cautions = list(self.warnings)
        if self.unjudged:
            cautions.append(
                f"The features do not recognise {counted(len(self.unjudged), 'class', 'classes')}: "
                f"{listed(self.unjudged)}. Such a class is too small or too like another, or the features "
                "are too weak. Its labels are ranked, but not flagged or counted as wrong."
            )
        if self.issues is not None and (leaks := int((self.issues["kind"] == "leak").sum())):
            cautions.append(
                f"The test set has a twin of {counted(leaks, 'training or validation image')}, which "
                "flatters the scores; issues.csv lists them."
            )
        return cautions

    def summary(self) -> str:
        """Returns the findings, a sentence to a line."""
        ranked, flagged, scores = self.ranked, self.ranked["flagged"], self.ranked["score"]
        lines = [f"{int(flagged.sum()):,} of {len(ranked):,} labels are flagged, by {self.source}."]
        if self.interval:
            lines.append(f"Probably wrong, with a score above 1/2: {(scores > 0.5).sum():,} of those.")
        judged = scores[~ranked["label"].isin(self.unjudged)]
        if self.confusions is not None and len(judged):
            among = f" of the {len(judged):,} in the classes that could be judged" if self.unjudged else ""
            interval = "; 95% interval {:,.0f} to {:,.0f}".format(*self.interval) if self.interval else ""
            count, share = judged.sum(), judged.mean()
            lines.append(f"Estimated to be wrong: {count:,.0f}{among} ({share:.1%}{interval}).")
        if "split" in ranked and len(tested := flagged[ranked["split"] == "test"]):
            lines.append(f"Among the {len(tested):,} test images, {int(tested.sum()):,} are flagged.")
        if self.confusions is not None and len(pairs := self.confusions[self.confusions["images"] >= 1]):
            first = pairs.head(_NAMED_CONFUSIONS).itertuples(index=False)
            words = "; ".join(f"{true} labelled as {label} ({images:,.0f})" for label, true, images in first)
            lines.append(f"Most often confused: {words}.")
        if self.issues is not None:
            counts = self.issues["kind"].value_counts()
            found = [
                counted(int(counts[kind]), *words) for kind, words in _ISSUE_WORDS.items() if kind in counts
            ]
            lines.append(f"Other faults: {', '.join(found) or 'none found'}.")
        quality = [f"{name} {value:.3f}" for name, value in self.quality().items() if pd.notna(value)]
        if quality:
            lines.append(f"Against the true labels: {', '.join(quality)}.")
        return "\n".join([*lines, *self.notes])
