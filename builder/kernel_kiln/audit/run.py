"""Run every audit on some variants, and report all that they find."""

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_kiln.audit import abi, linking, python_imports, variant_files, zip_layout
from kernel_kiln.audit.architectures import architectures
from kernel_kiln.audit.dispatcher import names_in_sources, op_calls
from kernel_kiln.audit.findings import AuditResults, Policy
from kernel_kiln.audit.loading import load
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.binary.elf import read_library
from kernel_kiln.binary.fatbin import entries_of_library
from kernel_kiln.project.model import Project
from kernel_kiln.util import Diagnostic, KilnError, Version, warn
from kernel_kiln.variant.archive import LIBRARY
from kernel_kiln.variant.metadata import BackendInfo, Metadata, read_metadata

# These depend on the toolchain alone, and only a pinned one is sure to pass them.
_TOOLCHAIN_AUDITS = ("manylinux", "paths")
# These say whether a variant works on this machine. The others are about portability.
_BEHAVIOUR_AUDITS = ("archive", "dependencies", "dispatcher", "imports", "load", "op-names")
# The version is written as `-2.10` or as `210`.
_STABLE_ABI = re.compile(r"torch-stable-abi(?:-(?P<dotted>\d+)\.|(?P<major>\d))(?P<minor>\d+)-")


def audit(variants: list[Path], policy: Policy) -> AuditResults:
    # Refuse an unknown policy at once, even if no variant has a library.
    linking.manylinux_policy(policy.manylinux)
    return AuditResults({path.name: list(_findings(path, policy)) for path in variants})


def require_passing(variants: list[Path], policy: Policy) -> None:
    audit(variants, policy).enforce()


def require_passing_here(variant: Path, project: Project, *, strict: bool) -> None:
    """For a release made with the host's compiler, which may be meant for such hosts alone."""
    findings = audit([variant], _policy_for(project, strict)).by_variant[variant.name]
    AuditResults({variant.name: [f for f in findings if f.code not in _TOOLCHAIN_AUDITS]}).enforce()
    if lines := [f"[{each.code}] {each}" for each in findings if each.code in _TOOLCHAIN_AUDITS]:
        title = f"{variant.name} is not portable, so `kiln upload` will refuse it:"
        warn("\n  ".join([title, *lines]), "not-portable")


def require_working(variants: list[Path], project: Project, *, strict: bool) -> list[str]:
    """Enforce what matters on this machine. Return the names of the variants that were loaded."""
    kept, loaded = {}, []
    for name, findings in audit(variants, _policy_for(project, strict)).by_variant.items():
        kept[name] = [finding for finding in findings if finding.code in _BEHAVIOUR_AUDITS]
        if all(finding.code != "load" for finding in findings):
            loaded.append(name)
    AuditResults(kept).enforce()
    if not loaded:
        raise KilnError("no variant can be loaded here, for the reasons above", "no-variant")
    return loaded


def _policy_for(project: Project, strict: bool) -> Policy:
    return Policy(source_ops=names_in_sources(project), strict=strict, root=project.root)


def _findings(variant: Path, policy: Policy) -> Iterator[Diagnostic]:
    metadata = read_metadata(variant)
    errors = list(variant_files.required_keys(metadata))
    if errors or metadata is None:
        yield from errors
        return
    files = variant_files.files_of(variant)
    yield from variant_files.folder_name(variant, metadata["backend"]["type"], files)
    yield from variant_files.digest(files, metadata)
    with zip_layout.unpacked(variant, metadata) as package:
        yield from package.findings
        if not any(finding.is_error for finding in package.findings):
            yield from _package_findings(variant, package, metadata, policy)


def _package_findings(
    variant: Path, package: zip_layout.UnpackedPackage, metadata: Metadata, policy: Policy
) -> Iterator[Diagnostic]:
    folder, name = package.folder, metadata["name"].replace("-", "_")
    files = variant_files.files_of(folder)
    package_folders = [folder, variant / name] if folder == variant else [folder]
    yield from variant_files.layout(variant, package_folders)
    yield from variant_files.store_paths(files)
    yield from _library_findings(variant, files, metadata["backend"], policy)
    modules, syntax_errors = _parse_python(folder, files, name)
    yield from syntax_errors
    yield from python_imports.imports(folder, modules, name)
    fixed_names = list(op_names(folder, modules))
    yield from fixed_names
    yield from zip_layout.file_uses(package, modules)
    if policy.load != "never":
        # Reading has found most fixed namespaces already, and with their lines.
        reported = {finding.place.partition(":")[0] for finding in fixed_names}
        for finding in load(variant, metadata, op_calls(folder, modules), policy):
            if finding.code != "op-names" or finding.place not in reported:
                yield finding


def _library_findings(
    variant: Path, files: Mapping[str, Path], backend: BackendInfo, policy: Policy
) -> Iterator[Diagnostic]:
    places = list(filter(LIBRARY.search, files))
    if places and variant.name.endswith(("-darwin", "-windows")):
        message = "its libraries are not for Linux, and were not read"
        yield Diagnostic("libraries", message, is_error=False, place=places[0])
        return
    stable_abi = policy.torch_stable_abi
    if not stable_abi and (named := _STABLE_ABI.match(variant.name)):
        stable_abi = Version(int(named["dotted"] or named["major"]), int(named["minor"]))
    manylinux = linking.manylinux_policy(policy.manylinux)
    gpu_archs = {}
    for place in places:
        try:
            library = read_library(files[place])
            gpu_archs[place] = {entry.arch for entry in entries_of_library(library.path)}
        except Exception as error:  # A damaged file fails in pyelftools in many ways.
            message = f"is not a shared library ({error})"
            yield Diagnostic("libraries", message, hint="build again", place=place)
            continue
        findings = [
            *linking.symbol_versions(library, manylinux),
            *abi.python_abi(library, policy.python_abi),
            *(abi.torch_abi(library, stable_abi) if stable_abi else ()),
            *linking.needed_libraries(library, manylinux, backend["type"]),
            *linking.search_paths(library),
            *linking.exports(library),
            *linking.runtime_state(library),
        ]
        yield from (finding._replace(place=place) for finding in findings)
    if gpu_archs and backend["type"] == "cuda":
        yield from architectures(set().union(*gpu_archs.values()), backend.get("archs") or [])


def _parse_python(
    folder: Path, files: Mapping[str, Path], name: str
) -> tuple[dict[Path, ast.Module], list[Diagnostic]]:
    """Invalid Python is an error only in a file that loading is sure to run."""
    modules, invalid = {}, {}
    for place, path in files.items():
        if path.suffix == ".py":
            try:
                modules[path] = python_imports.parse_quietly(path.read_bytes())
            except (SyntaxError, ValueError) as error:
                invalid[place] = f"is not valid Python: {error}"
    loaded = python_imports.loaded_files(folder, modules, name) if invalid else ()
    return modules, [
        Diagnostic("imports", message, is_error=files[place] in loaded, place=place)
        for place, message in invalid.items()
    ]
