"""Collect the files of an upload, and make the checks that need no network."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.audit.findings import Policy
from kernel_kiln.hub.card import read_card, render_card
from kernel_kiln.hub.changes import File, Part
from kernel_kiln.project.model import Project
from kernel_kiln.util import warn
from kernel_kiln.variant.folders import one_identity, read_release_variants
from kernel_kiln.variant.metadata import Metadata
from kernel_kiln.variant.provenance import git_source


@dataclass(frozen=True)
class Release:
    """One version of a kernel, audited and ready to upload."""

    name: str
    version: int
    # For the version's branch: the variants, then the benchmarks.
    parts: tuple[Part, ...]
    card: Part | None


def read_release(root: Path, builds: Path, project: Project | None, repo_id: str) -> Release:
    # Only now, so that the Nix commands, which import this, start without pyelftools.
    from kernel_kiln.audit.run import audit

    # A later `nix build` may point `result` elsewhere.
    builds = builds.resolve()
    variants = read_release_variants(builds)
    # Hash before the audits, and compare on sending, so that only audited bytes are uploaded.
    parts = [_variant(folder) for folder in variants]
    audit(list(variants), Policy(root=root)).enforce()
    name, version = one_identity(variants)
    _warn_of_provenance(root, variants)
    beside = builds.parent if builds in variants else builds
    parts += _benchmarks(root / "benchmarks") or _benchmarks(beside / "benchmarks")
    return Release(name, version, tuple(parts), _card(beside, project, repo_id))


def _warn_of_provenance(root: Path, variants: dict[Path, Metadata]) -> None:
    head, dirty, stale = git_source(root), [], []
    for folder, metadata in variants.items():
        match metadata:
            case {"provenance": {"kernel": dict(origin)}}:
                if origin.get("dirty"):
                    dirty.append(folder.name)
                if head and origin.get("commit") not in (None, head.commit):
                    stale.append(folder.name)
    if dirty:
        problem = "built with uncommitted changes, which each load will report"
        warn(f"{problem}: {', '.join(dirty)}", "uncommitted-changes")
    if head and stale:
        problem = f"built from another commit than HEAD ({head.commit[:12]})"
        warn(f"{problem}: {', '.join(stale)}", "stale-build")
    if head and head.dirty and not dirty:
        warn(f"this release lacks the uncommitted changes in {root.resolve()}", "stale-build")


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
    # Beside a build.toml it is a template. Anywhere else it has been rendered already.
    if path.is_file() and not (folder / "build.toml").exists():
        text = read_card(path)
        if project and project.repo_id != repo_id and repo_id not in text:
            fix = "set general.hub.repo-id and build again"
            warn(f"{path} was not made for {repo_id}; {fix}", "bad-card")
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
