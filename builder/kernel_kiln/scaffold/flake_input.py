"""Where a new kernel's flake finds Kiln: the running one, in a place that will last."""

import json
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from kernel_kiln import __version__
from kernel_kiln.pins.pin import file_sha256
from kernel_kiln.util import resources, storage, warn

_FLAKE_PARTS = ("builder", "templates", "flake.nix", "flake.lock")


def kiln_input() -> str:
    """The Nix attributes of `inputs.kiln`."""
    if (resources.ROOT / ".git").exists():
        return _local_repository(resources.ROOT)
    return _installed_commit() or f'url = "path:{quote(str(_lasting_copy()))}";'


def _local_repository(root: Path, *options: str) -> str:
    # Nix refuses a clone without its history unless it is told.
    if (root / ".git/shallow").exists():
        options += ("shallow=1",)
    query = f"?{'&'.join(options)}" if options else ""
    return f'url = "git+file://{quote(str(root))}{query}";'


def _installed_commit() -> str | None:
    """Installers record a git URL in direct_url.json."""
    found = metadata.distributions(name="kernel-kiln", path=[str(resources.PACKAGE.parent)])
    origin = json.loads(next((each.read_text("direct_url.json") for each in found), None) or "{}")
    if origin.get("vcs_info", {}).get("vcs") != "git" or "subdirectory" in origin:
        return None
    url, commit = urlsplit(origin["url"]), origin["vcs_info"]["commit_id"]
    if url.scheme == "file":
        root = Path(unquote(url.path))
        return _local_repository(root, f"rev={commit}") if root.is_dir() else None
    # Nix looks for a commit on one branch, unless it has allRefs, which no URL can give Nix 2.8.
    address = quote(origin["url"], safe=":/@%+")
    return f'type = "git"; url = "{address}"; rev = "{commit}"; allRefs = true;'


def _lasting_copy() -> Path:
    """flake.lock holds the folder's hash, so the folder must outlive upgrades and environments."""
    files = _flake_files()
    hashes = {name: file_sha256(path) for name, path in files.items()}
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    copy = Path(home, "kiln", f"{__version__}-{storage.fingerprint(hashes)[:16]}").resolve()
    try:
        if not copy.is_dir():
            _copy_atomically(files, copy)
    except OSError as error:
        # Another `kiln init` may have been quicker.
        if not copy.is_dir():
            warn(
                f"cannot write {copy} ({error.strerror}), so flake.nix needs {resources.ROOT} to "
                "stay as it is; put Kiln's URL there",
                "os-error",
            )
            return resources.ROOT
    return copy


def _flake_files() -> dict[str, Path]:
    files = {}
    for top in (resources.ROOT / part for part in _FLAKE_PARTS):
        for path in (top, *top.rglob("*")):
            if path.is_file() and path.parent.name != "__pycache__":
                files[str(path.relative_to(resources.ROOT))] = path
    return files


def _copy_atomically(files: dict[str, Path], copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=copy.parent) as scratch:
        partial = Path(scratch, copy.name)
        for name, path in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, partial / name)
        partial.rename(copy)
