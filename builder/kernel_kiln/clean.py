"""Remove what Kiln's builds left in a project, and nothing else."""

import shutil
from pathlib import Path

from kernel_kiln.compile.records import STATE_FOLDER
from kernel_kiln.errors import KilnError
from kernel_kiln.project.lock import locked
from kernel_kiln.variant.install import is_development_build


def clean(root: Path) -> list[Path]:
    """Return what was removed. Releases in `build/` stay: they may be the only copies."""
    if not (root / "build.toml").is_file():
        raise KilnError(f"there is no build.toml in {root.resolve()}; name a kernel's folder")
    with locked(root):
        doomed = [state.parent for state in root.glob(f"_cmake_build*/{STATE_FOLDER}")]
        doomed += filter(is_development_build, root.glob("build/*"))
        link = root / "compile_commands.json"
        if link.is_symlink() and str(link.readlink()).startswith("_cmake_build"):
            doomed.append(link)
        for path in doomed:
            if path.is_symlink():
                path.unlink()
            else:
                shutil.rmtree(path)
    return sorted(doomed)
