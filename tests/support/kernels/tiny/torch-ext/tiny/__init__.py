from ._ops import ops  # noqa: F401
