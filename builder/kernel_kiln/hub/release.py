"""What an upload holds, and the reasons to refuse it that need no Hub."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_kiln.hub.card import read_card, render_card
from kernel_kiln.hub.changes import File, Part
from kernel_kiln.project.model import Project
from kernel_kiln.util import storage
from kernel_kiln.util.console import warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.folders import variants_in
from kernel_kiln.variant.provenance import git_source


@dataclass(frozen=True)
class Release:
    name: str
    version: int
    # For the version's branch: the variants, then the benchmarks.
    parts: tuple[Part, ...]
    card: Part | None


def read_release(root: Path, builds: Path, project: Project | None, repo_id: str) -> Release:
    from kernel_kiln.audit.findings import Policy
    from kernel_kiln.audit.run import require_passing

    # A later `nix build` may point `result` elsewhere.
    builds = builds.resolve()
    variants = {folder: _metadata(folder) for folder in variants_in(builds)}
    _refuse_development_builds(variants)
    # Hashes come before the audits, and are checked on sending: only what was audited goes up.
    parts = [_variant(folder) for folder in variants]
    require_passing(list(variants), Policy(root=root))
    name, version = _identity(variants)
    _warn_of_provenance(root, variants)
    beside = builds.parent if builds in variants else builds
    parts += _benchmarks(root / "benchmarks") or _benchmarks(beside / "benchmarks")
    return Release(name, version, tuple(parts), _card(beside, project, repo_id))


def _metadata(variant: Path) -> dict[str, Any]:
    metadata = storage.load(variant / "metadata.json")
    # The audits say what is wrong with it.
    return metadata if isinstance(metadata, dict) else {}


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _refuse_development_builds(variants: dict[Path, dict[str, Any]]) -> None:
    for folder, metadata in variants.items():
        if "kiln" in metadata and _at(metadata, "kiln", "release") is not True:
            raise KilnError(
                f"{folder} is a development build; make releases with `kiln build`, "
                "or name their folder with --from"
            )


def _identity(variants: dict[Path, dict[str, Any]]) -> tuple[str, int]:
    found = {(data["name"], data["version"]): folder.name for folder, data in variants.items()}
    if len(found) > 1:
        told = ", ".join(f"{folder} is {name} v{n}" for (name, n), folder in found.items())
        raise KilnError(f"the variants disagree: {told}; remove the old ones, or build them again")
    return next(iter(found))


def _warn_of_provenance(root: Path, variants: dict[Path, dict[str, Any]]) -> None:
    origins = {folder.name: _at(data, "provenance", "kernel") for folder, data in variants.items()}
    if dirty := [name for name, origin in origins.items() if _at(origin, "dirty")]:
        warn(f"built with uncommitted changes, which each load will report: {', '.join(dirty)}")
    if now := git_source(root):
        commits = {name: _at(origin, "commit") for name, origin in origins.items()}
        if stale := [name for name, commit in commits.items() if commit not in (None, now.commit)]:
            warn(f"built from another commit than HEAD ({now.commit[:12]}): {', '.join(stale)}")
        if now.dirty and not dirty:
            warn(f"{root.resolve()} has uncommitted changes, which this release does not hold")


def _variant(variant: Path) -> Part:
    target, files = f"build/{variant.name}/", {}
    for path in sorted(variant.rglob("*")):
        inner = path.relative_to(variant)
        if path.is_file() and path.suffix != ".pyc" and "__pycache__" not in inner.parts:
            files[target + inner.as_posix()] = _file(path)
    return Part(variant.name, files, target)


def _benchmarks(folder: Path) -> list[Part]:
    pattern = "benchmark*.py"
    scripts = [path for path in sorted(folder.glob(pattern)) if path.is_file()]
    files = {f"benchmarks/{path.name}": _file(path) for path in scripts}
    return [Part("the benchmarks", files, "benchmarks/", pattern)] if folder.is_dir() else []


def _card(folder: Path, project: Project | None, repo_id: str) -> Part | None:
    path = folder / "CARD.md"
    # Beside a build.toml, it is the template.
    if path.is_file() and not (folder / "build.toml").exists():
        text = read_card(path)
        if project and project.repo_id != repo_id and repo_id not in text:
            warn(f"{path} was not made for {repo_id}; set general.hub.repo-id and build again")
    elif project and (rendered := render_card(project, repo_id)):
        text = rendered
    else:
        return None
    return Part("the card", {"README.md": _file(text.encode())})


def _file(source: Path | bytes) -> File:
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    header = b"blob %d\0" % size
    hashes = [hashlib.sha256(), hashlib.sha1(header, usedforsecurity=False), hashlib.sha256(header)]
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream:
        while block := stream.read(1 << 20):
            for state in hashes:
                state.update(block)
    sha256, *git_ids = (state.hexdigest() for state in hashes)
    return File(source, sha256, tuple(git_ids))
