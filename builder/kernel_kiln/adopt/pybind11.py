"""Turn what a PYBIND11_MODULE binds into registered ops, and leave what cannot be one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from kernel_kiln.adopt.code_files import CodeFiles, Module
from kernel_kiln.adopt.edits import Edit, applied, removal
from kernel_kiln.adopt.outline import closing, outline_of
from kernel_kiln.adopt.signatures import GIL_RELEASE
from kernel_kiln.adopt.statements import PYBIND11_NAMES, Bound, Reader, Statement

# Holds the one PYBIND11_MODULE of a project that had several.
PYTHON_MODULE = "csrc/python_module.cpp"
_BLOCK = re.compile(r"\bPYBIND11_MODULE\s*\(\s*\w+\s*,\s*(?P<module>\w+)(?P<more>[^{;]*)\)\s*\{")
_USES_PYBIND11 = re.compile(
    r"\bpy\s*::|\bnamespace\s+py\b|\bpybind11\b|\bPYBIND11_\w+|\bTHP[A-Z]\w+"
)
# Under cpp_extension, torch/torch.h includes torch/extension.h.
_HEADER = re.compile(
    r"""(?mx) ^[ \t]* \# [ \t]* include [ \t]* (?P<name>
        [<"] (?: (?P<torch> torch/(extension|torch|python|csrc/utils/pybind)\.h )
               | pybind11/[\w/]+\.h ) [>"] )"""
)
_STAYS = "so it stays with pybind11, which only a development build can have"


@dataclass
class Block:
    """One PYBIND11_MODULE."""

    path: str
    head: re.Match[str]
    statements: list[Statement]
    # The first extension that has it.
    owner: Module
    prefix: str = ""
    # Where its pybind11 part lies in `ops`, if that is not at the top.
    submodule: str = ""

    @property
    def ops(self) -> list[Bound]:
        return [bound for each in self.statements if not each.obstacle for bound in each.bound]

    @property
    def keeps_pybind11(self) -> bool:
        return any(each.obstacle for each in self.statements)

    def op_name(self, bound: Bound) -> str:
        return f"{self.prefix}{'get_' if bound.is_constant else ''}{bound.name}"


@dataclass
class Bindings:
    blocks: list[Block] = field(default_factory=list)
    # Whether the sources still use pybind11, so that no release can be made.
    keeps_pybind11: bool = False


def convert_bindings(files: CodeFiles, taken: Collection[str], *, may_use_aten: bool) -> Bindings:
    """`taken` are the names of the ops that the project registers already."""
    blocks = list(_read_blocks(files))
    for statement in (each for block in blocks for each in block.statements):
        if statement.bound and not may_use_aten:
            statement.obstacle = f"{statement.bound[0].name} is built for Torch's stable ABI"
    _choose_names(blocks, taken, has_several=len(files.modules) > 1)
    edits: dict[str, set[Edit[str]]] = defaultdict(set)
    needs_header = set()
    for block in blocks:
        edits[block.path].add(_rewritten(block, files.texts[block.path]))
        needs_header.update([block.path] if block.ops else [])
        for statement in block.statements:
            if statement.obstacle:
                code = files.texts[block.path][statement.start : statement.end]
                files.add_todo(block.path, code, f"{statement.obstacle}, {_STAYS}")
                continue
            for path, more in statement.helpers.items():
                edits[path] |= more
                needs_header.add(path)
    for path, changes in edits.items():
        files.texts[path] = applied(files.texts[path], changes)
    for path in needs_header:
        files.texts[path] = outline_of(files.texts[path]).with_include(
            files.add_header("bind_ops.h")
        )
    if parts := list(dict.fromkeys(block.submodule for block in blocks if block.submodule)):
        files.added[PYTHON_MODULE] = _python_module(parts)
    keeps_pybind11 = any(block.keeps_pybind11 for block in blocks) or not _drop_pybind11(files)
    if keeps_pybind11 and any(block.ops for block in blocks):
        _release_gil_once(files)
    return Bindings(blocks, keeps_pybind11)


def _read_blocks(files: CodeFiles) -> Iterator[Block]:
    seen = set()
    for module in files.modules:
        outlines = {path: outline_of(files.texts[path]) for path in sorted(module.files)}
        reader = None
        for path, outline in outlines.items():
            for head in _BLOCK.finditer(outline.bare) if path not in seen else ():
                reader = reader or Reader(outlines)
                statements = reader.block(outline, head.end() - 1, head["module"])
                yield Block(path, head, statements, module)
        seen |= module.files


