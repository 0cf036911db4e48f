"""Data sets, label noise, and the splits that methods train on."""
