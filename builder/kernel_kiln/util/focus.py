"""What the parts of a focused build tell each other. `kernel_kiln/focus.py` explains it."""

from typing import TypedDict

# Names the file to which a focused library adds a line for each kernel that it is asked for.
LOG_VARIABLE = "_KILN_FOCUS_LOG"


class Wanted(TypedDict):
    # The hashes of their C++ names.
    kernels: list[int]
    # These get all their kernels.
    whole_sources: list[str]


class FocusedKernels(TypedDict):
    """The symbols of one source's kernels."""

    built: list[str]
    # With the hash that would have it built.
    left_out: dict[str, int]
