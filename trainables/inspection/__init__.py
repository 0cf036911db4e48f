"""Inspects a data set by its features, for wrong labels, near-duplicates and images of no class."""
