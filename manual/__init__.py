"""Writes the parts of the docs that come from the code or from kept results. It is not installed."""
