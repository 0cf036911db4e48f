"""The one training loop, and what assembles and steers a run."""
