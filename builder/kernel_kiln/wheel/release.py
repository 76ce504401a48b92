"""Wheels for a package index: one for each platform, with all of a release's variants for it.

The variants differ only in their libraries, whose names are unique, and in `_ops.py`. So a wheel
has the package once, with an `_ops.py` that chooses among theirs.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Template

from kernel_kiln.audit.findings import Policy
from kernel_kiln.project.model import Project
from kernel_kiln.util import KilnError, Version, resources, say, some_of
from kernel_kiln.variant import choice
from kernel_kiln.variant.folders import one_identity, read_release_variants
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata
from kernel_kiln.variant.requirements import distribution_of
from kernel_kiln.variant.sources import changes
from kernel_kiln.wheel.archive import Wheel, WheelEntry, blocks_of
from kernel_kiln.wheel.payload import read_payload, require_packageable
from kernel_kiln.wheel.project_table import ProjectTable, op_namespace

_OPS = "_ops.py"
_Variants = Mapping[Path, Metadata]


def release_wheels(project: Project, builds: Path, table: ProjectTable) -> list[Wheel]:
    from kernel_kiln.audit.run import audit

    variants = read_release_variants(builds.resolve())
    require_packageable(project, project.backends)
    namespace = op_namespace(project.root)
    # The audits then vouch for the hashes that each file is read under.
    policy = Policy(root=project.root)
    audit(list(variants), policy).enforce()
    _require_current(project, variants)
    wheels = []
    for machine, served in _by_machine(variants).items():
        files = _merged({folder: read_payload(folder, namespace) for folder in served})
        contents = {f"{project.python_name}/{name}": files[name] for name in sorted(files)}
        abi = "py3-none" if project.framework == "tvm-ffi" else "cp39-abi3"
        tag = f"{abi}-{policy.manylinux}_{machine}" if machine else "py3-none-any"
        requirements = _requirements(project, {folder: variants[folder] for folder in served})
        wheels.append(Wheel(table.stem, tag, contents, table.dist_info(requirements)))
    return wheels


def _require_current(project: Project, variants: _Variants) -> None:
    """An index never takes a version twice, and the sdist comes from the project as it is now."""
    name, version = one_identity(dict(variants))
    if (name, version) != (project.name, project.version):
        problem = f"the variants are {name} v{version}, which build.toml does not describe"
        raise KilnError(f"{problem}; run `kiln build`", "release-mismatch")
    for folder, metadata in variants.items():
        sources = metadata["kiln"].get("sources") if "kiln" in metadata else None
        if sources and (stale := list(changes(project, sources))):
            raise KilnError(f"{folder} is stale: {some_of(stale)}; run `kiln build`", "stale-build")


def _by_machine(variants: Iterable[Path]) -> dict[str, list[Path]]:
    """The key is empty for a kernel with nothing compiled."""
    found: dict[str, list[Path]] = {}
    for folder in variants:
        machine, system = _name_of(folder).system or ("", "linux")
        if system == "linux":
            found.setdefault(machine, []).append(folder)
        else:
            say(f"{folder.name} is left out: Kiln makes wheels only for Linux")
    if not found:
        raise KilnError("no variant is for Linux; run `kiln build`", "no-variant")
    anywhere = found.pop("", []) if len(found) > 1 else []
    return {machine: [*served, *anywhere] for machine, served in found.items()}


def _merged(
    payloads: Mapping[Path, tuple[Metadata, dict[str, WheelEntry]]],
) -> dict[str, WheelEntry]:
    merged: dict[str, WheelEntry] = {}
    modules, first_seen = {}, dict[str, Path]()
    for folder, (metadata, files) in payloads.items():
        files.pop(METADATA_FILE, None)
        if _OPS in files:
            modules[folder.name] = f"_ops{metadata['id']}"
            files[f"{modules[folder.name]}.py"] = files.pop(_OPS)
        for name, content in files.items():
            if name in merged and _digest(content) != _digest(merged[name]):
                problem = f"{name} differs between {first_seen[name].name} and {folder.name}"
                raise KilnError(f"{problem}; build both from one commit", "release-mismatch")
            merged[name], first_seen[name] = content, folder
    if modules:
        chooser = Template((resources.TEMPLATES / "wheel/_ops.py.in").read_text())
        text = Path(choice.__file__).read_text() + chooser.substitute(variants=repr(modules))
        merged[_OPS] = text.encode()
    return merged


def _digest(content: WheelEntry) -> bytes:
    hashed = hashlib.sha256()
    for block in blocks_of(content):
        hashed.update(block)
    return hashed.digest()


def _requirements(project: Project, variants: _Variants) -> Iterator[str]:
    """Each form admits a `+cpu` or nightly build, which pip would otherwise replace."""
    names = list(map(_name_of, variants))
    versions = sorted(Version(*name.version) for name in names if name.version)
    package = distribution_of(project.framework.removesuffix("-noarch"))
    if versions and all(name.is_compiled for name in names):
        is_open = any(name.kind == choice.STABLE_ABI for name in names)
        lowest, highest = project.torch_bounds if is_open else (None, versions[-1])
        below = f",<{highest.major}.{highest.minor + 1}" if highest else ""
        package += f">={max(versions[0], lowest or versions[0])}.dev0{below}"
    yield package
    yield from (distribution_of(n) for each in variants.values() for n in each["python-depends"])


def _name_of(folder: Path) -> choice.Name:
    name = choice.read(folder.name)
    # The audits refuse any other.
    assert name is not None
    return name
