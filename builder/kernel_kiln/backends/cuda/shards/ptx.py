"""Take the PTX that cicc writes apart into its top-level items, and put it together again."""

import re
from dataclasses import dataclass
from itertools import pairwise

from kernel_kiln.backends.cuda.shards import UnshardableError

_HEADER_END = ".address_size 64\n\n"
_GLOBL = re.compile(r"\t// \.globl\t.*\n")
_LINKAGE = r"(?:\.(?:visible|weak|extern)[ ])?"
_FUNCTION = rf"{_LINKAGE} \.(?:entry|func) [ ]+ (?:\([^)\n]*\)[ ])? (?P<function>[\w$]+)"
_DEFINITION = re.compile(rf"\n{_FUNCTION}\(", re.VERBOSE)
_DECLARATION = re.compile(
    rf"""
      {_FUNCTION} \n [^;]* ;\n
    | {_LINKAGE} \.(?:global|const|shared)[ ] [^=;\n]*? (?P<variable>[\w$]+)
      (?:\[\d*\])? (?:[ ]=[ ].*)? ;\n
    | //[ ](?P<demoted>[\w$]+)[ ]has[ ]been[ ]demoted\n
    """,
    re.VERBOSE,
)


@dataclass
class Module:
    """Each table has the text of its items by their names, in the file's order."""

    header: str
    prototypes: dict[str, str]
    # A `__shared__` variable that only one function uses is *demoted* into it, and has "" here.
    variables: dict[str, str]
    functions: dict[str, str]
    ending: str

    @classmethod
    def parse(cls, ptx: str) -> "Module":
        """Raise unless every character of the text is understood."""
        header, header_end, body = _GLOBL.sub("", ptx).partition(_HEADER_END)
        ending = body[len(body.rstrip("\n")) + 1 :]
        module = cls(header + header_end, {}, {}, {}, ending)
        definitions = list(_DEFINITION.finditer(body))
        starts = [*(found.start() + 1 for found in definitions), len(body) - len(ending)]
        for item in _DECLARATION.finditer(body, 0, starts[0]):
            if item["function"]:
                module.prototypes[item["function"]] = item[0]
            else:
                name = item["variable"] or item["demoted"]
                module.variables[name] = item[0] if item["variable"] else ""
        for found, (start, end) in zip(definitions, pairwise(starts), strict=False):
            module.functions[found["function"]] = body[start:end]
        if module.text() != ptx or not all(map(_is_whole, module.functions.values())):
            raise UnshardableError("its PTX has something that Kiln does not know")
        return module

    def text(self) -> str:
        parts = [self.header, *self.prototypes.values()]
        for name, line in self.variables.items():
            parts.append(line or f"// {name} has been demoted\n")
        parts.append("\n")
        for index, (name, function) in enumerate(self.functions.items()):
            if function.startswith(".visible"):
                # That of the first function comes before all declarations.
                parts.insert(len(parts) if index else 1, f"\t// .globl\t{name}\n")
            parts.append(function)
        return "".join([*parts, self.ending])


def is_kernel(function: str) -> bool:
    return ".entry " in function[: len(".visible .entry ")]


def kernel_texts(ptx: str) -> dict[str, str]:
    """By their names. This takes any PTX, and so a text may go on beyond its kernel."""
    definitions = list(_DEFINITION.finditer(ptx))
    offsets = pairwise([*(found.start() for found in definitions), len(ptx)])
    return {
        found["function"]: ptx[start:end]
        for found, (start, end) in zip(definitions, offsets, strict=False)
        if ".entry " in found[0]
    }


def _is_whole(function: str) -> bool:
    """Inline assembly may have lines that look like the start of another function."""
    is_closed = function.count("// begin inline asm") == function.count("// end inline asm")
    return is_closed and function.endswith("\n}\n")
