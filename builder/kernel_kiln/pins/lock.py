"""Resolve `matrix.toml` into `pins.json`. Run it with `make pins`."""

import asyncio
import json
import os
import re
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from kernel_kiln import resources
from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.pins.download import conda_forge_url, download, unpack
from kernel_kiln.pins.pin import FORMAT, PIP_TARGET, PYTHON, Pin, nar_sha256
from kernel_kiln.process import capture

_OLDEST_HOST = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


def lock(matrix: dict[str, Any]) -> dict[str, Any]:
    if f"{sys.version_info.major}.{sys.version_info.minor}" != PYTHON:
        raise KilnError(f"pip reads markers for the running Python; lock with Python {PYTHON}")
    conda = _solve_conda_layers(matrix["conda"], matrix["bootstrap"])
    wheels: dict[str, list[Pin]] = {}
    shared: list[Pin] = []
    for name, specs in matrix["wheels"].items():
        wheels[name] = _resolve_wheels(specs, shared)
        shared += wheels[name]
    for name, specs in matrix["torch"].items():
        wheels[name] = _resolve_wheels(specs, shared)
    return {
        "format": FORMAT,
        "python": PYTHON,
        "rattler": _resolve_wheels([matrix["rattler"]], [])[0],
        "patchelf": _resolve_wheels([matrix["patchelf"]], [])[0],
        "rows": matrix["row"],
        "layers": conda | wheels,
    }


def _solve_conda_layers(layers: dict[str, list[str]], bootstrap: list[str]) -> dict[str, list[Pin]]:
    from rattler import GenericVirtualPackage, PackageName, Version, solve
    from rattler.package.build_string import BuildString

    host = [
        GenericVirtualPackage(PackageName(name), Version(version), BuildString("0"))
        for name, version in _OLDEST_HOST.items()
    ]
    pins: dict[str, Pin] = {}
    solved: dict[str, list[Pin]] = {}
    for layer, specs in layers.items():
        say(f"solving {layer}")
        records = asyncio.run(
            solve(
                [conda_forge_url()], specs, platforms=["linux-64", "noarch"], virtual_packages=host
            )
        )
        for record in records:
            assert record.sha256 is not None
            pin = Pin(
                registry="conda-forge",
                name=record.name.normalized,
                version=str(record.version),
                subdir=record.subdir,
                file=record.file_name,
                sha256=record.sha256.hex(),
            )
            if pin["file"] not in pins and pin["name"] in bootstrap:
                with tempfile.TemporaryDirectory() as folder:
                    pin["narSha256"] = nar_sha256(unpack(download(pin, Path(folder))))
            pins.setdefault(pin["file"], pin)
        solved[layer] = [pins[file] for file in sorted(record.file_name for record in records)]
    return solved


def _resolve_wheels(specs: list[str], installed: list[Pin]) -> list[Pin]:
    """Pin `specs` and what they need, beside the `installed` layers and without repeating them."""
    say(f"resolving {' '.join(specs)}")
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("".join(f"{pin['name']}=={pin['version']}\n" for pin in installed))
        command = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed"]
        command += ["--quiet", "--report=-", f"--target={folder}", *PIP_TARGET, *specs]
        report = capture(command, env={**os.environ, "PIP_CONSTRAINT": str(constraints)})
    pins = [
        Pin(
            registry="pypi",
            name=re.sub(r"[-_.]+", "-", item["metadata"]["name"]).lower(),
            version=item["metadata"]["version"],
            file=unquote(Path(urlsplit(item["download_info"]["url"]).path).name),
            sha256=item["download_info"]["archive_info"]["hashes"]["sha256"],
        )
        for item in json.loads(report)["install"]
    ]
    names = {pin["name"] for pin in installed}
    return sorted((pin for pin in pins if pin["name"] not in names), key=lambda pin: pin["name"])


def _one_pin_a_line(pins: dict[str, Any]) -> str:
    text = json.dumps(pins, indent=2)
    return re.sub(r'\{\s+"registry"[^}]*\}', lambda pin: json.dumps(json.loads(pin[0])), text)


if __name__ == "__main__":
    requested = tomllib.loads((resources.NIX / "matrix.toml").read_text())
    (resources.NIX / "pins.json").write_text(_one_pin_a_line(lock(requested)) + "\n")
