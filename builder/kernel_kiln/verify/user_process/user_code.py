"""Run a user's Python as a module, and describe what it raises."""

import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from kernel_kiln.util import storage


@cache
def run_source(source: str | bytes, file: str) -> ModuleType:
    """Cached bytecode is not used: it goes by modification times, so may miss a quick edit."""
    module = ModuleType(f"_kiln_source_{storage.fingerprint(file)[:16]}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def error_summary(error: BaseException) -> str:
    first = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


def failing_line(error: BaseException, path: Path) -> int:
    """The innermost line of `path` in the traceback, or else that of a syntax error."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return (lines[-1] if lines else getattr(error, "lineno", None)) or 1
