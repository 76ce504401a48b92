"""Download and check one pinned file, with nothing but a Python and its pip."""

import asyncio
import zipfile
from pathlib import Path

from kernel_kiln.pins.mirrors import Mirrors, conda_forge_mirror, without_credentials
from kernel_kiln.pins.pin import Pin, file_sha256, nar_sha256
from kernel_kiln.pins.rattler import conda_forge_url, load_rattler
from kernel_kiln.pins.trees import tree_from_git, tree_from_wheel
from kernel_kiln.pins.wheel_download import download_pinned_wheel
from kernel_kiln.util import KilnError


def download(pin: Pin, folder: Path, mirrors: Mirrors | None = None) -> Path:
    """Return the file, or its contents if it is pinned unpacked. `mirrors` come from a lock."""
    mirrors = mirrors or {}
    if pin["registry"] == "git":
        return _checked(pin, tree_from_git(pin, folder, mirrors.get("git", {}).get(pin["name"])))
    return contents(pin, download_archive(pin, folder, mirrors), folder)


def download_archive(pin: Pin, folder: Path, mirrors: Mirrors) -> Path:
    if pin["registry"] == "pypi":
        archive = download_pinned_wheel(pin, folder, mirrors)
    else:
        archive = _download_conda_package(pin, folder, mirrors)
    return _checked(pin, archive)


def contents(pin: Pin, archive: Path, folder: Path) -> Path:
    """What enters the store of `archive`: the file itself, or a tree that is made in `folder`."""
    if "folders" in pin:
        return _checked(pin, tree_from_wheel(pin, archive))
    return _checked(pin, unpack_package(pin, archive, folder)) if "narSha256" in pin else archive


def _checked(pin: Pin, path: Path) -> Path:
    if path.is_dir():
        found, pinned = nar_sha256(path), pin["narSha256"]
    else:
        found, pinned = file_sha256(path), pin["sha256"]
    if found != pinned:
        raise KilnError(
            f"{path.name} ({pin['name']} {pin['version']}) has the hash {found}, but {pinned} is "
            "pinned; check the lock file, and the mirror in your pip, conda or git settings",
            "hash-mismatch",
        )
    return path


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


def _download_conda_package(pin: Pin, folder: Path, mirrors: Mirrors) -> Path:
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
            return folder / pin["file"]
    raise KilnError(
        f"cannot download {pin['file']}: {'; '.join(reasons)}; check your network, "
        "or name a conda-forge mirror in CONDA_CHANNEL_ALIAS",
        "download-failed",
    )
