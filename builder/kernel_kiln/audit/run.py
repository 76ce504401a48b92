"""Run every audit on some variants, and report all that they find."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.audit import abi, linking
from kernel_kiln.audit import architectures as fatbin
from kernel_kiln.audit import variant_files as contents
from kernel_kiln.audit import zip_layout as archive
from kernel_kiln.audit.dispatcher import names_in_sources, op_calls
from kernel_kiln.audit.findings import TOOLCHAIN_AUDITS, Finding, Policy, Report
from kernel_kiln.audit.loading import load
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.audit.python_imports import imports, loaded_files
from kernel_kiln.binary.elf import Library, read_library
from kernel_kiln.project.model import Project
from kernel_kiln.util import storage
from kernel_kiln.util.console import warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version
from kernel_kiln.variant.archive import LIBRARY

_OF_BEHAVIOUR = ("archive", "dependencies", "dispatcher", "imports", "load", "op names")
_STABLE_ABI = re.compile(r"torch-stable-abi(?:-(\d+)\.|(\d))(\d+)-")


def audit(variants: list[Path], policy: Policy) -> Report:
    manylinux = linking.manylinux_policy(policy.manylinux)
    return Report({path.name: list(_findings(path, policy, manylinux)) for path in variants})


def require_passing(variants: list[Path], policy: Policy) -> None:
    audit(variants, policy).enforce()


def require_passing_here(variant: Path, project: Project, *, strict: bool) -> None:
    """For a release made with the host's compiler, which may be meant for such hosts alone."""
    findings = audit([variant], _policy_for(project, strict)).by_variant[variant.name]
    local = [finding for finding in findings if finding.audit in TOOLCHAIN_AUDITS]
    Report({variant.name: [finding for finding in findings if finding not in local]}).enforce()
    if local:
        title = f"{variant.name} is not portable, so `kiln upload` will refuse it:"
        warn("\n  ".join([title, *map(str, local)]))


def require_working(variants: list[Path], project: Project, *, strict: bool) -> list[str]:
    """Only what matters on this machine. Return the names of the variants that were loaded."""
    found = audit(variants, _policy_for(project, strict)).by_variant
    kept = {name: [f for f in each if f.audit in _OF_BEHAVIOUR] for name, each in found.items()}
    Report(kept).enforce()
    loaded = [name for name, each in kept.items() if all(f.audit != "load" for f in each)]
    if not loaded:
        raise KilnError("no variant can be loaded here, for the reasons above")
    return loaded


def _policy_for(project: Project, strict: bool) -> Policy:
    return Policy(source_ops=names_in_sources(project), strict=strict, root=project.root)


def _findings(variant: Path, policy: Policy, manylinux: dict[str, Any]) -> Iterator[Finding]:
    metadata = storage.load(variant / "metadata.json")
    if faults := list(contents.required_keys(metadata)):
        yield from faults
        return
    files = contents.files_of(variant)
    yield from contents.folder_name(variant, metadata["backend"]["type"], files)
    yield from contents.digest(files, metadata)
    with archive.unpacked(variant, metadata) as package:
        yield from package.findings
        if not any(finding.is_fault for finding in package.findings):
            yield from _package_findings(variant, package, metadata, policy, manylinux)


def _package_findings(
    variant: Path,
    package: archive.Package,
    metadata: Mapping[str, Any],
    policy: Policy,
    manylinux: dict[str, Any],
) -> Iterator[Finding]:
    folder, name = package.folder, metadata["name"].replace("-", "_")
    files = contents.files_of(folder)
    yield from contents.layout(variant, [folder, variant / name] if folder == variant else [folder])
    yield from contents.store_paths(files)
    yield from _library_findings(variant, files, metadata["backend"], policy, manylinux)
    modules, read = _parse_python(folder, files, name)
    read += [*imports(folder, modules, name), *op_names(folder, modules)]
    yield from read
    yield from archive.file_uses(package, modules)
    if policy.load != "never":
        # Reading has named most fixed namespaces already, and with their lines.
        named = {finding.place.partition(":")[0] for finding in read if finding.audit == "op names"}
        for finding in load(variant, metadata, op_calls(folder, modules), policy):
            if finding.audit != "op names" or finding.place not in named:
                yield finding


def _library_findings(
    variant: Path,
    files: Mapping[str, Path],
    backend: Mapping[str, Any],
    policy: Policy,
    manylinux: dict[str, Any],
) -> Iterator[Finding]:
    places = list(filter(LIBRARY.search, files))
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


def _parse_python(
    folder: Path, files: Mapping[str, Path], name: str
) -> tuple[dict[Path, ast.Module], list[Finding]]:
    modules, errors = {}, {}
    for place, path in files.items():
        if path.suffix == ".py":
            try:
                with warnings.catch_warnings(action="ignore"):
                    modules[path] = ast.parse(path.read_bytes())
            except (SyntaxError, ValueError) as error:
                errors[place] = f"is not valid Python: {error}"
    loaded = loaded_files(folder, modules, name) if errors else ()
    return modules, [
        Finding("imports", place, text)
        if files[place] in loaded
        else Finding("imports", place, f"{place} {text}", is_fault=False)
        for place, text in errors.items()
    ]
