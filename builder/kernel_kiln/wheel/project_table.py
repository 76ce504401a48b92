"""What `pyproject.toml` says of a kernel's wheels: `[project]`, and `[tool.kiln]`."""

import re
import tomllib
from collections.abc import Iterable
from email import message_from_bytes
from pathlib import Path
from typing import Any

from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import KilnError, warn

LICENSE_FILES = ("LICEN[CS]E*", "COPYING*", "NOTICE*")
SDIST_METADATA = "PKG-INFO"
_NAMESPACE = "op-namespace"


class ProjectTable:
    """`version` fills in a dynamic one. `default_version` does if nothing else says."""

    def __init__(
        self, project: Project, version: str | None = None, default_version: str | None = None
    ) -> None:
        self._root, document = project.root, read_pyproject(project.root)
        if not isinstance(document.get("project"), dict):
            example = f'[project]\nname = "{project.name}"\nversion = "{project.version}.0.0"'
            raise _bad(
                f"it has no [project] with a name and a version; add these lines:\n{example}"
            )
        self._table = table = dict(document["project"])
        dynamic = table.pop("dynamic", [])
        # An sdist has fixed its version, and pip refuses a wheel of any other.
        self.is_from_sdist = (self._root / SDIST_METADATA).is_file()
        if version and "version" in table:
            raise KilnError("pyproject.toml has a version; change it there", "usage")
        if "version" not in table:
            if self.is_from_sdist:
                version = message_from_bytes((self._root / SDIST_METADATA).read_bytes())["Version"]
            table["version"] = version or default_version
        if not table["version"]:
            raise _bad("[project] has no fixed version; add one, or pass --version")
        if others := ", ".join(str(key) for key in dynamic if key != "version"):
            problem = f"Kiln fills in no dynamic key but the version, so write out {others}"
            if not default_version:
                raise _bad(problem)
            warn(f"pyproject.toml: {problem}", "bad-pyproject")
        self._parsed()

    def add_local_version(self, label: str) -> None:
        separator = "." if "+" in self._table["version"] else "+"
        self._table["version"] += f"{separator}{label}"

    @property
    def stem(self) -> str:
        """The name and the version, as file names have them."""
        parsed = self._parsed()
        return f"{parsed.canonical_name.replace('-', '_')}-{parsed.version}"

    def sdist_metadata(self) -> bytes:
        """A wheel's requirement of Torch depends on what it is built with."""
        return bytes(self._parsed(dynamic=["Requires-Dist"]).as_rfc822())

    def dist_info(self, requirements: Iterable[str]) -> dict[str, bytes]:
        """All files but WHEEL and RECORD. `requirements` are those that the variants add."""
        parsed = self._parsed(requirements)
        files = {"METADATA": bytes(parsed.as_rfc822())}
        if parsed.license_files is None:
            files |= license_files(self._root)
        for path in parsed.license_files or ():
            files[f"licenses/{path.as_posix()}"] = (self._root / path).read_bytes()
        groups = {"console_scripts": parsed.scripts, "gui_scripts": parsed.gui_scripts}
        lines = []
        for group, entries in (groups | parsed.entrypoints).items():
            lines += (
                [f"[{group}]", *(f"{k} = {v}" for k, v in entries.items()), ""] if entries else []
            )
        return files | ({"entry_points.txt": "\n".join(lines).encode()} if lines else {})

    def _parsed(self, requirements: Iterable[str] = (), dynamic: list[str] | None = None) -> Any:
        try:
            from pyproject_metadata import ConfigurationError, StandardMetadata
        except ImportError:
            problem = (
                f"reading [project] needs a package; run `{pip_install('pyproject-metadata')}`"
            )
            raise KilnError(problem, "missing-package") from None
        table = dict(self._table)
        if added := list(requirements):
            table["dependencies"] = list(dict.fromkeys([*table.get("dependencies", ()), *added]))
        try:
            return StandardMetadata.from_pyproject(
                {"project": table}, self._root, dynamic_metadata=dynamic, allow_extra_keys=False
            )
        except (ConfigurationError, OSError, ValueError) as error:
            raise _bad(f"{str(error).rstrip('.')}; fix that") from None


def read_pyproject(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise _bad(f"it is not TOML in UTF-8 ({error}); fix that") from None


def op_namespace(root: Path) -> str | None:
    tools = read_pyproject(root).get("tool")
    table = tools.get("kiln", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict) or table.keys() - {_NAMESPACE}:
        raise _bad(f"[tool.kiln] takes only {_NAMESPACE}; remove the rest")
    name = table.get(_NAMESPACE)
    if name is not None and not (
        isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)
    ):
        raise _bad(f'{_NAMESPACE} is {name!r}; use letters, digits and underscores, as in "my_op"')
    return name


def license_files(root: Path) -> dict[str, bytes]:
    paths = (path for pattern in LICENSE_FILES for path in sorted(root.glob(pattern)))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _bad(problem: str) -> KilnError:
    return KilnError(f"pyproject.toml: {problem}", "bad-pyproject")
