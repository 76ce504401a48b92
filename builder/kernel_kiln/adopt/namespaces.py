"""Move the ops that a project registers into the kernel's own namespace."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kernel_kiln.adopt.code_files import CodeFiles
from kernel_kiln.adopt.edits import Edit, applied, removal
from kernel_kiln.adopt.outline import Outline, arguments, closing, outline_of

_NAME = "TORCH_EXTENSION_NAME"
_LIBRARY = re.compile(
    r"""(?x) \b(?P<macro>(STABLE_)?TORCH_LIBRARY (?P<kind>_IMPL|_FRAGMENT)? (?P<expand>_EXPAND)? )
         \s* \( \s* (?P<namespace>\w+) \s* ,"""
)
# The older way, which names the namespace in each op.
_REGISTRY = re.compile(
    r"""(?x) \b(static\s+)? (const\s+)? (auto|[\w:]*RegisterOperators) \s+ \w+ \s* = \s*
         [\w:]*RegisterOperators \s* (?=\()"""
)
_OLD_OP = re.compile(r'(?:\.\s*(?:op|schema)|RegisterOperators)\s*\(\s*"(\w+)::(\w+)')
_DEF = re.compile(r'\.\s*def\s*\(\s*(?:TORCH_SELECTIVE_\w+\s*\(\s*)?"\s*(?:\w+::)?(\w+)')
# Extending these means overriding Torch, so their names must stay.
TORCHS_OWN = {"aten", "prim", "prims", "quantized", "c10d", "_"}


class Registered(NamedTuple):
    # Those that Python code knew the library's ops by, and that are now the kernel's id.
    moved_namespaces: frozenset[str]
    # The ops that each file defines, and whether it does so in every build.
    ops: dict[str, dict[str, bool]]


def move_ops(files: CodeFiles, in_python: Mapping[str, set[str]]) -> Registered:
    """`in_python` are the ops that the package defines, by their namespaces."""
    outlines = {path: outline_of(text) for path, text in files.texts.items()}
    by_namespace: dict[str, set[str]] = defaultdict(set)
    by_file: dict[str, dict[str, bool]] = defaultdict(dict)
    for path, outline in outlines.items():
        for namespace, op, offset in _defined_ops(outline):
            by_namespace[namespace].update([op] if op else [])
            by_file[path] |= {op: not outline.is_conditional(offset)} if op else {}
    fixed = by_namespace.keys() - {_NAME}
    macros = {name for outline in outlines.values() for name in outline.macros}
    ops = [op for names in by_namespace.values() for op in names]
    # Two namespaces may define one op, and a macro's value is unknown.
    is_certain = len(ops) == len(set(ops)) and not any(n in macros or n.isupper() for n in fixed)
    has_own_header = any(path.rpartition("/")[2] == "registration.h" for path in outlines)
    moved = set(fixed) if is_certain else set()
    for namespace, own in sorted(in_python.items()):
        # A Python op often wraps a C++ one of the same name.
        if namespace not in by_namespace and own.isdisjoint(ops):
            moved.add(namespace)
            ops += own
    blocks = [found for each in outlines.values() for found in _LIBRARY.finditer(each.code)]
    # A namespace has only one TORCH_LIBRARY, and any number of fragments.
    heads = [b for b in blocks if not b["kind"] and b["namespace"] in (*moved, _NAME)]
    as_fragments = len(heads) > 1 or has_own_header
    for path, outline in outlines.items():
        edits = [*_block_edits(outline, moved, as_fragments=as_fragments), *_dummy_modules(outline)]
        text = applied(outline.text, [*edits, *_registry_edits(outline, moved)])
        text = applied(text, _name_edits(outline_of(text), set() if has_own_header else moved))
        if any(edit.text == "_EXPAND" for edit in edits) or _stringifies(text, outline.text):
            text = outline_of(text).with_include("registration.h")
        files.texts[path] = text
    if _NAME in by_namespace:
        moved |= {module.name.rpartition(".")[2] for module in files.modules}
    _add_todos(files, fixed | moved)
    return Registered(frozenset(moved), by_file)


def _defined_ops(outline: Outline) -> Iterator[tuple[str, str, int]]:
    """Each namespace, op and offset. A block also gives its namespace once without an op."""
    for block in _LIBRARY.finditer(outline.code):
        if block["kind"] != "_IMPL" and block["namespace"] not in TORCHS_OWN:
            yield block["namespace"], "", block.start()
            opening = outline.bare.find("{", block.end())
            for op in _DEF.finditer(outline.code, opening, closing(outline.bare, opening)):
                yield block["namespace"], op[1], op.start()
    if "RegisterOperators" in outline.bare:
        for op in _OLD_OP.finditer(outline.code):
            if op[1] not in TORCHS_OWN:
                yield op[1], op[2], op.start()


def _block_edits(
    outline: Outline, moved: Collection[str], *, as_fragments: bool
) -> Iterator[Edit[str]]:
    for block in _LIBRARY.finditer(outline.uncommented):
        is_definition = outline.uncommented[: block.start()].rstrip().endswith("define")
        if block["namespace"] not in (*moved, _NAME) or is_definition:
            continue
        yield Edit(*block.span("namespace"), _NAME)
        end = block.end("macro")
        if as_fragments and not block["kind"]:
            yield Edit(end - len(block["expand"] or ""), end, "_FRAGMENT")
        # Kiln's version of the macros for fragments and implementations expands the name already.
        elif not (as_fragments or block["kind"] == "_FRAGMENT" or block["expand"]):
            yield Edit(end, end, "_EXPAND")


def _registry_edits(outline: Outline, moved: Collection[str]) -> Iterator[Edit[str]]:
    """From `static auto registry = RegisterOperators().op("ns::f", &f);` to a fragment."""
    bare, text = outline.bare, outline.text
    for registry in _REGISTRY.finditer(bare):
        calls, opening = [], registry.end()
        while True:
            calls.append([text[start:end].strip() for start, end in arguments(bare, opening)])
            end = closing(bare, opening) + 1
            if not (call := re.compile(r"\s*\.\s*op\s*\(").match(bare, end)):
                break
            opening = call.end() - 1
        calls = [call for call in calls if call != [""]]
        last = re.compile(r"\s*;").match(bare, end)
        are_plain = all(
            len(call) == 2 and call[0][1:].partition("::")[0] in moved for call in calls
        )
        has_directive = re.search(r"(?m)^\s*#", text[registry.start() : end])
        is_outermost = any(each.start == registry.start() for each in outline.declarations)
        if (
            last
            and are_plain
            and is_outermost
            and not has_directive
            and "::options" not in str(calls)
        ):
            lines = [f"  m.def({name}, {function});\n" for name, function in calls]
            block = f"TORCH_LIBRARY_FRAGMENT({_NAME}, m) {{\n{''.join(lines)}}}"
            yield Edit(registry.start(), last.end(), block)


def _name_edits(outline: Outline, moved: Collection[str]) -> Iterator[Edit[str]]:
    """A library adds its namespace itself. Elsewhere, an op's name needs the kernel's id."""
    named = rf"""(?x) ( (?P<in_library> \.\s*(def|impl) | TORCH_SELECTIVE_(SCHEMA|NAME) )
        | \.\s*(op|schema) | RegisterOperators | findSchemaOrThrow | findSchema | findOp )
        \s* \( [\s{{]* (?P<start> "({"|".join(moved) or "(?!)"})::) """
    for found in re.finditer(named, outline.uncommented):
        yield Edit(*found.span("start"), '"' if found["in_library"] else f'STRINGIFY({_NAME}) "::')


def _stringifies(new: str, old: str) -> bool:
    return new.count(f"STRINGIFY({_NAME})") > old.count(f"STRINGIFY({_NAME})")


def _dummy_modules(outline: Outline) -> Iterator[Edit[str]]:
    """An empty module only let Python import the library. Kiln defines that one."""
    if "METH_" not in outline.bare:
        for each in outline.declarations:
            is_whole = not re.search(r"(?m)^\s*#", outline.text[each.start : each.end])
            adds = re.search(r"\bPyModule_Add|\b(?!Py|return)\w+\s*\(", each.body or "")
            if each.name.startswith("PyInit_") and is_whole and not adds:
                yield removal(outline.text, each.start, each.end)


def _add_todos(files: CodeFiles, namespaces: set[str]) -> None:
    names = "|".join(sorted(namespaces)) or "(?!)"
    advice = {
        rf"TORCH_LIBRARY\w*\s*\(\s*({names})\s*,": (
            "the op namespace {} is fixed; write TORCH_LIBRARY_FRAGMENT or TORCH_LIBRARY_IMPL with "
            "TORCH_EXTENSION_NAME, give each op a name of its own, and use ._ops in Python"
        ),
        rf'"({names})::\w+[."(]': (
            'if this names an op, write STRINGIFY(TORCH_EXTENSION_NAME) "::..." in place of {}'
        ),
        rf"\.classes\.({names})\.": (
            'write "..." STRINGIFY(TORCH_EXTENSION_NAME) "..." in place of {}, with registration.h'
        ),
        r"\b(PyInit_\w+)\s*\(": (
            "remove {}, which nothing calls now: Kiln defines the module. "
            "If that module has functions, register them as ops"
        ),
        r"\.\s*(set_python_module|impl_abstract_pystub)\s*\(": (
            "remove {}: a loaded kernel has another module name, so torch.compile would fail"
        ),
    }
    for path, text in files.texts.items():
        outline = outline_of(text)
        for pattern, todo in advice.items():
            for found in re.finditer(pattern, outline.code):
                files.add_todo(path, text[found.start() : found.end() + 40], todo.format(found[1]))
