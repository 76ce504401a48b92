"""The two faults of a Python package that a development build, and `kiln check`, name too."""

import ast
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.audit.findings import Finding
from kernel_kiln.audit.imports import own_name_imports
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.project.model import Project


def package_faults(project: Project, package: Mapping[str, bytes]) -> list[Finding]:
    """Only files that could hold one are parsed. Places are relative to the project."""
    name = project.python_name
    suspect = re.compile(rf"::|Library|(import|from|import_module\W+)\s*{name}\b".encode())
    modules = {}
    for path, content in package.items():
        if path.endswith(".py") and suspect.search(content):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                modules[Path(project.package, path)] = ast.parse(content)
    return [*own_name_imports(project.root, modules, name), *op_names(project.root, modules)]
