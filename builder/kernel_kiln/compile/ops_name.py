"""Keep the op namespace off the command lines, so that a new id recompiles nothing.

`registration.h` reads the name from a symbol that is defined at link time. A source that uses
`TORCH_EXTENSION_NAME` in any other way is compiled a second time, with the real name.
"""

import re
from collections.abc import Iterable

MACRO = "TORCH_EXTENSION_NAME"
DEFERRED_FLAG = f"-D{MACRO}=kiln_deferred_name"

_REGISTRATION = r"(?:(?:STABLE_)?TORCH_LIBRARY(?:_IMPL)?_EXPAND|REGISTER_EXTENSION)"
_SERVED_USE = rf"\b{_REGISTRATION}\s*\(\s*{MACRO}\s*[,)]"
_OWN_REGISTRATION = rf"#\s*define\s+{_REGISTRATION}\b"
# Only comments that start their lines: those cannot be inside an ordinary string.
_COMMENT = r"(?m)^[ \t]*(?://.*|/\*(?s:.*?)\*/)"


def needs_real_name(flags: Iterable[str], texts: Iterable[str]) -> bool:
    """Decide from a unit's flags and the text of its own sources. When in doubt, say yes."""
    if any(MACRO in flag and flag != DEFERRED_FLAG for flag in flags):
        return True
    code = "\n".join(text if 'R"' in text else re.sub(_COMMENT, "", text) for text in texts)
    if MACRO not in code:
        return False
    return bool(re.search(_OWN_REGISTRATION, code)) or MACRO in re.sub(_SERVED_USE, "", code)
