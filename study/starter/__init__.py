"""The `init` command: looks at a data set, and writes a first study for it."""
