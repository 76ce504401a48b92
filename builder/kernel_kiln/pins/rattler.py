"""py-rattler, which reads conda's formats. Kiln takes its pinned wheel only when it needs it."""

import importlib.util
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from kernel_kiln.pins.mirrors import Mirrors, conda_forge_mirror
from kernel_kiln.pins.wheel_download import download_pinned_wheel

_ONE_AT_A_TIME = threading.Lock()
# Holding them keeps their files until Python ends.
_folders: list[tempfile.TemporaryDirectory[str]] = []


def load_rattler(mirrors: Mirrors | None = None, wheel: Path | None = None) -> None:
    """Make `rattler` importable. Its extension cannot load from inside the zip."""
    with _ONE_AT_A_TIME:
        pin = read_lock(OWN_PINS)["rattler"]
        if _folders or _is_installed(pin["version"]):
            return
        scratch = tempfile.TemporaryDirectory(prefix="kiln-rattler-")
        folder = Path(scratch.name)
        with zipfile.ZipFile(wheel or download_pinned_wheel(pin, folder, mirrors or {})) as archive:
            archive.extractall(folder / "site")
        sys.path.insert(0, str(folder / "site"))
        _folders.append(scratch)


def _is_installed(version: str) -> bool:
    spec = importlib.util.find_spec("rattler")
    site = Path(spec.origin).parents[1] if spec and spec.origin else None
    return site is not None and (site / f"py_rattler-{version}.dist-info").is_dir()


def conda_forge_url() -> str:
    """The mirror in the user's conda settings, or else the address that conda would use."""
    if mirror := conda_forge_mirror():
        return mirror
    load_rattler()
    from rattler import Channel

    return str(Channel("conda-forge").base_url).rstrip("/")
