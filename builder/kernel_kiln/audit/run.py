"""Run every audit on some variants, and report all that they find."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path

from kernel_kiln.audit import libraries, python_imports, variant_files, zip_layout
from kernel_kiln.audit.dispatcher import names_in_sources, op_calls
from kernel_kiln.audit.findings import AuditResults, Policy
from kernel_kiln.audit.loading import load
from kernel_kiln.audit.op_names import op_names
from kernel_kiln.project.model import Project
from kernel_kiln.util import Diagnostic, KilnError, warn
from kernel_kiln.variant.metadata import Metadata, read_metadata

# These depend on the toolchain alone, and only a pinned one is sure to pass them.
_TOOLCHAIN_AUDITS = ("manylinux", "paths")
# kernel-builder's variants fail these and work, so for another builder they give only a note.
_KILNS_OWN_AUDITS = ("exports", "cxx-runtime")
# These say whether a variant works on this machine. The others are about portability.
_BEHAVIOUR_AUDITS = (
    "archive",
    "dependencies",
    "dispatcher",
    "imports",
    "layers",
    "load",
    "op-names",
)


def audit(variants: list[Path], policy: Policy) -> AuditResults:
    # Refuse an unknown policy at once, even if no variant has a library.
    libraries.manylinux_policy(policy.manylinux)
    return AuditResults({path.name: list(_findings(path, policy)) for path in variants})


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
    policy = _policy_for(project, strict)._replace(requires_layers=True)
    for name, findings in audit(variants, policy).by_variant.items():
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
    yield from _library_findings(variant, files, metadata, policy)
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
    variant: Path, files: Mapping[str, Path], metadata: Metadata, policy: Policy
) -> Iterator[Diagnostic]:
    for finding in libraries.library_findings(variant, files, metadata["backend"], policy):
        is_excused = "kiln" not in metadata and finding.code in _KILNS_OWN_AUDITS
        yield finding._replace(is_error=False, hint="") if is_excused else finding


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
