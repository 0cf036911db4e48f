"""Speed and memory, beside peers where there are any. Run them alone: `make bench`."""
