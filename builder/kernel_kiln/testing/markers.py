"""Markers for what a test needs, and the reason to skip it where that is missing."""

import re

import pytest

from kernel_kiln.testing import message_of
from kernel_kiln.testing.devices import torch
from kernel_kiln.testing.kernel_under_test import KernelUnderTest
from kernel_kiln.util import KilnError, Version

MARKERS = (
    "kernels_ci: a test that is quick enough for CI",
    "needs_cuda: skip unless the CUDA variant runs on a GPU",
    'needs_capability("8.0", below=None): skip unless the GPU has this capability or a later one',
    'needs_toolkit("12.8", below=None): skip unless the variant is for this CUDA or a later one',
    "needs_bfloat16: skip on a GPU that lacks bfloat16",
)
_ON_CUDA = ("needs_cuda", "needs_capability", "needs_toolkit")


def unmet_need(item: pytest.Item, tested: KernelUnderTest) -> str | None:
    for mark in item.iter_markers():
        if mark.name in _ON_CUDA and (reason := _unmet_on_cuda(mark, tested)):
            return reason
    on_cuda = tested.backend == "cuda" and tested.on_gpu
    if on_cuda and item.get_closest_marker("needs_bfloat16") and _capability() < (8, 0):
        return f"needs bfloat16, which a GPU of capability {_capability()} lacks"
    return None


def is_gpu_test(item: pytest.Item) -> bool:
    """Existing suites say so with a `gpu` marker, or in the reason of a `skipif`."""
    device = getattr(getattr(item, "callspec", None), "params", {}).get("device")
    if str(device) in ("cpu", "meta"):
        return False
    for mark in item.iter_markers():
        reason = str(mark.kwargs.get("reason")) if mark.name == "skipif" else ""
        if mark.name in (*_ON_CUDA, "gpu") or re.search("(?i)cuda|gpu", reason):
            return True
    return "device" in getattr(item, "fixturenames", ())


def _unmet_on_cuda(mark: pytest.Mark, tested: KernelUnderTest) -> str | None:
    # Read first, so that a mistake shows on machines with no GPU too.
    bounds = None if mark.name == "needs_cuda" else _bounds(mark)
    if tested.backend != "cuda":
        return f"needs CUDA, and the {tested.backend} variant is under test"
    if not tested.on_gpu:
        return "needs CUDA, and Torch finds no GPU"
    if bounds is None:
        return None
    lowest, below = bounds
    if mark.name == "needs_capability":
        what, holder, found = "capability", "the GPU has", _capability()
    else:
        what, holder, found = "CUDA", "the variant is for", _toolkit(tested)
    if lowest <= found and (below is None or found < below):
        return None
    span = f"from {lowest} to below {below}" if below else f"{lowest} or later"
    return f"needs {what} {span}, and {holder} {found}"


def _bounds(mark: pytest.Mark) -> tuple[Version, Version | None]:
    texts = [*mark.args, *mark.kwargs.values()]
    is_valid = all(isinstance(text, str) and re.fullmatch(r"\d+\.\d+", text) for text in texts)
    if not is_valid or len(mark.args) != 1 or set(mark.kwargs) - {"below"}:
        example = f'{mark.name}("9.0") or {mark.name}("9.0", below="12.0")'
        error = KilnError(f"{mark.name} takes versions in quotes; write {example}", "usage")
        pytest.fail(message_of(error), pytrace=False)
    lowest, *below = map(Version.leading, texts)
    return lowest, below[0] if below else None


def _capability() -> Version:
    return Version(*torch().cuda.get_device_capability())


def _toolkit(tested: KernelUnderTest) -> Version:
    if named := re.search(r"-cu(\d+)(\d)-", tested.variant().name):
        return Version(int(named[1]), int(named[2]))
    return Version.leading(torch().version.cuda)
