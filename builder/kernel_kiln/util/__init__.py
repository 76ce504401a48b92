"""Plumbing that knows nothing of kernels. The names that most files need are offered here."""

from kernel_kiln.util.console import plural, say, show, some_of, warn
from kernel_kiln.util.diagnostics import Diagnostic, KilnError, diagnostic_of
from kernel_kiln.util.digests import Digests
from kernel_kiln.util.state import STATE_FOLDER, BuildState, UnitFile, UserCache
from kernel_kiln.util.versions import Version

__all__ = [
    "STATE_FOLDER",
    "BuildState",
    "Diagnostic",
    "Digests",
    "KilnError",
    "UnitFile",
    "UserCache",
    "Version",
    "diagnostic_of",
    "plural",
    "say",
    "show",
    "some_of",
    "warn",
]
