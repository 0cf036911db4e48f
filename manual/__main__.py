"""python -m manual [STUDY_DIR ...] keeps those studies' results, then refreshes the docs."""

import sys

from . import kept, pages

for study_dir in sys.argv[1:]:
    kept.keep(study_dir)
for page, text in pages.refreshed().items():
    page.write_text(text, "utf-8")
