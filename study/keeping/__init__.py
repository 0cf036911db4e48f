"""Keeps a store tidy: `bundle` copies one study out of it, and `prune` removes what no study uses."""
