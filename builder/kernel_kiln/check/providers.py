"""Name the library that has an undefined symbol, so that nobody is told to write it."""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kernel_kiln.binary.symbols import SharedLibrary, show_symbols
from kernel_kiln.util import Diagnostic

# What the compiler itself calls, by the flag that makes it do so and that links the runtime.
_RUNTIMES = {
    r"__asan_": "-fsanitize=address",
    r"__ubsan_": "-fsanitize=undefined",
    r"__tsan_": "-fsanitize=thread",
    r"__gcov_|llvm_gcda_|llvm_gcov_": "--coverage",
    r"__llvm_profile_": "-fprofile-instr-generate",
    r"GOMP_|omp_[gs]et_": "-fopenmp",
    r"__kmpc_": "-fopenmp (with clang)",
}
_LIBRARY = re.compile(r"lib(?P<name>.+?)\.(?:a|so(?P<version>\.[\d.]+)?)")
_ARCHIVE_INDEX = b"!<arch>\n/ "


def provided(
    symbols: Sequence[str], own: Iterable[Path], folders: Iterable[Path], root: Path
) -> tuple[list[Diagnostic], list[str]]:
    """Return a problem for each library that has some of the symbols, and the other symbols.

    `own` are the project's libraries, and `folders` are where a name in `libraries` is looked for.
    """
    left, problems = set(symbols), []

    def note(found: set[str], subject: str, fix: str) -> None:
        left.difference_update(found)
        message = f"it has {show_symbols(found)}"
        problems.append(Diagnostic("missing-library", message, hint=fix, subject=subject))

    for start, flag in _RUNTIMES.items():
        if found := {symbol for symbol in left if re.match(start, symbol)}:
            note(found, f"the runtime of {flag}", "add that flag to link-flags")
    for path in own:
        if found := _defined_in(root / path, left):
            note(found, str(path), f'add "{path}" to libraries')
    for path, name, has_only_runtime in _libraries_in(folders):
        if left and (found := _defined_in(path, left)):
            fix = f'add "{name}" to libraries'
            note(
                found,
                path.name,
                f"install its development files, and {fix}" if has_only_runtime else fix,
            )
    return problems, sorted(left)


def _libraries_in(folders: Iterable[Path]) -> Iterator[tuple[Path, str, bool]]:
    """Shared ones first, and the shortest name first: libcublas before libcublasLt."""
    for folder in dict.fromkeys(map(Path.resolve, folders)):
        named = [match for p in folder.glob("lib*") if (match := _LIBRARY.fullmatch(p.name))]
        named.sort(key=lambda m: (m[0].endswith(".a"), bool(m["version"]), len(m[0]), m[0]))
        for match in named:
            is_wheel = folder.match("nvidia/*/lib") or folder.match("torch/lib")
            yield folder / match[0], match["name"], bool(match["version"]) and not is_wheel


def _defined_in(path: Path, symbols: set[str]) -> set[str]:
    with suppress(OSError, ValueError, struct.error):
        if path.suffix != ".a":
            return SharedLibrary(path).exported(symbols)
        with path.open("rb") as archive:
            # The first member's header ends with its size. It has a count, offsets, and the names.
            header = archive.read(68)
            index = archive.read(int(header[56:66])) if header.startswith(_ARCHIVE_INDEX) else b""
        names = index[4 + 4 * int.from_bytes(index[:4]) :].decode("latin-1")
        return symbols.intersection(names.split("\0"))
    return set()
