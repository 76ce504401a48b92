"""A source's device code as one text, which is equal for two builds only if that code is.

It comes from nvcc's `.gpu` file, in which cicc's front end writes out all device code as C. What
differs between two Torches without affecting the code is taken out: positions, and unused types.
"""

import re
from collections import defaultdict

from kernel_kiln.cxx.lexer import words_in

_LINE_MARKER = re.compile(r"\n# \d+.*")
# Local variables are named after their line, and the rest are counted through the host's code too.
_NUMBERED_NAME = re.compile(r"(?P<kind>__cuda_local_var_|__[TC])\d+(?:_\d+)?")
# Types come before all functions and variables.
_END_OF_TYPES = re.compile(r"___device__|__var_used__|\bextern\b|\Z")
# Only the plainest forms, whose names are sure. Any other declaration counts as used.
_TYPE = re.compile(
    r"""\n(?: (?:struct|union)[ ](?P<tag>\w+) (?:[ ]\{[^{}]*\})?
            | enum[ ](?P<enum> \w+ [^{};]* \{[^{}]*\} )
            | typedef[ ][\w *]*[ *](?P<alias>\w+) (?:\[\d+\])*
        );(?=\n)""",
    re.VERBOSE,
)


def device_code(lowered: str) -> str:
    numbers: dict[str, int] = {}

    def renumbered(found: re.Match[str]) -> str:
        return f"{found['kind']}{numbers.setdefault(found[0], len(numbers))}"

    return _NUMBERED_NAME.sub(renumbered, _without_unused_types(_LINE_MARKER.sub("", lowered)))


def _without_unused_types(text: str) -> str:
    end = next(_END_OF_TYPES.finditer(text)).start()
    types, code = text[:end], text[end:]
    declarations = defaultdict(list)
    for found in _TYPE.finditer(types):
        for name in _names_of(found):
            declarations[name].append(found[0])
    used = set(words_in(_TYPE.sub("", types), code))
    pending = list(used)
    while pending:
        new = set(words_in(*declarations.pop(pending.pop(), ()))) - used
        used |= new
        pending += new
    return _TYPE.sub(lambda t: "" if used.isdisjoint(_names_of(t)) else t[0], types) + code


def _names_of(declaration: re.Match[str]) -> list[str]:
    return re.findall(r"\b[A-Za-z_]\w*", declaration[declaration.lastgroup or 0])
