"""Compile a file's kernels in several runs of cicc, and join the PTX into what one run gives."""


class UnshardableError(Exception):
    """One run of cicc must compile all the kernels. The message says why."""
