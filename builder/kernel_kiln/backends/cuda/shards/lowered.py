"""Read the file's device code as cicc's front end lowers it to C, in nvcc's `.gpu` file.

It has every variable and function of the whole file, in the order of the whole file's PTX.
"""

import codecs
import re
from functools import cached_property
from itertools import pairwise

from kernel_kiln.cxx.lexer import words_in

_DECLARATION = re.compile(r"\n(?:static  __|extern  __|.*(?:___device__\(|__global__ __var_)).*")
_DEFINITION = re.compile(
    r"""\n .*? (?: ___device__\( | __global__[ ]__var_used__ )
        .*? \b(?P<name>\w+) \( (?: void\)\{ )? (?=\n)""",
    re.VERBOSE,
)
# The front end's variable for `__func__` or `__PRETTY_FUNCTION__`, which has no name in PTX.
_FUNCTION_NAME = re.compile(r'__var_used__ const char (?P<name>__T\d+)\[\d+\] = "(?P<text>.*)";\n')


def count_kernels(lowered: bytes) -> int:
    """Each is declared and then defined. The file may still lack its last lines."""
    return (lowered.count(b"__global__ __var_used__ ") + 1) // 2


class Lowered:
    def __init__(self, text: str) -> None:
        self._text = text
        declared = dict.fromkeys(words_in(*_DECLARATION.findall(text)))
        # Each name's place among the declarations.
        self.order = {name: index for index, name in enumerate(declared)}

    def strings_for(self, function: str, content: bytes) -> set[str]:
        """The `__func__` variables with this content that a function or its callees use."""
        reached, pending = {function}, [function]
        while pending:
            new = self._uses.get(pending.pop(), set()) - reached
            reached |= new
            pending += new
        return {name for name in reached if self._function_names.get(name) == content}

    @cached_property
    def _function_names(self) -> dict[str, bytes]:
        return {
            found["name"]: codecs.decode(found["text"], "unicode_escape").encode("latin-1")
            for found in _FUNCTION_NAME.finditer(self._text)
        }

    @cached_property
    def _uses(self) -> dict[str, set[str]]:
        """The declared names in each function's body."""
        definitions = list(_DEFINITION.finditer(self._text))
        offsets = pairwise([*(found.start() for found in definitions), len(self._text)])
        return {
            found["name"]: self.order.keys() & set(words_in(self._text[start:end]))
            for found, (start, end) in zip(definitions, offsets, strict=False)
        }
