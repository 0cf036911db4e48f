"""Finds a data set's faults from its features: wrong labels, near-duplicates and images of no class."""
