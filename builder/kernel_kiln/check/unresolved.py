"""Which of a library's symbols would be undefined at import, without loading anything."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.toolchain.torch import Torch, wheel_folders

_FROM_PYTHON = re.compile(r"_?Py[A-Z_]")
# Importing Torch loads this for the whole process, with all that it needs, OpenMP included.
# tvm-ffi imports Torch too, where there is one.
_GLOBAL = "libtorch_global_deps.so"


def unresolved(
    library: SharedLibrary, torch: Torch | None, linked: Sequence[Path]
) -> list[str] | None:
    """`linked` are the libraries that the linker read. None if a needed one cannot be found."""
    wanted = {name for name in library.unversioned_imports() if not _FROM_PYTHON.match(name)}
    # conda's Torch links to its libraries, whose own needs lie beside the real files.
    of_torch = [torch.lib, (torch.lib / "libc10.so").resolve().parent] if torch else []
    of_torch += wheel_folders("lib", torch.cuda, torch) if torch and torch.cuda else []
    usual = [*os.environ.get("LD_LIBRARY_PATH", "").split(":"), "/usr/lib64", "/usr/lib"]
    usual.append(f"/usr/lib/{os.uname().machine}-linux-gnu")
    folders = [*of_torch, *(path.parent for path in linked), *(Path(f) for f in usual if f)]
    folders += library.search_folders()
    direct = library.needed()
    pending = [(name, folders) for name in (*direct, _GLOBAL)]
    seen = set()
    is_complete = True
    for name, places in pending:
        if not wanted:
            break
        if name in seen:
            continue
        seen.add(name)
        if provider := _open(name, places):
            wanted -= provider.exported(wanted)
            pending += [(need, provider.search_folders() + folders) for need in provider.needed()]
        elif name in direct:
            is_complete = False
    return sorted(wanted) if is_complete or not wanted else None


def _open(name: str, folders: list[Path]) -> SharedLibrary | None:
    for folder in folders:
        with suppress(OSError, ValueError):
            return SharedLibrary(folder / name)
    return None
