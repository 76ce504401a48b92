"""Find the variants that a command should work on."""

from pathlib import Path

from kernel_kiln.util import storage
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.install import is_development_build
from kernel_kiln.variant.names import read_name


def variants_in(folder: Path) -> list[Path]:
    """The variants in `folder`, or the folder itself if it is one."""
    if (folder / "metadata.json").is_file():
        return [folder.resolve()]
    # One that lacks its metadata is a broken variant, and must not be passed over.
    return sorted(
        path
        for path in folder.glob("[!.]*/")
        if (path / "metadata.json").is_file() or (path.is_dir() and read_name(path.name))
    )


def choose_builds(root: Path, named: Path | None) -> Path:
    """Never guess between two releases: either could be the stale one."""
    candidates = [named] if named else [root / "result", root / "build", root]
    found = [folder for folder in candidates if variants_in(folder)]
    if not found:
        places = ", ".join(map(str, candidates))
        raise KilnError(f"there is no built variant in {places}; run `kiln build` first")
    if found[:2] == [root / "result", root / "build"] and _releases_differ(*found[:2]):
        raise KilnError(f"{found[0]} and {found[1]} hold different releases; name one with --from")
    return found[0]


def _releases_differ(result: Path, build: Path) -> bool:
    return any(
        storage.load(variant / "metadata.json")
        != storage.load(result / variant.name / "metadata.json")
        for variant in variants_in(build)
        if not is_development_build(variant)
    )
