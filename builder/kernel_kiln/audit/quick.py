"""The faults of a Python package that a development build, and `kiln check`, name too."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.audit.findings import Finding
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.audit.python_imports import own_name_imports
from kernel_kiln.project.files import Package, package_files
from kernel_kiln.project.model import Project


def package_faults(project: Project, package: Package) -> list[Finding]:
    """Only files that could hold one are parsed. Places are relative to the project."""
    name = project.python_name
    suspect = re.compile(rf"::|Library|(import|from|import_module\W+)\s*{name}\b".encode())
    python = {path: content for path, content in package.items() if isinstance(content, bytes)}
    modules = {}
    for path, content in python.items():
        if suspect.search(content):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                modules[Path(project.package, path)] = ast.parse(content)
    return [
        *own_name_imports(project.root, modules, name),
        *op_names(project.root, modules),
        *_unpackaged_data(project, python),
    ]


def _unpackaged_data(project: Project, python: Mapping[str, bytes]) -> Iterator[Finding]:
    """One file of each kind that is left out, if a string in the Python may mean it."""
    code = b"\n".join(python.values())
    mends = set()
    for path in sorted(package_files(project, left_out=True).values()):
        endings = [f"{before}{path.name}" for before in "/\"'"]
        mend = "give it a name that is not hidden and has an extension in pyext"
        if path.suffix and not path.name.startswith("."):
            # The name may be put together, or be matched by a pattern.
            endings += [f"{before}{path.suffix}" for before in "}*\"'"]
            mend = f'add "{path.suffix[1:]}" to pyext'
        quoted = (os.fsencode(ending + quote) for ending in endings for quote in "\"'")
        if path.suffix != ".pyi" and mend not in mends and any(text in code for text in quoted):
            mends.add(mend)
            text = f"is not packaged; if the kernel reads it, {mend}"
            yield Finding("data", str(path.relative_to(project.root)), text, is_fault=False)
