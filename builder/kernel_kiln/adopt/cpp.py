"""Copy the C++ and CUDA sources, and make them one library of ops in the kernel's own namespace."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.adopt.build_toml import stable_abi
from kernel_kiln.adopt.clashes import rename_clashes
from kernel_kiln.adopt.code_files import CodeFiles, Module
from kernel_kiln.adopt.namespaces import Registered, move_ops
from kernel_kiln.adopt.pybind11 import Bindings, convert_bindings
from kernel_kiln.adopt.setup_py import Setup
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.files import list_headers
from kernel_kiln.util import plural


class AdoptedCpp(NamedTuple):
    # The project's files, and those that Kiln adds to them.
    files: dict[str, bytes]
    added: frozenset[str]
    modules: list[Module]
    registered: Registered
    bindings: Bindings


def adopt_sources(
    copy: Path, setups: Mapping[str, Setup], in_python: Mapping[str, set[str]], todos: Todos
) -> AdoptedCpp:
    """`in_python` are the ops that the package defines, by their namespaces."""
    code = CodeFiles(copy, setups, todos)
    rename_clashes(code)
    registered = move_ops(code, in_python)
    taken = {op for ops in (*registered.ops.values(), *in_python.values()) for op in ops}
    bindings = convert_bindings(code, taken, may_use_aten=not any(map(stable_abi, setups.values())))
    if names := {block.op_name(bound) for block in bindings.blocks for bound in block.ops}:
        todos.note(
            f"registered {plural(len(names), 'pybind11 function')} as ops. Each schema says that "
            "its op may write to any tensor; bind_ops.h in csrc/ tells how to narrow that"
        )
    if bindings.keeps_pybind11:
        todos.note("some code still needs pybind11, so this is a development build only")
    files = code.finish()
    for path in list_headers(copy, []):
        if path not in files and (copy / path).is_file():
            files[path] = (copy / path).read_bytes()
    return AdoptedCpp(files, frozenset(code.added), code.modules, registered, bindings)
