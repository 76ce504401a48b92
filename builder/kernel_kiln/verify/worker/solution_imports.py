"""Let a Python solution's files import each other by plain name.

`sys.path` cannot do that: a file called kernels.py would be shadowed by the loader, one called
random.py would shadow the real one everywhere, and a file imported both ways would run twice.
"""

import builtins
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_NEVER_OWN = {*sys.stdlib_module_names, "numpy", "tilelang", "torch", "triton"}


def allow_plain_imports(package: str, folder: Path) -> None:
    """From now on, the modules of `package`, which lies in `folder`, find each other first."""
    usual = builtins.__import__

    def holder_of(name: str, importer: str, beside: str) -> str | None:
        """The package with the solution's own module `name`: the importer's, or the top one."""
        for holder in (beside, package):
            path = folder.joinpath(*holder.removeprefix(package).split("."), name)
            is_there = path.with_name(f"{name}.py").is_file() or any(path.rglob("*.py"))
            # A file may be called after the library that it wraps.
            is_itself = f"{holder}.{name}" == importer != beside
            if is_there and not is_itself:
                return holder
        return None

    def own_first(
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        scope, top = globals or {}, name.partition(".")[0]
        beside = str(scope.get("__package__"))
        is_ours = f"{beside}.".startswith(f"{package}.") and not level and top not in _NEVER_OWN
        holder = holder_of(top, scope["__name__"], beside) if is_ours else None
        if holder is None:
            return usual(name, globals, locals, fromlist, level)
        module = usual(f"{holder}.{name}", globals, locals, fromlist, 0)
        return module if fromlist else sys.modules[f"{holder}.{top}"]

    builtins.__import__ = own_first
