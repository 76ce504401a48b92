"""Paths as compilers write them."""

import os


def can_normalise(path: str) -> bool:
    """After a link, `..` leads somewhere else than it seems to."""
    return ".." not in path or os.path.realpath(path) == os.path.realpath(os.path.normpath(path))
