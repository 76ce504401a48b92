"""`kiln lock`: pin what a kernel, or Kiln itself, asks for."""

import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernel_kiln.errors import KilnError
from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.download import download, use_rattler_wheel
from kernel_kiln.pins.headers import lock_headers, pin_matches
from kernel_kiln.pins.lockfile import OWN_PINS, PROJECT_LOCK, Lock, read_lock, write_lock
from kernel_kiln.pins.pin import Pin, normal_name
from kernel_kiln.pins.rows import Request, add_rows, row_name
from kernel_kiln.pins.wheels import resolve_wheels, resolve_without_torch
from kernel_kiln.project.model import HeaderLibrary
from kernel_kiln.project.reader import header_libraries, read_project

_OWN_FOLDER = "builder/nix"
_SHARED_WHEELS = ("runtime", "build-tools", "test-tools")


def update_lock(
    root: Path, request: Request | None, packages: Sequence[str]
) -> tuple[Path, list[str]]:
    """Return the lock's path and what was pinned. After a fault the file is as it was."""
    tools = root / _OWN_FOLDER / "tools.toml"
    is_kiln = tools.is_file() and not (root / "build.toml").exists()
    wanted = tomllib.loads(tools.read_text()) if is_kiln else {}
    libraries = header_libraries(wanted) if is_kiln else read_project(root).header_libraries
    path = tools.with_name(OWN_PINS.name) if is_kiln else root / PROJECT_LOCK
    lock = read_lock(path)
    own = lock if is_kiln else read_lock(OWN_PINS)
    pinned = []
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as name:
        if request or (is_kiln and not packages):
            use_rattler_wheel(download(own["rattler"], Path(name)), Path(name))
        if request:
            pinned += [row_name(row) for row in add_rows(lock, own, request)]
        elif is_kiln and not packages:
            pinned += _refresh_tools(lock, wanted)
            packages = wanted["python"]
    pinned += _add_packages(lock, own, packages)
    pinned += _add_headers(lock, libraries)
    if pinned or path.exists():
        write_lock(path, lock)
    return path, pinned


def _refresh_tools(lock: Lock, wanted: Mapping[str, Any]) -> list[str]:
    for name, specs in wanted["conda"].items():
        lock["layers"][name] = solve_packages(specs, wanted["bootstrap"] if name == "base" else ())
    shared: list[Pin] = []
    for name, specs in wanted["wheels"].items():
        lock["layers"][name] = resolve_wheels(specs, beside=shared)
        shared += lock["layers"][name]
    lock["rattler"] = resolve_wheels([wanted["rattler"]])[0]
    lock["patchelf"] = resolve_wheels([wanted["patchelf"]])[0]
    return [*wanted["conda"], *wanted["wheels"]]


def _add_packages(lock: Lock, own: Lock, specs: Sequence[str]) -> list[str]:
    """Each package is a layer of its own. Any may meet in a shell, so all agree on versions."""
    shared = [pin for layer in _SHARED_WHEELS for pin in own["layers"][layer]]
    for spec in specs:
        if not normal_name(spec) or "@" in spec or "/" in spec:
            raise KilnError(f"--python is {spec!r}; give a name on PyPI, as in einops or einops<1")
    if not specs:
        return []
    names = [normal_name(spec) for spec in specs]
    kept = [
        pin
        for layer, pins in lock["layers"].items()
        if layer.startswith("python-") and layer.removeprefix("python-") not in names
        for pin in pins
        if f"python-{pin['name']}" == layer
    ]
    wanted = {
        normal_name(spec): spec
        for spec in (*(f"{pin['name']}=={pin['version']}" for pin in kept), *specs)
    }
    together = {pin["name"]: pin for pin in resolve_without_torch([*wanted.values()], shared)}
    for name in wanted.keys() & together.keys():
        lock["layers"][f"python-{name}"] = resolve_without_torch(
            [wanted[name]], shared, agreeing=together.values()
        )
    return [name for name in names if name in together]


def _add_headers(lock: Lock, libraries: Mapping[str, HeaderLibrary]) -> list[str]:
    """A pin that still matches stays, so that a changed download is never taken as the truth."""
    fetched = {name: library for name, library in libraries.items() if library.path is None}
    kept = {
        name: pin
        for name, pin in lock["headers"].items()
        if name in fetched and pin_matches(pin, fetched[name])
    }
    new = {name: lock_headers(library) for name, library in fetched.items() if name not in kept}
    lock["headers"] = kept | new
    return list(new)
