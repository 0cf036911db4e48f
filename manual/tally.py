"""Counts the verdicts of all claims in docs/results.md."""

from collections import Counter

from . import claims, searches, spectra
from .verdicts import verdict_in_words


def overview() -> str:
    judged = [each for recipe in claims.CLAIMS for each in claims.judged(recipe)]
    judged += [*spectra.rises(), *spectra.predictions(), *searches.judged()]
    counts = Counter(verdict_in_words(each.contrast).strip("*") for each in judged)
    parts = [f"{counts[verdict]} `{verdict}`" for verdict in ("better", "worse", "equivalent", "undecided")]
    return f"The {len(judged)} claims on this page end as {', '.join(parts[:-1])} and {parts[-1]}.\n"
