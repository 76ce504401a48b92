"""Rename what two extensions both define, since they now share one library.

The linker refuses two plain functions of one name. Of two inline functions, templates or classes
it silently keeps one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from kernel_kiln.adopt.code_files import CodeFiles, Module
from kernel_kiln.adopt.edits import Edit, applied
from kernel_kiln.adopt.outline import Declaration, declarations_in, outline_of
from kernel_kiln.cxx.lexer import blank_literals, words_in

# A name with its namespaces, and the files that define it.
_Definitions = dict[tuple[str, ...], set[str]]
_FOREIGN = (
    "std",
    "at",
    "c10",
    "torch",
    "cub",
    "thrust",
    "cuda",
    "cutlass",
    "cute",
    "pybind11",
    "py",
)


def rename_clashes(files: CodeFiles) -> None:
    if len(files.modules) < 2:
        return
    defined = [_definitions(files, module) for module in files.modules]
    for later, module in enumerate(files.modules):
        for earlier, other in enumerate(files.modules[:later]):
            if module.backends.isdisjoint(other.backends):
                continue
            for key in sorted(defined[later].keys() & defined[earlier].keys()):
                ours, theirs = (
                    defined[later][key] - other.files,
                    defined[earlier][key] - module.files,
                )
                if ours and theirs and not _are_copies(files, ours, theirs):
                    _rename(files, key[-1], module, other, ours)
                    del defined[later][key]


def _definitions(files: CodeFiles, module: Module) -> _Definitions:
    found: _Definitions = defaultdict(set)
    for path in module.files:
        declarations = outline_of(files.texts[path]).declarations
        classes = {each.name for each in declarations if each.kind == "class"}
        for each in filter(_is_linked, declarations):
            # A method takes its class's new name, and a specialisation has no name of its own.
            is_own = not each.scope or (
                each.scope[-1] not in classes and each.scope[0] not in _FOREIGN
            )
            if is_own and not each.name.startswith("PyInit_"):
                found[*each.scope, each.name].add(path)
    return found


def _is_linked(declaration: Declaration) -> bool:
    words = set(words_in(declaration.before))
    if "" in declaration.scope or "static" in words:
        return False
    if declaration.kind == "variable":
        is_private = words & {"const", "constexpr", "__constant__", "__device__", "extern"}
        return "inline" in words or not is_private
    return declaration.body is not None


def _are_copies(files: CodeFiles, ours: set[str], theirs: set[str]) -> bool:
    """Two copies of one header are as good as one."""
    are_headers = all(re.search(r"\.(h\w*|cuh|inl)$", path) for path in ours)
    return are_headers and {files.texts[p] for p in ours} == {files.texts[p] for p in theirs}


def _rename(files: CodeFiles, name: str, module: Module, other: Module, places: set[str]) -> None:
    users = [each for each in files.modules if each.files & places]
    paths = {path for each in users for path in each.files if name in files.texts[path]}
    uses = {path: list(_uses(files.texts[path], name)) for path in paths}
    shared = {path for each in files.modules if each not in users for path in each.files}
    if not any(uses.values()):
        # It had the same name in another namespace, and went with that.
        return
    if any(uses[path] for path in paths & shared) or any(_is_member(files, p, name) for p in paths):
        path = min(places)
        todo = f"{other.name} defines {name} too, and the two are now one library; rename one"
        found = (each for each in outline_of(files.texts[path]).declarations if each.name == name)
        start = next((each.start for each in found), 0)
        files.add_todo(path, files.texts[path][start : start + 200], todo)
        return
    label = re.sub(r"\W", "_", module.name.rpartition(".")[2], flags=re.ASCII).strip("_")
    new = f"{name}_{label}"
    while any(re.search(rf"\b{new}\b", text) for text in files.texts.values() if new in text):
        new += "2"
    for path, spans in uses.items():
        files.texts[path] = applied(files.texts[path], [Edit(*span, new) for span in spans])
    for each in users:
        each.old_names[new] = name


def _uses(text: str, name: str) -> Iterator[tuple[int, int]]:
    """Macros' bodies count. Members, includes and the names of other libraries do not."""
    code = blank_literals(outline_of(text).uncommented)
    skipped = rf"#\s*include.*|(\.|->)\s*(template\s+)?\w+|\b({'|'.join(_FOREIGN)})(\s*::\s*\w+)+"
    for found in re.finditer(rf"{skipped}|\b(?P<name>{name})\b", code):
        if found["name"]:
            yield found.span()


def _is_member(files: CodeFiles, path: str, name: str) -> bool:
    for each in outline_of(files.texts[path]).declarations:
        is_owner = each.kind == "class" and each.name != name and name in (each.body or "")
        if is_owner and any(member.name == name for member in declarations_in(each.body or "")):
            return True
    return False
