"""Chooses a finished study's best cell, and exports, loads and applies its model."""
