"""Resolve conda-forge packages into pins."""

import asyncio
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path

from kernel_kiln.pins.download import download, unpack_package
from kernel_kiln.pins.pin import GLIBC, SYSTEM, Pin, nar_sha256
from kernel_kiln.pins.rattler import conda_forge_url, load_rattler
from kernel_kiln.util import KilnError, say

_OLDEST_HOST = {"__glibc": GLIBC, "__linux": "4.18", "__unix": "0"}


def solve_packages(specs: list[str], unpacked: Collection[str] = ()) -> list[Pin]:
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
    platforms = [SYSTEM.conda_subdir, "noarch"]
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
        archive = download(pin, folder)
        with zipfile.ZipFile(archive) as package:
            package.extractall(folder / "members")
        pin["narSha256"] = nar_sha256(unpack_package(pin, archive, folder))
        pin["zipNarSha256"] = nar_sha256(folder / "members")
