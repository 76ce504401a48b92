"""Copy a bundle into `build/`. The flake's `build-and-copy` runs this with the bundle's path."""

import shutil
import sys
from functools import partial
from pathlib import Path

from kernel_kiln.cli.reporting import reported
from kernel_kiln.project.build_lock import locked
from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.folders import variants_in
from kernel_kiln.variant.install import remove_shadowing_variants, replace_folder
from kernel_kiln.variant.metadata import read_metadata
from kernel_kiln.variant.ownership import require_replaceable


def copy_to_build(bundle: Path, root: Path, *, force: bool = False) -> None:
    project = read_project(root)
    build = project.root / "build"
    variants = variants_in(bundle)
    with locked(project.root):
        if not force:
            for variant in variants:
                require_replaceable(build / variant.name, project.name)
        for variant in variants:
            replace_folder(build / variant.name, partial(_copy, variant))
            print(f"copied build/{variant.name}")
        for variant in variants:
            backend = (read_metadata(variant) or {})["backend"]["type"]
            kept = [other.name for other in variants]
            remove_shadowing_variants(build, variant.name, backend, project.backends, kept=kept)


def _copy(variant: Path, target: Path) -> None:
    """Copy out of the store, without its read-only modes."""
    for path in sorted(variant.rglob("*")):
        copy = target / path.relative_to(variant)
        if path.is_dir():
            copy.mkdir()
        else:
            shutil.copyfile(path, copy)


if __name__ == "__main__":
    with reported():
        copy_to_build(Path(sys.argv[1]), Path.cwd(), force="--force" in sys.argv[2:])
