"""Audit a variant's imports. `kernels` gives the package a name of its own, and no `sys.path`."""

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_kiln.audit.findings import Finding

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_LIBRARIES = {"cutlass", "einops", "kernels", "torch", "triton", *sys.stdlib_module_names}
_MEND = "import it relatively"
_Import = ast.Import | ast.ImportFrom | ast.Call


def imports(variant: Path, modules: Mapping[Path, ast.Module], name: str) -> Iterator[Finding]:
    used = _used_modules(variant, modules, name)
    for path, module in modules.items():
        for node in _needed_imports(module):
            place = f"{path.relative_to(variant)}:{node.lineno}"
            faults: list[str] = []
            if isinstance(node, ast.ImportFrom) and node.level:
                faults += _missing(variant, path, node, modules)
            for imported in _absolute_names(node):
                top = imported.partition(".")[0]
                if top == name:
                    faults.append(_by_own_name(imported))
                # Only a note, since a file may be named after the library that it wraps.
                elif top and top not in _LIBRARIES and _is_module(variant / top):
                    text = f"{place} imports {top}; if that is the kernel's own, {_MEND}"
                    yield Finding("imports", place, text, is_fault=False)
            for fault in faults:
                text = fault if path in used else f"{place}, which nothing imports, {fault}"
                yield Finding("imports", place, text, is_fault=path in used)


def own_name_imports(
    root: Path, modules: Mapping[Path, ast.Module], name: str
) -> Iterator[Finding]:
    for path, module in modules.items():
        for node in _needed_imports(module):
            for imported in (each for each in _absolute_names(node) if each.split(".")[0] == name):
                place = f"{path.relative_to(root)}:{node.lineno}"
                yield Finding("imports", place, _by_own_name(imported))


def _by_own_name(imported: str) -> str:
    return f"imports {imported} by a name that it lacks once loaded; {_MEND}"


def _used_modules(variant: Path, modules: Mapping[Path, ast.Module], name: str) -> set[Path]:
    """Those that the package's imports lead to. Vendored code often has others."""
    used: set[Path] = set()
    pending = [variant / "__init__.py", variant / name / "__init__.py"]
    while pending:
        path = pending.pop()
        if path in used or path not in modules:
            continue
        used.add(path)
        pending += [folder / "__init__.py" for folder in path.parents]
        for node in ast.walk(modules[path]):
            if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(path.parents):
                target = _target(path, node)
                for module in (target, *(target / alias.name for alias in node.names)):
                    pending += [Path(f"{module}.py"), module / "__init__.py"]
            elif isinstance(node, ast.Constant) and re.fullmatch(r"\.[\w.]+", str(node.value)):
                # It may be meant for `import_module`.
                module = path.parent.joinpath(*str(node.value).split("."))
                pending += [Path(f"{module}.py"), module / "__init__.py"]
    return used


def _target(path: Path, node: ast.ImportFrom) -> Path:
    return path.parents[node.level - 1].joinpath(*(node.module or "").split("."))


def _needed_imports(node: ast.AST) -> Iterator[_Import]:
    """Leave out those that loading never runs, and those whose failure the code expects."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Import | ast.ImportFrom) or (
        isinstance(node, ast.Call) and _is_import_by_name(node)
    ):
        yield node
    elif isinstance(node, ast.If) and _is_never_true(ast.unparse(node.test)):
        children = list(node.orelse)
    elif isinstance(node, ast.Try) and any(map(_catches_import_errors, node.handlers)):
        children = [*node.handlers, *node.orelse, *node.finalbody]
    for child in children:
        yield from _needed_imports(child)


def _is_never_true(test: str) -> bool:
    return test.rpartition(".")[2] == "TYPE_CHECKING" or test == "__name__ == '__main__'"


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    caught = ast.walk(handler.type or ast.Name("Exception"))
    return any(isinstance(node, ast.Name) and node.id in _IMPORT_ERRORS for node in caught)


def _absolute_names(node: _Import) -> list[str]:
    if isinstance(node, ast.Call):
        return [ast.literal_eval(node.args[0])]
    if isinstance(node, ast.ImportFrom):
        return [] if node.level else [node.module or ""]
    return [alias.name for alias in node.names]


def _is_import_by_name(node: ast.Call) -> bool:
    first = node.args[0] if node.args else None
    is_named = isinstance(first, ast.Constant) and isinstance(first.value, str)
    return is_named and ast.unparse(node.func).rpartition(".")[2] == "import_module"


def _missing(
    variant: Path, path: Path, node: ast.ImportFrom, modules: Mapping[Path, ast.Module]
) -> Iterator[str]:
    written = "." * node.level + (node.module or "")
    if node.level > len(path.relative_to(variant).parts):
        yield f"imports {written}, above the package; move that code into it"
        return
    target = _target(path, node)
    mend = "which is not packaged; add the file (to git too), or its extension to pyext"
    if target != variant and not _is_module(target):
        yield f"imports {written}, {mend}"
    elif target.is_dir() and not target.with_name(f"{target.name}.py").is_file():
        offered = _names_bound(modules.get(target / "__init__.py"), node)
        for alias in node.names:
            if not ({alias.name, "*", "__getattr__"} & offered or _is_module(target / alias.name)):
                yield f"imports {alias.name} from {written}, {mend}"


def _is_module(path: Path) -> bool:
    files = (file.name.partition(".") for file in path.parent.glob("*.*"))
    return path.is_dir() or any(
        stem == path.name and (suffix == "py" or suffix.rpartition(".")[2] in ("so", "pyd"))
        for stem, _, suffix in files
    )


def _names_bound(module: ast.Module | None, asking: ast.ImportFrom) -> set[str]:
    """More than the module really offers, so that no working import is refused."""
    names = {"*"} if asking.names[0].name == "*" else set()
    for node in ast.walk(module) if module else ():
        if isinstance(node, ast.alias) and node not in asking.names:
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Name) and node.id in ("globals", "setattr"):
            names.add("*")
    return names | {"__doc__", "__file__", "__name__", "__package__", "__path__"}
