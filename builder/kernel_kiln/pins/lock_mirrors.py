"""Write into a kernel's lock the addresses that the user's settings resolve, without secrets."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from kernel_kiln.pins.conda import conda_forge_url
from kernel_kiln.pins.lockfile import OWN_PINS, Lock, all_pins, read_lock
from kernel_kiln.pins.mirrors import (
    Mirrors,
    conda_forge_mirror,
    git_url,
    is_remote,
    pip_mirrors,
    pip_variables,
    without_blanks,
    without_credentials,
)
from kernel_kiln.pins.pin import Pin
from kernel_kiln.pins.wheels import versions_of
from kernel_kiln.util import UserCache, say, storage


def resolve_mirrors(lock: Lock) -> Mirrors:
    own, pip = read_lock(OWN_PINS), pip_mirrors()
    remote = _remote_only(pip)
    found: dict[str, Any] = {
        "conda-forge": conda_forge_mirror() or _default_channel(),
        **remote,
        "torch-index": os.environ.get("KILN_TORCH_INDEX"),
        "git": _git_redirections([*own["headers"].values(), *lock["headers"].values()]),
    }
    public = without_blanks(_public(found))
    if public != without_blanks(found):
        say(
            "kiln.lock leaves out the credentials in your settings; where a mirror needs them, "
            "use Kiln's commands, or run `nix run .#fetch` before Nix's own"
        )
    if files := _local_only_wheels(own, lock, pip, remote):
        public["files"] = files
    return public


def _default_channel() -> str:
    """Asking py-rattler may take a download, so its answer is kept where that is possible."""
    stored = storage.Memo[str](UserCache().conda_channel, key="conda-forge")
    channel = stored.recall() or conda_forge_url()
    with suppress(OSError):
        stored.remember(channel)
    return channel


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_public(each) for each in value]
    return without_credentials(value) if isinstance(value, str) else value


def _remote_only(pip: Mirrors) -> Mirrors:
    """Leave out local folders, which Nix's sandbox cannot see."""
    extra = [url for url in pip.get("extra-index-url", []) if is_remote(url)]
    links = [url for url in pip.get("find-links", []) if is_remote(url)]
    index = pip.get("index-url")
    if index and not is_remote(index):
        index = extra.pop(0) if extra else ""
    has_index = index != "" and not pip.get("no-index")
    remote: dict[str, Any] = {"index-url": index, "extra-index-url": extra} if has_index else {}
    remote |= {"no-index": not has_index, "find-links": links}
    remote["trusted-host"] = pip.get("trusted-host")
    return without_blanks(remote)


def _git_redirections(pins: list[Pin]) -> dict[str, str]:
    if not shutil.which("git"):
        return {}
    urls = sorted({pin["name"] for pin in pins if pin["registry"] == "git"})
    return {url: target for url in urls if (target := git_url(url)) != url}


def _local_only_wheels(own: Lock, lock: Lock, pip: Mirrors, remote: Mirrors) -> dict[str, str]:
    """The wheels that no remote index has. Nix must read them while it evaluates."""
    is_offline = remote.get("no-index") and "find-links" not in remote
    own_wheels = _wheels(own)
    remote_settings = pip_variables(remote)
    files = {}
    for name, pin in sorted((own_wheels | _wheels(lock)).items()):
        # PyPI has all of Kiln's own wheels, but for flavours such as +cpu.
        if name in own_wheels and not is_offline and "+" not in pin["version"]:
            continue
        if not (path := _local_copy(pin, pip)):
            continue
        if name in own_wheels or pin["version"] not in versions_of(pin["name"], remote_settings):
            files[name] = path.as_uri()
    return files


def _wheels(lock: Lock) -> dict[str, Pin]:
    return {pin["file"]: pin for pin in all_pins(lock) if pin["registry"] == "pypi"}


def _local_copy(pin: Pin, pip: Mirrors) -> Path | None:
    places = list(pip.get("find-links", []))
    for index in (pip.get("index-url", ""), *pip.get("extra-index-url", [])):
        if index and not pip.get("no-index"):
            places.append(f"{index.rstrip('/')}/{pin['name']}")
    for place in places:
        if is_remote(place):
            continue
        folder = _path_of(place)
        candidates = [folder / pin["file"]]
        page = folder / "index.html" if os.path.isdir(folder) else folder  # noqa: PTH112
        if os.access(page, os.R_OK):
            links = re.findall(r"""href=["']([^"'#]+)""", page.read_text(errors="replace"))
            candidates += [_path_of(urljoin(page.as_uri(), link)) for link in links]
        for path in candidates:
            if path.name == pin["file"] and os.access(path, os.R_OK):
                return path
    return None


def _path_of(place: str) -> Path:
    path = unquote(urlsplit(place).path) if "://" in place else os.path.expanduser(place)  # noqa: PTH111
    return Path(os.path.abspath(path))  # noqa: PTH100
