"""Run every audit on some variants, and report all that they find."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln import storage
from kernel_kiln.audit import abi, contents, fatbin, linking
from kernel_kiln.audit.dispatcher import names_in_sources, op_calls
from kernel_kiln.audit.elf import Library, read_library
from kernel_kiln.audit.findings import TOOLCHAIN_AUDITS, Finding, Policy, Report
from kernel_kiln.audit.imports import imports
from kernel_kiln.audit.loading import load
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.console import say, warn
from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import Project
from kernel_kiln.versions import Version

_OF_BEHAVIOUR = ("dispatcher", "imports", "load", "op names")
_STABLE_ABI = re.compile(r"torch-stable-abi(?:-(\d+)\.|(\d))(\d+)-")


def audit(variants: list[Path], policy: Policy) -> Report:
    manylinux = linking.manylinux_policy(policy.manylinux)
    return Report({path.name: list(_findings(path, policy, manylinux)) for path in variants})


def require_passing(variants: list[Path], policy: Policy = Policy()) -> None:  # noqa: B008
    _enforce(audit(variants, policy))


def require_passing_here(
    variant: Path, project: Project | None = None, *, strict: bool = False
) -> None:
    """For a release made with the host's compiler, which may be meant for such hosts alone."""
    policy = Policy(source_ops=names_in_sources(project) if project else None, strict=strict)
    findings = audit([variant], policy).by_variant[variant.name]
    local = [finding for finding in findings if finding.audit in TOOLCHAIN_AUDITS]
    _enforce(Report({variant.name: [finding for finding in findings if finding not in local]}))
    if local:
        title = f"{variant.name} is not portable, so `kiln upload` will refuse it:"
        warn("\n  ".join([title, *map(str, local)]))


def require_working(variants: list[Path], project: Project, *, strict: bool) -> list[str]:
    """Only what matters on this machine. Return the names of the variants that were loaded."""
    policy = Policy(source_ops=names_in_sources(project), strict=strict)
    found = audit(variants, policy).by_variant
    kept = {name: [f for f in each if f.audit in _OF_BEHAVIOUR] for name, each in found.items()}
    _enforce(Report(kept))
    loaded = [name for name, each in kept.items() if all(f.audit != "load" for f in each)]
    if not loaded:
        raise KilnError("no variant can be loaded here, for the reasons above")
    return loaded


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
    modules, read = _parse_python(files)
    read += [*imports(variant, modules, name), *op_names(variant, modules)]
    yield from read
    if policy.load != "never":
        # Reading has named most fixed namespaces already, and with their lines.
        named = {finding.place.partition(":")[0] for finding in read if finding.audit == "op names"}
        for finding in load(variant, metadata, op_calls(variant, modules), policy):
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


def _parse_python(files: Mapping[str, Path]) -> tuple[dict[Path, ast.Module], list[Finding]]:
    modules, faults = {}, []
    for place, path in files.items():
        if path.suffix == ".py":
            try:
                with warnings.catch_warnings(action="ignore"):
                    modules[path] = ast.parse(path.read_bytes())
            except (SyntaxError, ValueError) as error:
                faults.append(Finding("imports", place, f"is not valid Python: {error}"))
    return modules, faults
