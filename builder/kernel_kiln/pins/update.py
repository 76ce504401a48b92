"""`kiln lock`: pin what a kernel, or Kiln itself, asks for."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.headers import lock_headers, pin_matches
from kernel_kiln.pins.lock_mirrors import describe_local_wheels, resolve_mirrors
from kernel_kiln.pins.lockfile import OWN_PINS, PROJECT_LOCK, Lock, read_lock, write_lock
from kernel_kiln.pins.matrix import Request, add_rows, cpu_only_request, row_name, torch_pin
from kernel_kiln.pins.pin import Pin, normal_name
from kernel_kiln.pins.wheels import resolve_wheels, resolve_without_torch
from kernel_kiln.project.model import HeaderLibrary, Project
from kernel_kiln.project.reader import header_libraries, read_project
from kernel_kiln.util.console import say
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version

_OWN_FOLDER = "builder/nix"
_SHARED_WHEELS = ("runtime", "build-tools", "test-tools")


def update_lock(
    root: Path, request: Request | None, packages: Sequence[str]
) -> tuple[Path, list[str]]:
    """Return the lock's path and what was pinned. After a fault the file is as it was."""
    tools = root / _OWN_FOLDER / "tools.toml"
    is_kiln = tools.is_file() and not (root / "build.toml").exists()
    wanted = tomllib.loads(tools.read_text()) if is_kiln else {}
    project = None if is_kiln else read_project(root)
    path = tools.with_name(OWN_PINS.name) if is_kiln else root / PROJECT_LOCK
    lock = read_lock(path)
    own = lock if is_kiln else read_lock(OWN_PINS)
    pinned = []
    if request:
        pinned += _add_requested_rows(lock, own, request)
    elif is_kiln and not packages:
        pinned += _refresh_tools(lock, wanted)
        packages = wanted["python"]
    elif project and not packages and "cpu" in project.backends:
        pinned += _add_cpu_only_rows(lock, own, project)
    pinned += _add_packages(lock, own, packages)
    pinned += _add_headers(lock, project.header_libraries if project else header_libraries(wanted))
    if is_kiln:
        _forget_indexes(lock)
    elif (mirrors := resolve_mirrors(lock)) != lock.get("mirrors"):
        lock["mirrors"] = mirrors
        pinned.append("the addresses in your conda, pip and git settings")
        describe_local_wheels(mirrors)
    write_lock(path, lock)
    return path, pinned


def _forget_indexes(own: Lock) -> None:
    """Kiln's own pins serve everybody, so they name no host."""
    named = [pin.pop("index", None) for layer in own["layers"].values() for pin in layer]
    if any(named):
        say("Kiln's pins name no host, so put that index in PIP_EXTRA_INDEX_URL where you fetch")


def _add_requested_rows(lock: Lock, own: Lock, request: Request) -> list[str]:
    """Unless an index is named, the CPU row gets a CPU-only Torch if there is one."""
    requests = [request]
    if "cpu" in request.backends and not request.index:
        cpu_only = cpu_only_request(request.torch)
        if cpu_only:
            requests = [replace(cpu_only, gcc=request.gcc)]
        if cpu_only and "cuda" in request.backends:
            requests.append(replace(request, backends=("cuda",), may_lack_cuda=True))
    return [row_name(row) for each in requests for row in add_rows(lock, own, each)]


def _add_cpu_only_rows(lock: Lock, own: Lock, project: Project) -> list[str]:
    """PyPI has only CUDA builds of the bundle's releases, which are three times as large."""
    releases = sorted({Version.leading(row["torchVersion"]) for row in own["rows"]})
    admitted = [release for release in releases if project.torch_bounds.admits(release)]
    bundled = [release for release in releases[-2:] if release in admitted] or admitted[-1:]
    locked = {row_name(row) for row in lock["rows"]}
    pinned = []
    for row in own["rows"]:
        if "cudaVersion" in row or Version.leading(row["torchVersion"]) not in bundled:
            continue
        version = torch_pin(own, row)["version"]
        if row_name(row) in locked or version.endswith("+cpu"):
            continue
        request = cpu_only_request(row["torchVersion"])
        if request is None:
            say(f"found no CPU-only Torch {version}; Nix will take the CUDA build alone")
            continue
        for added in add_rows(lock, own, request):
            added["standsIn"] = True
            pinned.append(f"{row_name(added)}, with Torch {request.torch}")
    return pinned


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
