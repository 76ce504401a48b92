"""Keep the op namespace off the command lines, so that a new id recompiles nothing.

`registration.h` reads the name from a symbol that is defined at link time, and `stamp.cpp` gives
a pybind11 module its name. Kiln's wrappers of Torch's `library.h` do the same for Torch's own
macros. A source that uses the name's macro in any other way is compiled again, with the real name.
"""

import re
from collections.abc import Collection

from kernel_kiln.cxx.lexer import COMMENT_OR_LITERAL
from kernel_kiln.util import resources

TORCH_MACRO, TVM_FFI_MACRO = "TORCH_EXTENSION_NAME", "TVM_FFI_EXTENSION_NAME"
# `load` and `load_inline` give TORCH_EXTENSION_NAME the caller's name. No source uses their id.
EXTENSION_MACRO = "KILN_EXTENSION_ID"
PLACEHOLDER = "kiln_deferred_name"

_REGISTRATION = r"(?:(?:STABLE_)?TORCH_LIBRARY(?:_IMPL)?_EXPAND|REGISTER_EXTENSION|PYBIND11_MODULE)"
WRAPPERS = resources.CMAKE / "include/wrappers"
# Each of these is handled only in a source that did read its wrapper.
_WRAPPED = {
    f"{WRAPPERS}/torch/library.h": r"TORCH_LIBRARY_(?:FRAGMENT|IMPL)",
    f"{WRAPPERS}/torch/csrc/stable/kiln_macros.h": r"STABLE_TORCH_LIBRARY_(?:FRAGMENT|IMPL)",
}


def name_flag(macro: str, name: str = PLACEHOLDER) -> str:
    return f"-D{macro}={name}"


def deferred_macro(command: Collection[str]) -> str | None:
    """The macro that holds the placeholder, or None if the command has the real name."""
    macros = (TORCH_MACRO, TVM_FFI_MACRO, EXTENSION_MACRO)
    return next((macro for macro in macros if name_flag(macro) in command), None)


def needs_real_name(
    flags: Collection[str], texts: Collection[str], read: Collection[str] = ()
) -> bool:
    """Decide from a unit's flags, its own texts and the files that it read. In doubt, say yes."""
    macro = deferred_macro(flags)
    if not macro or any(macro in flag and flag != name_flag(macro) for flag in flags):
        return True
    if not any(macro in text for text in texts):
        return False
    code = "\n".join(COMMENT_OR_LITERAL.sub(_drop_if_sure_comment, text) for text in texts)
    if macro not in code:
        return False
    handled = "|".join(
        [_REGISTRATION, *(names for path, names in _WRAPPED.items() if path in read)]
    )
    if re.search(rf"#\s*define\s+(?:{handled})\b", code):
        return True
    return macro in re.sub(rf"\b(?:{handled})\s*\(\s*{TORCH_MACRO}\s*[,)]", "", code)


def _drop_if_sure_comment(found: re.Match[str]) -> str:
    """One that starts its line is a comment even if the lexer has misread a quote before it."""
    line_start = found.string.rfind("\n", 0, found.start()) + 1
    is_first = not found.string[line_start : found.start()].strip()
    return "" if found["comment"] and is_first else found[0]
