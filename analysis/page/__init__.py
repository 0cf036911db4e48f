"""The HTML pages. None needs another file or a server, and index.html runs no script."""

import base64
import hashlib
import json
from pathlib import Path

import jinja2

_SCRIPTS = ("review-decisions.js", "review-chart.js", "review.js")  # they run as one
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def rendered(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def review_page(review: dict[str, object]) -> str:
    """Returns review.html, on which a person keeps, relabels or drops images."""
    script = "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return rendered(
        "review.html",
        review=review,
        # Without "<", no name can end the element that holds it.
        content=json.dumps(review, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
