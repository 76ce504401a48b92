"""Run tests on a build that has a sanitizer, and show what that reports."""

import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kernel_kiln.binary.sanitizers import sanitizers_among
from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.util import Diagnostic, show

_OPTIONS = {
    # Python frees little at its end, and CUDA maps memory in the gap.
    "ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
    "LSAN_OPTIONS": "",
}


@contextmanager
def sanitizing(variants: list[Path], env: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the environment for pytest. It captures standard error, and loses that in a crash."""
    preloads, has_sanitizer = [], False
    for path in (path for variant in variants for path in variant.glob("*.so")):
        with suppress(ValueError):
            library = SharedLibrary(path)
            for sanitizer in sanitizers_among(library.needed()):
                has_sanitizer = True
                places = (folder / sanitizer.soname for folder in library.search_folders())
                found = next(filter(Path.is_file, places), sanitizer.soname)
                preloads += [str(found)] if sanitizer.must_come_first else []
    if not has_sanitizer:
        yield dict(env)
        return
    with tempfile.TemporaryDirectory(prefix="kiln-sanitizer-") as folder:
        changed = dict(env)
        for name, options in _OPTIONS.items():
            changed[name] = ":".join([options, f'log_path="{folder}/report"', env.get(name, "")])
        if preloads:
            # A runtime can watch exceptions only if the C++ library is there when it starts.
            names = [*dict.fromkeys(preloads), "libstdc++.so.6", env.get("LD_PRELOAD", "")]
            changed["LD_PRELOAD"] = " ".join(names).strip()
        yield changed
        reports = "".join(
            path.read_text(errors="replace") for path in sorted(Path(folder).iterdir())
        )
    if reports:
        sys.stderr.write(f"\n{reports}")
        show(Diagnostic("sanitizer", "a sanitizer stopped the tests; its report is above"))
