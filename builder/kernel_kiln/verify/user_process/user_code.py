"""Run a user's Python as a module."""

import sys
from functools import cache
from types import ModuleType

from kernel_kiln.util import storage


@cache
def run_source(source: str | bytes, file: str) -> ModuleType:
    """Compiled afresh: bytecode goes by dates, and could be that of an earlier edit."""
    module = ModuleType(f"_kiln_source_{storage.fingerprint(file)[:16]}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module
