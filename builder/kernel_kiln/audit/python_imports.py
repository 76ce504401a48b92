"""Audit a variant's imports. `kernels` gives the package a name of its own, and no `sys.path`."""

import ast
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kernel_kiln.util import Diagnostic

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_LIBRARIES = {"cutlass", "einops", "kernels", "torch", "triton", *sys.stdlib_module_names}
_UNCONDITIONAL = (ast.Module, ast.ClassDef, ast.Try, ast.With, ast.Expr, ast.Assign)
_Import = ast.Import | ast.ImportFrom | ast.Call


def parse_quietly(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def imports(variant: Path, modules: Mapping[Path, ast.Module], name: str) -> Iterator[Diagnostic]:
    """Only what is sure to break loading is an error. Vendored code has much that never runs."""
    loaded = loaded_files(variant, modules, name)
    for path, module in modules.items():
        for node, is_sure in _needed_imports(module):
            place = f"{path.relative_to(variant)}:{node.lineno}"
            problems = list(_by_own_name(node, name))
            if isinstance(node, ast.ImportFrom) and node.level:
                problems += _missing(variant, path, node, modules)
            for text in problems:
                yield Diagnostic("imports", text, is_error=is_sure and path in loaded, place=place)
            for top in (imported.partition(".")[0] for imported in _absolute_names(node)):
                # Only a warning, since a file may be named after the library that it wraps.
                if top not in ("", name, *_LIBRARIES) and _is_module(variant / top):
                    text = f"imports {top}; if that is the kernel's own, import it relatively"
                    yield Diagnostic("imports", text, is_error=False, place=place)


def own_name_imports(path: Path, module: ast.Module, name: str) -> Iterator[Diagnostic]:
    for node, _ in _needed_imports(module):
        for text in _by_own_name(node, name):
            yield Diagnostic("imports", text, place=f"{path}:{node.lineno}")


def _by_own_name(node: _Import, name: str) -> Iterator[str]:
    for imported in _absolute_names(node):
        if imported.partition(".")[0] == name:
            yield f"imports {imported} by a name that it lacks once loaded; import it relatively"


def loaded_files(variant: Path, modules: Mapping[Path, ast.Module], name: str) -> set[Path]:
    """The files that importing the package is sure to run, if they exist."""
    top = variant / "__init__.py"
    loaded: set[Path] = set()
    pending = [top if top.is_file() else variant / name / "__init__.py"]
    while pending:
        path = pending.pop()
        if path in loaded:
            continue
        loaded.add(path)
        if path not in modules:
            continue
        pending += [folder / "__init__.py" for folder in path.parents]
        for node, is_sure in _needed_imports(modules[path]):
            if is_sure and isinstance(node, ast.ImportFrom) and 0 < node.level <= len(path.parents):
                target = _target(path, node)
                for module in (target, *(target / alias.name for alias in node.names)):
                    package = module / "__init__.py"
                    pending.append(package if package.is_file() else Path(f"{module}.py"))
    return loaded


def _target(path: Path, node: ast.ImportFrom) -> Path:
    return path.parents[node.level - 1].joinpath(*(node.module or "").split("."))


def _needed_imports(module: ast.Module) -> Iterator[tuple[_Import, bool]]:
    for node, is_sure in reachable_nodes(module, _expects_import_errors):
        if isinstance(node, _Import) and (not isinstance(node, ast.Call) or _imports_by_name(node)):
            yield node, is_sure


def reachable_nodes(
    module: ast.Module, skips_body: Callable[[ast.AST], bool] = lambda _: False
) -> Iterator[tuple[ast.AST, bool]]:
    """Each node that can run in a loaded kernel, and whether importing `module` runs it."""
    pending: list[tuple[ast.AST, bool]] = [(module, True)]
    while pending:
        node, is_sure = pending.pop()
        yield node, is_sure
        children = list(ast.iter_child_nodes(node))
        if skips_body(node) or (isinstance(node, ast.If) and _is_never_true(node.test)):
            children = [child for child in children if child not in getattr(node, "body", ())]
        is_sure = is_sure and isinstance(node, _UNCONDITIONAL) and not skips_body(node)
        pending += [(child, is_sure) for child in reversed(children)]


def _is_never_true(test: ast.expr) -> bool:
    text = ast.unparse(test)
    return text.rpartition(".")[2] == "TYPE_CHECKING" or text == "__name__ == '__main__'"


def _expects_import_errors(node: ast.AST) -> bool:
    if isinstance(node, ast.Try):
        caught = [handler.type or ast.Name("Exception") for handler in node.handlers]
    elif isinstance(node, ast.With):
        caught = [item.context_expr for item in node.items]
    else:
        return False
    names = (name for each in caught for name in ast.walk(each) if isinstance(name, ast.Name))
    return any(name.id in _IMPORT_ERRORS for name in names)


def _absolute_names(node: _Import) -> list[str]:
    if isinstance(node, ast.Call):
        return [ast.literal_eval(node.args[0])]
    if isinstance(node, ast.ImportFrom):
        return [] if node.level else [node.module or ""]
    return [alias.name for alias in node.names]


def _imports_by_name(node: ast.Call) -> bool:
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
    missing = "which is not packaged; add the file (to git too), or its extension to pyext"
    if target != variant and not _is_module(target):
        yield f"imports {written}, {missing}"
    elif target.is_dir() and not target.with_name(f"{target.name}.py").is_file():
        offered = _names_bound(modules.get(target / "__init__.py"), node)
        for alias in node.names:
            if not ({alias.name, "*", "__getattr__"} & offered or _is_module(target / alias.name)):
                yield f"imports {alias.name} from {written}, {missing}"


def _is_module(path: Path) -> bool:
    for file in path.parent.glob("*.*"):
        stem, _, suffix = file.name.partition(".")
        if stem == path.name and (suffix == "py" or file.suffix in (".so", ".pyd")):
            return True
    return path.is_dir()


def _names_bound(module: ast.Module | None, asking: ast.ImportFrom) -> set[str]:
    """A superset of what the module offers, so that no working import is refused. `*` is any."""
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
