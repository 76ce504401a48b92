"""Let a library call the CUDA driver's functions, and still load on a machine with no driver."""

import re
from collections.abc import Iterable
from pathlib import Path

# The headers that declare the driver's functions.
HEADERS = ("cuda.h", "cudaProfiler.h", "cudaGL.h", "cudaEGL.h")
# The headers add these suffixes with macros.
_FUNCTION = re.compile(r"(?P<base>cu[A-Z]\w*?)(?:_v\d+)?(?:_pt[ds][sz])?")


def driver_definitions(imports: Iterable[str], headers: Iterable[Path]) -> str:
    """C++ that defines those of `imports` that are the driver's. Empty if there are none."""
    found = [match for match in map(_FUNCTION.fullmatch, sorted(imports)) if match]
    if not found:
        return ""
    # Another such name is a function that the user has yet to write.
    declared = "".join(header.read_text(errors="replace") for header in headers)
    names = [match[0] for match in found if re.search(rf"\b{match['base']}\b", declared)]
    forwarding = Path(__file__).with_suffix(".cpp").read_text()
    return (
        forwarding + "".join(f"KILN_DRIVER_FUNCTION({name})\n" for name in names) if names else ""
    )
