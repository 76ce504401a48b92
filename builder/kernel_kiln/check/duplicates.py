"""Find what is registered twice. Torch throws while the library loads, which aborts Python."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kernel_kiln.check.backend_sources import BackendSources
from kernel_kiln.cxx.lexer import blank_literals
from kernel_kiln.util import Diagnostic

_LIBRARY = re.compile(r"\b(?:STABLE_)?TORCH_LIBRARY(?:_EXPAND)?\s*\(\s*(?P<namespace>\w+)\s*,")


def duplicate_registrations(sources: BackendSources) -> Iterator[Diagnostic]:
    libraries: dict[str, list[str]] = defaultdict(list)
    schemas: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for path, active in sources.files.items():
        code = blank_literals(active.code) if "TORCH_LIBRARY" in active.code else ""
        for found in _LIBRARY.finditer(code):
            line = code.count("\n", 0, found.start()) + 1
            if line not in active.doubtful_lines:
                libraries[found["namespace"]] += _copies(sources, f"{path}:{line}")
    for each in sources.registrations:
        if each.schema and each.library and not each.in_doubt:
            schemas[each.library, each.op] += _copies(sources, each.place)
    for namespace, places in libraries.items():
        # A file may give such a macro a value of its own.
        if len(places) > 1 and namespace not in sources.redefined_macros:
            text = "has more than one TORCH_LIBRARY, so loading would abort Python"
            fix = "fix:      make all but one TORCH_LIBRARY_FRAGMENT"
            yield Diagnostic("registered-twice", text, subject=namespace, details=[*places, fix])
    for (namespace, op), places in schemas.items():
        if len(places) > 1 and namespace not in sources.redefined_macros:
            text = "has more than one schema, so loading would abort Python"
            fix = "fix:      remove all but one, or name the overloads, as in op.name(...)"
            yield Diagnostic("registered-twice", text, subject=op or "", details=[*places, fix])


def _copies(sources: BackendSources, place: str) -> list[str]:
    """A header's code is compiled once for each source that includes it."""
    path = place.rpartition(":")[0]
    units = sorted(sources.certain_units(path))
    return [f"at:       {place}{'' if unit == path else f', through {unit}'}" for unit in units]
