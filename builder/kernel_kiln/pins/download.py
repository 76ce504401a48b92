"""Download one pinned file, with nothing but the host's Python and its pip."""

import asyncio
import importlib.util
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

from kernel_kiln.errors import KilnError
from kernel_kiln.pins.pin import PIP_TARGET, Pin, file_sha256, nar_sha256
from kernel_kiln.pins.trees import tree_from_git, tree_from_wheel
from kernel_kiln.process import capture

_TORCH_INDEX = "https://download.pytorch.org/whl"


def download(pin: Pin, folder: Path) -> Path:
    """Download and check `pin`. Return the file, or its contents if it is pinned unpacked."""
    if pin["registry"] == "git":
        return _checked(pin, tree_from_git(pin, folder))
    archive = folder / pin["file"]
    if pin["registry"] == "pypi":
        _download_wheel(pin, folder)
    else:
        _download_conda_package(pin, archive)
    found = file_sha256(archive)
    if found != pin["sha256"]:
        raise KilnError(
            f"{pin['file']} has SHA-256 {found}, but {pin['sha256']} is pinned; "
            "check the mirror that your pip or conda settings name"
        )
    if "folders" in pin:
        return _checked(pin, tree_from_wheel(pin, archive))
    return _checked(pin, unpack(archive)) if "narSha256" in pin else archive


def torch_index(flavour: str) -> str:
    return f"{os.environ.get('KILN_TORCH_INDEX', _TORCH_INDEX).rstrip('/')}/{flavour}"


def _checked(pin: Pin, tree: Path) -> Path:
    found = nar_sha256(tree)
    if found != pin["narSha256"]:
        raise KilnError(
            f"the files of {pin['name']} {pin['version']} have the hash {found}, but "
            f"{pin['narSha256']} is pinned; check the lock file, and the mirror that you use"
        )
    return tree


def unpack(archive: Path) -> Path:
    from rattler.package_streaming import extract

    target = archive.with_name(f"{archive.name}-unpacked")
    extract(archive, target)
    return target


def use_rattler_wheel(wheel: Path, scratch: Path) -> None:
    """Make the pinned py-rattler importable. Its extension cannot load from inside the zip."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(scratch / "rattler")
    sys.path.insert(0, str(scratch / "rattler"))


def conda_forge_url() -> str:
    """Return conda-forge's address, or that of the mirror in the user's conda settings."""
    from rattler import Channel, ChannelConfig

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS") or _condarc_mirror()
    config = ChannelConfig(mirror.rstrip("/") + "/") if mirror else ChannelConfig()
    return str(Channel("conda-forge", config).base_url).rstrip("/")


def _condarc_mirror() -> str | None:
    condarc = Path(os.environ.get("CONDARC") or Path.home() / ".condarc")
    if not condarc.is_file():
        return None
    text = condarc.read_text(errors="replace")
    # `custom_channels: {conda-forge: URL}` wins over `channel_alias: URL`, as in conda.
    for key in (r"[ \t]+conda-forge", "channel_alias"):
        if match := re.search(rf"""^{key}:[ \t]*["']?(\w+://[^\s"']+)""", text, re.MULTILINE):
            return match[1]
    return None


def _download_conda_package(pin: Pin, archive: Path) -> None:
    from rattler import Client
    from rattler.package_streaming import download_to_path

    url = f"{conda_forge_url()}/{pin['subdir']}/{pin['file']}"
    try:
        asyncio.run(download_to_path(Client.default_client(), url, archive))
    except Exception as error:  # py-rattler's errors share no narrower base class.
        raise KilnError(
            f"cannot download {pin['file']}: {error}; check your network, "
            "or name a conda-forge mirror in CONDA_CHANNEL_ALIAS"
        ) from error


def _download_wheel(pin: Pin, folder: Path) -> None:
    # The hash makes pip pick the pinned file among the wheels of that release.
    requirement = folder / "requirement.txt"
    requirement.write_text(f"{pin['name']}=={pin['version']} --hash=sha256:{pin['sha256']}\n")
    command = [*_pip(), "download", "--quiet", "--no-deps", "--disable-pip-version-check"]
    command += [*PIP_TARGET, "--dest", str(folder), "--requirement", str(requirement)]
    # Constraints are for what the user installs; a development shell sets one itself.
    env = {**os.environ, "PIP_CONSTRAINT": os.devnull}
    try:
        capture(command, env=env)
    except KilnError:
        flavour = pin.get("flavour") or pin["version"].partition("+")[2]
        if not flavour:
            raise
        capture([*command, "--index-url", torch_index(flavour)], env=env)


def pip_import_path() -> str:
    """What to add to `sys.path` to import pip, if anything."""
    if importlib.util.find_spec("pip"):
        return ""
    # A virtual environment may have been made without pip; its base Python still bundles one.
    ensurepip = importlib.util.find_spec("ensurepip")
    if ensurepip and ensurepip.origin:
        for folder in (Path(ensurepip.origin).with_name("_bundled"), "/usr/share/python-wheels"):
            for wheel in Path(folder).glob("pip-*.whl"):
                return str(wheel)
    raise KilnError(f"{sys.executable} has no pip; install it (Debian: apt install python3-pip)")


def _pip() -> list[str]:
    try:
        wheel = pip_import_path()
    except KilnError:
        if program := shutil.which("pip3"):
            return [program]
        raise
    return [sys.executable, f"{wheel}/pip"] if wheel else [sys.executable, "-m", "pip"]
