"""Resolve, download and unpack conda-forge packages with py-rattler, which is fetched on demand."""

import asyncio
import importlib.util
import sys
import tempfile
import threading
import zipfile
from collections.abc import Collection
from pathlib import Path

from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from kernel_kiln.pins.mirrors import Mirrors, conda_forge_mirror, without_credentials
from kernel_kiln.pins.pin import GLIBC, SYSTEM, Pin, checked, nar_sha256
from kernel_kiln.pins.wheels import download_pinned_wheel
from kernel_kiln.platforms import System
from kernel_kiln.util import KilnError, say

_OLDEST_HOST = {"__glibc": GLIBC, "__linux": "4.18", "__unix": "0"}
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


def solve_packages(
    specs: list[str], unpacked: Collection[str] = (), system: System = SYSTEM
) -> list[Pin]:
    """Pin `specs` and what they need. Those named in `unpacked` also get NAR hashes."""
    load_rattler()
    from rattler import GenericVirtualPackage, PackageName, Version, solve
    from rattler.package.build_string import BuildString

    wanted = " ".join(specs)
    say(f"solving {wanted}")
    host = [
        GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
        for name, version in _OLDEST_HOST.items()
    ]
    platforms = [system.conda_subdir, "noarch"]
    try:
        records = asyncio.run(
            solve([conda_forge_url()], specs, platforms=platforms, virtual_packages=host)  # type: ignore[arg-type]
        )
    except Exception as error:  # py-rattler's errors share no narrower base class.
        raise KilnError(f"conda-forge cannot supply {wanted}: {error}", "cannot-resolve") from error
    pins = []
    for record in sorted(records, key=lambda record: record.file_name):
        assert record.sha256 is not None
        pin = Pin(
            registry="conda-forge",
            name=record.name.normalized,
            version=str(record.version),
            subdir=record.subdir,
            file=record.file_name,
            sha256=record.sha256.hex(),
        )
        if record.size:
            pin["size"] = record.size
        if pin["name"] in unpacked:
            _add_tree_hashes(pin)
        pins.append(pin)
    return pins


def _add_tree_hashes(pin: Pin) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = download_package(pin, folder, {})
        with zipfile.ZipFile(archive) as package:
            package.extractall(folder / "members")
        pin["narSha256"] = nar_sha256(unpack_package(pin, archive, folder))
        pin["zipNarSha256"] = nar_sha256(folder / "members")


def unpack_package(pin: Pin, archive: Path, folder: Path) -> Path:
    """A conda package's files as Nix's `fetchTarball` gives them; see nix/evaluation.nix."""
    load_rattler()
    from rattler.package_streaming import extract

    files_only, unpacked = folder / "files.conda", folder / "unpacked"
    with zipfile.ZipFile(archive) as package, zipfile.ZipFile(files_only, "w") as copy:
        (member,) = (name for name in package.namelist() if name.startswith("pkg-"))
        copy.writestr(member, package.read(member))
    extract(files_only, unpacked)
    entries = list(unpacked.iterdir())
    # Nix drops a top folder that stands alone.
    top = entries[0] if len(entries) == 1 else unpacked
    return top.rename(folder / f"{pin['file']}-unpacked")


def download_package(pin: Pin, folder: Path, mirrors: Mirrors) -> Path:
    load_rattler(mirrors)
    from rattler import Client
    from rattler.package_streaming import download_to_path

    named = [channel for channel in (conda_forge_mirror(), mirrors.get("conda-forge")) if channel]
    reasons = []
    for channel in dict.fromkeys(named or [conda_forge_url()]):
        url = f"{channel}/{pin['subdir']}/{pin['file']}"
        try:
            asyncio.run(download_to_path(Client.default_client(), url, folder / pin["file"]))
        except Exception as error:  # py-rattler's errors share no narrower base class.
            reasons.append(str(error).replace(channel, without_credentials(channel)))
        else:
            return checked(pin, folder / pin["file"])
    raise KilnError(
        f"cannot download {pin['file']}: {'; '.join(reasons)}; check your network, "
        "or name a conda-forge mirror in CONDA_CHANNEL_ALIAS",
        "download-failed",
    )
