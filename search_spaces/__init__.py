"""Axes to cells, ranges to Optuna distributions, and each method's default space. No torch, no Ray."""
