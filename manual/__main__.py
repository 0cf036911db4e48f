"""python -m manual [STUDY_DIR ...] keeps those studies' results, then refreshes the docs."""

import sys

from . import kept, pages, replay

for study_dir in sys.argv[1:]:
    name = kept.keep(study_dir)
    if name == kept.REPLAYED:
        replay.keep_stops()
    elif name == kept.SEARCHED:
        replay.keep_searches()
for page, text in pages.refreshed().items():
    page.write_text(text, "utf-8")
