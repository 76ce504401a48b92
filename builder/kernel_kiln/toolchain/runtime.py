"""The shared libraries that this Python really loads, which may be older than the compiler's."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.toolchain.fixes import export
from kernel_kiln.toolchain.host import HostCompiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util import Diagnostic, KilnError
from kernel_kiln.util.process import capture

# One process has one copy of each, and the framework loads it before any kernel.
RUNTIMES = ("libstdc++.so.6", "libgcc_s.so.1", "libm.so.6", "libc.so.6")
_PRINT_LOADED = """
import ctypes, sys
for name in sys.argv[1:]:
    ctypes.CDLL(name)
print(open("/proc/self/maps").read())
"""


def loaded_runtimes(probes: Probes, framework_library: Path) -> dict[str, Path]:
    """Load that small library as importing the framework does, and see what came with it."""

    def probe() -> tuple[dict[str, Any], list[str]]:
        command = [sys.executable, "-IS", "-c", _PRINT_LOADED, str(framework_library), *RUNTIMES]
        try:
            maps = capture(command)
        except KilnError:
            maps = ""
        paths = sorted(set(re.findall(r"(?m) (/.*)$", maps)))
        found = {name: path for name in RUNTIMES for path in paths if _is_file_of(name, path)}
        return {"paths": found}, [*found.values(), "/etc/ld.so.cache"]

    loader = [os.environ.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD")]
    answer = probes.ask(["runtimes", sys.executable, str(framework_library), *loader], probe)
    return {name: Path(path) for name, path in answer["paths"].items()}


def _is_file_of(soname: str, path: str) -> bool:
    """Such as libstdc++.so.6.0.30, or an older glibc's libc-2.28.so."""
    stem = re.escape(soname.partition(".")[0])
    return bool(re.fullmatch(rf"{stem}(-[\d.-]+)?\.so[.\d]*", Path(path).name))


def missing_versions(wanted: Iterable[str], loaded: Path) -> list[str]:
    """The newest of each family, such as GLIBCXX, that `loaded` does not define."""
    missing = set(wanted) - SharedLibrary(loaded).defined_versions()
    ordered = sorted(missing, key=lambda name: [int(part) for part in re.findall(r"\d+", name)])
    return sorted({name.partition("_")[0]: name for name in ordered}.values())


def compilers_copy(cxx: HostCompiler, soname: str) -> Path | None:
    """The one that it links against."""
    for name in (soname.partition(".so")[0] + ".so", soname):
        path = Path(capture([cxx.path, f"-print-file-name={name}"]).strip())
        try:
            SharedLibrary(path)
        except (OSError, ValueError):
            continue
        return path.resolve()
    return None


def too_old(user: str, versions: list[str], loaded: Path, newer: Path | None) -> Diagnostic:
    cause = f"{user} needs {' and '.join(versions)}, which this Python's {loaded} lacks"
    hint = "name an older compiler in CXX"
    if newer is None or loaded.name.startswith(("libc.", "libc-", "libm.", "libm-")):
        return Diagnostic("c++-runtime", cause, hint=hint)
    if (loaded.parents[1] / "conda-meta").is_dir():
        # conda's Python looks in its own folder before LD_LIBRARY_PATH.
        command = f"conda install --prefix {loaded.parents[1]} -c conda-forge libstdcxx libgcc"
    else:
        command = export("LD_LIBRARY_PATH", newer.parent) + "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    return Diagnostic("c++-runtime", cause, command, hint)
