"""Compare the GPU code in a variant's libraries with what its metadata lists."""

from collections.abc import Iterator

from kernel_kiln.util import Diagnostic
from kernel_kiln.variant.metadata import METADATA_FILE


def architectures(found: set[str], listed: list[str]) -> Iterator[Diagnostic]:
    # `9.0+PTX` stands for both machine code and PTX.
    expected = {*listed, *(arch.removesuffix("+PTX") for arch in listed)}
    problems = []
    if missing := expected - found:
        problems.append(f"lists {' '.join(sorted(missing))}, for which there is no code")
    if extra := found - expected:
        problems.append(f"does not list {' '.join(sorted(extra))}, for which there is code")
    if problems:
        message = f"backend.archs {', and '.join(problems)}"
        hint = "choose architectures with cuda-capabilities, not with flags, and build again"
        yield Diagnostic("architectures", message, hint=hint, place=METADATA_FILE)
