"""Where examples come from. A source is one file, and a line in `registry.py`."""
