"""Run every audit on some variants, and report all that they find."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln import storage
from kernel_kiln.audit import abi, contents, fatbin, linking
from kernel_kiln.audit.elf import Library, read_library
from kernel_kiln.audit.findings import TOOLCHAIN_AUDITS, Finding, Policy, Report
from kernel_kiln.audit.imports import imports
from kernel_kiln.audit.loading import load
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.console import say, warn
from kernel_kiln.errors import KilnError
from kernel_kiln.versions import Version

_STABLE_ABI = re.compile(r"torch-stable-abi(?:-(\d+)\.|(\d))(\d+)-")


def audit(variants: list[Path], policy: Policy) -> Report:
    manylinux = linking.manylinux_policy(policy.manylinux)
    return Report({path.name: list(_findings(path, policy, manylinux)) for path in variants})


def require_passing(variants: list[Path], policy: Policy = Policy()) -> None:  # noqa: B008
    _enforce(audit(variants, policy))


def require_passing_here(variant: Path) -> None:
    """For a release made with the host's compiler, which may be meant for such hosts alone."""
    findings = audit([variant], Policy()).by_variant[variant.name]
    local = [finding for finding in findings if finding.audit in TOOLCHAIN_AUDITS]
    _enforce(Report({variant.name: [finding for finding in findings if finding not in local]}))
    if local:
        title = f"{variant.name} is not portable, so `kiln upload` will refuse it:"
        warn("\n  ".join([title, *map(str, local)]))


def _enforce(report: Report) -> None:
    for note in report.notes():
        say(note)
    if faults := report.faults():
        raise KilnError(faults)


def _findings(variant: Path, policy: Policy, manylinux: dict[str, Any]) -> Iterator[Finding]:
    metadata = storage.load(variant / "metadata.json")
    if faults := list(contents.required_keys(metadata)):
        yield from faults
        return
    name, files = metadata["name"].replace("-", "_"), contents.files_of(variant)
    if metadata.get("build-layout") == "zip":
        text = "its Python files are zipped, and were not read"
        yield Finding("imports", "metadata.json", text, is_fault=False)
    else:
        yield from contents.layout(variant, name)
    yield from contents.folder_name(variant, metadata["backend"]["type"], files)
    yield from contents.digest(files, metadata)
    yield from contents.store_paths(files)
    yield from _library_findings(variant, files, metadata["backend"], policy, manylinux)
    read = list(_python_findings(variant, files, name))
    yield from read
    if policy.load != "never":
        # Reading has named most fixed namespaces already, and with their lines.
        named = {finding.place.partition(":")[0] for finding in read if finding.audit == "op names"}
        for finding in load(variant, metadata, must=policy.load == "always"):
            if finding.audit != "op names" or finding.place not in named:
                yield finding


def _library_findings(
    variant: Path,
    files: Mapping[str, Path],
    backend: Mapping[str, Any],
    policy: Policy,
    manylinux: dict[str, Any],
) -> Iterator[Finding]:
    places = list(filter(contents.LIBRARY.search, files))
    if places and variant.name.endswith(("-darwin", "-windows")):
        text = "its libraries are not Linux's, and were not read"
        yield Finding("libraries", places[0], text, is_fault=False)
        return
    named = _STABLE_ABI.match(variant.name)
    stable = policy.torch_stable_abi or (
        named and Version(int(named[1] or named[2]), int(named[3]))
    )
    libraries: list[Library] = []
    for place in places:
        try:
            library = read_library(files[place], place)
        except Exception as error:  # A damaged file fails in pyelftools in many ways.
            yield Finding("libraries", place, f"is no shared library ({error}); build again")
            continue
        libraries.append(library)
        yield from linking.symbol_versions(library, manylinux)
        yield from abi.python_abi(library, policy.python_abi)
        yield from abi.torch_abi(library, stable) if stable else ()
        yield from linking.needed_libraries(library, manylinux, backend["type"])
        yield from linking.search_paths(library)
        yield from linking.exports(library)
        yield from linking.runtime_state(library)
    if libraries and backend["type"] == "cuda":
        yield from fatbin.architectures(libraries, backend.get("archs") or [])


def _python_findings(variant: Path, files: Mapping[str, Path], name: str) -> Iterator[Finding]:
    modules = {}
    for place, path in files.items():
        if path.suffix == ".py":
            try:
                with warnings.catch_warnings(action="ignore"):
                    modules[path] = ast.parse(path.read_bytes())
            except (SyntaxError, ValueError) as error:
                yield Finding("imports", place, f"is not valid Python: {error}")
    yield from imports(variant, modules, name)
    yield from op_names(variant, modules)
