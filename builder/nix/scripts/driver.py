"""Find the host's NVIDIA driver, and offer its libraries, and no others, in one folder.

Run alone, this prints the variables that a shell would get.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

_LIBRARY = re.compile(r"lib(cuda|cudadebugger|dxcore|nvcuvid|nvoptix|nvidia-[\w.-]+)\.so(\.\d+)*")
_MAIN = "libcuda.so.1"
_USUAL_FOLDERS = (
    "run/opengl-driver/lib",  # NixOS
    "usr/lib/wsl/lib",
    "usr/local/nvidia/lib64",  # Kubernetes, and older container runtimes
    ".singularity.d/libs",  # Apptainer
    "usr/lib/{triple}",  # Debian
    "usr/lib64",
    "usr/lib",
)


def driver_variables(library_path: str, triple: str, root: Path = Path("/")) -> dict[str, str]:
    """Return nothing if there is no driver. `library_path` is the host's LD_LIBRARY_PATH."""
    folders = [Path(entry) for entry in library_path.split(":") if entry.startswith("/")]
    folders += _cached_folders(root)
    folders += [root / folder.format(triple=triple) for folder in _USUAL_FOLDERS]
    libraries: dict[str, Path] = {}
    # As on the host, the first of each name wins: a compatibility package replaces only some.
    for folder in folders:
        for path in _driver_files(folder):
            libraries.setdefault(path.name, path)
    if _MAIN not in libraries:
        return {}
    # For `-lcuda`.
    libraries["libcuda.so"] = libraries[_MAIN]
    links = str(_folder_of_links(libraries))
    return {"LD_LIBRARY_PATH": links, "TRITON_LIBCUDA_PATH": links}


def _cached_folders(root: Path) -> list[Path]:
    """Where the host's own loader would look."""
    for program in (root / "sbin/ldconfig", root / "usr/sbin/ldconfig"):
        with suppress(OSError, subprocess.CalledProcessError):
            listing = subprocess.check_output([program, "-p"], stderr=subprocess.DEVNULL)
            found = re.findall(r"\tlib(?:cuda|nvidia-).* => (/.*)", os.fsdecode(listing))
            return [Path(path).parent for path in found]
    return []


def _driver_files(folder: Path) -> list[Path]:
    try:
        named = [path for path in folder.iterdir() if _LIBRARY.fullmatch(path.name)]
    except OSError:
        return []
    # A toolkit's stubs are for linking, and fail when they are called.
    return [path for path in named if path.resolve().parent.name != "stubs" and _is_64_bit(path)]


def _is_64_bit(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return stream.read(5) == b"\x7fELF\x02"
    except OSError:
        return False


def _folder_of_links(libraries: dict[str, Path]) -> Path:
    """It is named by its links, so machines with other drivers can share a home folder."""
    name = hashlib.sha256(repr(sorted(libraries.items())).encode()).hexdigest()[:16]
    cache = os.environ.get("XDG_CACHE_HOME") or f"{os.environ.get('HOME', '')}/.cache"
    folder = Path(cache, "kiln/drivers", name)
    if folder.is_dir():
        return folder
    try:
        if ":" in cache or not folder.is_absolute():
            raise NotADirectoryError(cache)
        folder.parent.mkdir(parents=True, exist_ok=True)
        new = Path(tempfile.mkdtemp(dir=folder.parent))
    except OSError:
        # A container's user may have no home to write in.
        folder = new = Path(tempfile.mkdtemp(prefix="kiln-driver-"))
    for link, target in libraries.items():
        (new / link).symlink_to(target)
    try:
        new.rename(folder)
    except OSError:
        shutil.rmtree(new)
    return folder


if __name__ == "__main__":
    host = os.environ.get("LD_LIBRARY_PATH", ""), sysconfig.get_config_var("MULTIARCH")
    for variable, value in driver_variables(*host).items():
        print(f"{variable}={value}")
