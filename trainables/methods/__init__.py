"""Ways to learn from noisy labels, one to a file."""
