"""Keep the op namespace off the command lines, so that a new id recompiles nothing.

`registration.h` reads the name from a symbol that is defined at link time, and `stamp.cpp` gives
a pybind11 module its name. A source that uses the name's macro in any other way is compiled a
second time, with the real name.
"""

import re
from collections.abc import Collection

from kernel_kiln.cxx.lexer import COMMENT_OR_LITERAL

TORCH_MACRO, TVM_FFI_MACRO = "TORCH_EXTENSION_NAME", "TVM_FFI_EXTENSION_NAME"
PLACEHOLDER = "kiln_deferred_name"

_REGISTRATION = r"(?:(?:STABLE_)?TORCH_LIBRARY(?:_IMPL)?_EXPAND|REGISTER_EXTENSION|PYBIND11_MODULE)"
# The name as the first argument of one of those macros.
_HANDLED_USE = rf"\b{_REGISTRATION}\s*\(\s*{TORCH_MACRO}\s*[,)]"
_OWN_REGISTRATION = rf"#\s*define\s+{_REGISTRATION}\b"


def name_flag(macro: str, name: str = PLACEHOLDER) -> str:
    return f"-D{macro}={name}"


def deferred_macro(command: Collection[str]) -> str | None:
    """The macro that holds the placeholder, or None if the command has the real name."""
    return next((m for m in (TORCH_MACRO, TVM_FFI_MACRO) if name_flag(m) in command), None)


def needs_real_name(flags: Collection[str], texts: Collection[str]) -> bool:
    """Decide from a unit's flags and the text of its own sources. When in doubt, say yes."""
    macro = deferred_macro(flags)
    if not macro or any(macro in flag and flag != name_flag(macro) for flag in flags):
        return True
    if not any(macro in text for text in texts):
        return False
    code = "\n".join(COMMENT_OR_LITERAL.sub(_drop_if_sure_comment, text) for text in texts)
    if macro not in code:
        return False
    return bool(re.search(_OWN_REGISTRATION, code)) or macro in re.sub(_HANDLED_USE, "", code)


def _drop_if_sure_comment(found: re.Match[str]) -> str:
    """One that starts its line is a comment even if the lexer has misread a quote before it."""
    line_start = found.string.rfind("\n", 0, found.start()) + 1
    is_first = not found.string[line_start : found.start()].strip()
    return "" if found["comment"] and is_first else found[0]
