"""The quick audits of a Python package, whose findings a development build warns of."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.audit.op_names import op_names
from kernel_kiln.audit.python_imports import own_name_imports, parse_quietly
from kernel_kiln.project.files import Package, package_files
from kernel_kiln.project.model import Project
from kernel_kiln.util import Diagnostic


def package_warnings(project: Project, package: Package) -> list[Diagnostic]:
    """Only files that could have a problem are parsed. Places are relative to the project."""
    name = project.python_name
    suspect = re.compile(rf"::|Library|(import|from|import_module\W+)\s*{name}\b".encode())
    python = {path: content for path, content in package.items() if isinstance(content, bytes)}
    modules = {}
    for path, content in python.items():
        if suspect.search(content):
            with suppress(SyntaxError, ValueError):
                modules[Path(project.package, path)] = parse_quietly(content)
    findings: list[Diagnostic] = []
    for file, module in modules.items():
        findings += own_name_imports(file.relative_to(project.root), module, name)
    findings += [*op_names(project.root, modules), *_unpackaged_data(project, python)]
    return [finding.as_warning() for finding in findings]


def _unpackaged_data(project: Project, python: Mapping[str, bytes]) -> Iterator[Diagnostic]:
    """One file of each kind that is left out, if a string in the Python may refer to it."""
    code = b"\n".join(python.values())
    hints = set()
    for path in sorted(package_files(project, left_out=True).values()):
        endings = [f"{before}{path.name}" for before in "/\"'"]
        hint = "give it a name that is not hidden and has an extension in pyext"
        if path.suffix and not path.name.startswith("."):
            # The name may be put together, or be matched by a pattern.
            endings += [f"{before}{path.suffix}" for before in "}*\"'"]
            hint = f'add "{path.suffix[1:]}" to pyext'
        quoted = (os.fsencode(ending + quote) for ending in endings for quote in "\"'")
        if path.suffix != ".pyi" and hint not in hints and any(text in code for text in quoted):
            hints.add(hint)
            text = f"is not packaged; if the kernel reads it, {hint}"
            yield Diagnostic("data", text, place=str(path.relative_to(project.root)))
