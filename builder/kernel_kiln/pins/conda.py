"""Resolve conda-forge packages into pins."""

import asyncio
import tempfile
from collections.abc import Collection
from pathlib import Path

from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.pins.download import conda_forge_url, download, unpack
from kernel_kiln.pins.pin import Pin, nar_sha256

_OLDEST_HOST = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


def solve_packages(specs: list[str], unpacked: Collection[str] = ()) -> list[Pin]:
    """Pin `specs` and what they need. Those named in `unpacked` also get a NAR hash."""
    from rattler import GenericVirtualPackage, PackageName, Version, solve
    from rattler.package.build_string import BuildString

    say(f"solving {' '.join(specs)}")
    host = [
        GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
        for name, version in _OLDEST_HOST.items()
    ]
    platforms = ["linux-64", "noarch"]
    try:
        records = asyncio.run(
            solve([conda_forge_url()], specs, platforms=platforms, virtual_packages=host)  # type: ignore[arg-type]
        )
    except Exception as error:  # py-rattler's errors share no narrower base class.
        raise KilnError(f"conda-forge cannot supply {' '.join(specs)}: {error}") from error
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
        if pin["name"] in unpacked:
            with tempfile.TemporaryDirectory() as folder:
                pin["narSha256"] = nar_sha256(unpack(download(pin, Path(folder))))
        pins.append(pin)
    return pins
