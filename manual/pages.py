"""Fills in what stands between `<!-- NAME -->` and `<!-- end -->` in the docs."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import claims, kept, reference, searches, spectra
from .markdown import table, verdict

_VERDICTS = ("better", "worse", "equivalent", "undecided")


def _tally() -> str:
    """Returns a row for each kept study, with the count of its claims' verdicts."""
    judged = {recipe: claims.judged(recipe) for recipe in claims.CLAIMS}
    judged["encoder-spectra"] |= spectra.predictions()
    judged["fashion-spectra"] = spectra.rises()
    rows = []
    for recipe, contrasts in judged.items():
        counts = Counter(verdict(each).strip("*") for each in contrasts.values())
        rows.append([f"[`{recipe}`](results/{recipe}/README.md)", *(str(counts[each]) for each in _VERDICTS)])
    return table(["Recipe", *_VERDICTS], rows)


_BLOCK = re.compile(r"(?s)(<!-- ([\w-]+) -->\n).*?(<!-- end -->)")
_BLOCKS: dict[str, Callable[[], str]] = {
    "sections": reference.sections,
    "methods": reference.methods,
    "kit-example": lambda: f"```py\n{(kept.ROOT / 'examples/prototypes.py').read_text('utf-8')}```\n",
    "demo": lambda: kept.table_of("demo").partition("\n\n")[0] + "\n",  # without its caption
    "reproduced": partial(kept.table_of, "jocor-mnist", beside_published=True),
    "reproduced-headline": partial(kept.headline, "jocor-mnist"),
    "heads": partial(kept.table_of, "cifar10n-features", beside_published=True),
    **{recipe: partial(claims.overview, recipe) for recipe in claims.CLAIMS},
    "fashion-spectra": spectra.rises_overview,
    "encoders": spectra.encoders_overview,
    "predictions": spectra.predictions_overview,
    "search-kinds": searches.kinds_overview,
    "searches": searches.searches_overview,
    "search-ceiling": searches.ceiling_overview,
    "asha": searches.asha_overview,
    "tally": _tally,
    "epoch-choice": searches.epoch_overview,
}


def all_pages() -> list[Path]:
    manual = sorted([*kept.ROOT.glob("docs/*.md"), *kept.RESULTS.glob("*/README.md")])
    return [kept.ROOT / "README.md", kept.ROOT / "CONTRIBUTING.md", kept.ROOT / "CHANGELOG.md", *manual]


def refreshed() -> dict[Path, str]:
    """Returns the text that each page and each kept table should have."""
    texts = {kept.RESULTS / recipe / "table.md": kept.table_of(recipe) for recipe in kept.EXTRAS}
    for page in all_pages():
        text = page.read_text("utf-8")
        texts[page] = _BLOCK.sub(lambda block: f"{block[1]}\n{_BLOCKS[block[2]]()}\n{block[3]}", text)
    return texts
