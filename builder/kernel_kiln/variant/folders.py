"""Find the variants that a command should work on."""

from pathlib import Path

from kernel_kiln.util import KilnError
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata, read_metadata
from kernel_kiln.variant.names import read_name
from kernel_kiln.variant.ownership import is_development_build


def variants_in(folder: Path) -> list[Path]:
    """The variants in `folder`, or the folder itself if it is one."""
    if (folder / METADATA_FILE).is_file():
        return [folder.resolve()]
    # A folder with a variant's name and no metadata is broken, and must be reported.
    return sorted(
        path
        for path in folder.glob("[!.]*/")
        if (path / METADATA_FILE).is_file() or (path.is_dir() and read_name(path.name))
    )


def choose_builds(root: Path, named: Path | None) -> Path:
    """Return the folder of variants. Never guess between two releases: either may be stale."""
    candidates = [named] if named else [root / "result", root / "build", root]
    found = [folder for folder in candidates if variants_in(folder)]
    if not found:
        places = ", ".join(map(str, candidates))
        raise KilnError(f"there is no built variant in {places}; run `kiln build`", "no-variant")
    if found[:2] == [root / "result", root / "build"] and _releases_differ(*found[:2]):
        problem = f"{found[0]} and {found[1]} hold different releases"
        raise KilnError(f"{problem}; name one with --from", "release-mismatch")
    return found[0]


def read_release_variants(builds: Path) -> dict[Path, Metadata]:
    """Refuse development builds. The audits report missing metadata."""
    variants = {folder: read_metadata(folder) or Metadata() for folder in variants_in(builds)}
    for folder, metadata in variants.items():
        kiln = metadata.get("kiln")
        if "kiln" in metadata and not (isinstance(kiln, dict) and kiln.get("release") is True):
            fix = "make releases with `kiln build`, or name their folder with --from"
            raise KilnError(f"{folder} is a development build; {fix}", "not-a-release")
    return variants


def one_identity(variants: dict[Path, Metadata]) -> tuple[str, int]:
    """The kernel's name and version."""
    found = {(data["name"], data["version"]): folder.name for folder, data in variants.items()}
    if len(found) > 1:
        listed = ", ".join(f"{folder} is {name} v{n}" for (name, n), folder in found.items())
        fix = "remove the old ones, or build them again"
        raise KilnError(f"the variants disagree: {listed}; {fix}", "release-mismatch")
    return next(iter(found))


def _releases_differ(result: Path, build: Path) -> bool:
    return any(
        read_metadata(variant) != read_metadata(result / variant.name)
        for variant in variants_in(build)
        if not is_development_build(variant)
    )
