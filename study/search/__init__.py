"""One search: its trials, the rungs at which they are compared, and the libraries that steer it."""
