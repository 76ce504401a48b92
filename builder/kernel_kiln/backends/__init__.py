"""The kinds of device that Kiln compiles for. Each has a folder here, and a `Backend` in it."""