def _choose_names(blocks: list[Block], taken: Collection[str], *, has_several: bool) -> None:
    """All extensions now share one namespace, so those with a name in common get a prefix."""
    names = [{block.op_name(bound) for bound in block.ops} for block in blocks]
    last_parts = [name.rpartition(".")[2] for name in {block.owner.name for block in blocks}]
    for block, own in zip(blocks, names, strict=True):
        # Torch's namespace object has an attribute `name`.
        others = {"name", *taken}
        for other, theirs in zip(blocks, names, strict=True):
            others |= theirs if other.owner.name != block.owner.name else set()
        label = block.owner.name.rpartition(".")[2]
        label = label if last_parts.count(label) == 1 else block.owner.name
        label = re.sub(r"\W", "_", label, flags=re.ASCII).strip("_")
        if own & others:
            block.prefix = f"{label}_"
        if block.keeps_pybind11 and has_several:
            block.submodule = f"python_{label}"


def _rewritten(block: Block, text: str) -> Edit[str]:
    """Each of the two blocks that may result keeps all directives, and so all conditions."""
    opening = block.head.end() - 1
    end = closing(block.head.string, opening) + 1
    body, module = text[opening:end], block.head["module"]
    for_ops, for_pybind11 = [], []
    for each in block.statements:
        gone = removal(body, each.start - opening, each.end - opening)
        kept = Edit(each.start - opening, each.end - opening, each.translated)
        for_ops.append(gone if each.obstacle or not each.translated else kept)
        if not (each.obstacle or each.is_shared):
            for_pybind11.append(gone)
    parts = []
    if block.ops:
        head = f"BIND_PREFIXED_OPS({block.prefix}, " if block.prefix else "BIND_OPS("
        parts.append(f"{head}{module}) {applied(body, for_ops)}")
    if block.keeps_pybind11:
        more = text[slice(*block.head.span("more"))]
        head = f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, {module}{more})"
        if block.submodule:
            head = f'extern "C" void bind_{block.submodule}(pybind11::module_& {module})'
        parts.append(f"{head} {applied(body, for_pybind11)}")
    return Edit(block.head.start(), end, "\n\n".join(parts))


def _python_module(parts: list[str]) -> str:
    lines = [
        "// A library has one Python module. Each of the old ones is a submodule of this one.",
        "#include <pybind11/pybind11.h>",
        "",
        "// Weak, since a backend may lack some.",
        *(f'extern "C" __attribute__((weak)) void bind_{p}(pybind11::module_&);' for p in parts),
        "",
        "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {",
    ]
    for part in parts:
        lines.append(f"  if (bind_{part}) {{")
        lines += [f'    auto part = m.def_submodule("{part}");', f"    bind_{part}(part);", "  }"]
    return "\n".join([*lines, "}", ""])


def _release_gil_once(files: CodeFiles) -> None:
    """Releasing the GIL twice aborts. A function may now be reached with it or without it."""
    release = "std::optional<pybind11::gil_scoped_release> no_gil; "
    release += "if (PyGILState_Check()) no_gil.emplace();"
    for path, text in files.texts.items():
        found = GIL_RELEASE.finditer(outline_of(text).bare)
        files.texts[path] = applied(text, [Edit(*each.span(), release) for each in found])


def _drop_pybind11(files: CodeFiles) -> bool:
    """Remove its headers, unless some code still needs them."""
    texts, is_needed = {}, False
    for path, text in files.texts.items():
        outline = outline_of(text)
        found = [*GIL_RELEASE.finditer(outline.bare), *PYBIND11_NAMES.finditer(outline.bare)]
        texts[path] = text = applied(text, [removal(text, *each.span()) for each in found])
        outline = outline_of(text)
        in_macros = (name for name, body in outline.macros.items() if _USES_PYBIND11.search(body))
        use = _USES_PYBIND11.search(outline.bare)
        use = use or re.search(
            rf"define\s+({'|'.join(in_macros) or '(?!)'})\b", outline.uncommented
        )
        if use:
            is_needed = True
            line = text.split("\n")[outline.line_at(use.start()) - 1]
            todo = "this uses pybind11, which only a development build can have"
            files.add_todo(path, line, f"{todo}; remove it, and then pybind11's headers")
    if is_needed:
        return False
    for path, text in texts.items():
        includes = list(_HEADER.finditer(outline_of(text).uncommented))
        # The file may count on the standard headers that pybind11's brought.
        replaced = [each for each in includes if each["torch"]] or includes[:1]
        edits = [removal(text, *each.span()) for each in includes if each not in replaced]
        edits += [
            Edit(*each.span("name"), f'"{files.add_header("torch_api.h")}"') for each in replaced
        ]
        files.texts[path] = applied(text, edits)
    return True
