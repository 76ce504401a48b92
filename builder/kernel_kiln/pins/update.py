"""`kiln lock`: pin what a kernel, or Kiln itself, asks for."""

import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_kiln.pins import cross
from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.download import tree_from_git, tree_from_wheel
from kernel_kiln.pins.headers import pin_matches
from kernel_kiln.pins.lock_mirrors import resolve_mirrors
from kernel_kiln.pins.lockfile import (
    OWN_PINS,
    PROJECT_LOCK,
    Lock,
    all_pins,
    bundled_releases,
    pinned_releases,
    read_lock,
    write_lock,
)
from kernel_kiln.pins.matrix import (
    TorchRequest,
    add_borrowing_entry,
    add_entries,
    by_name,
    cpu_only_request,
)
from kernel_kiln.pins.pin import CROSS_SYSTEMS, SYSTEM, Pin, nar_sha256, normal_name
from kernel_kiln.pins.wheels import (
    download_wheel,
    pin_of_wheel,
    resolve_wheels,
    resolve_without_torch,
)
from kernel_kiln.platforms import System
from kernel_kiln.project.model import HeaderLibrary, Project
from kernel_kiln.project.reader import header_libraries, read_project
from kernel_kiln.util import KilnError, Version, say, some_of

_SHARED_WHEELS = ("runtime", "build-tools", "test-tools")


def update_lock(
    root: Path, request: TorchRequest | None, packages: Sequence[str], system: System = SYSTEM
) -> tuple[Path, list[str]]:
    """Return the lock's path and what was pinned. After an error the file is unchanged."""
    tools = root / "builder/nix/tools.toml"
    is_kiln = tools.is_file() and not (root / "build.toml").exists()
    wanted = read_tools(tools) if is_kiln else {}
    project = None if is_kiln else read_project(root)
    path = tools.with_name(OWN_PINS.name) if is_kiln else root / PROJECT_LOCK
    lock = read_lock(path)
    own = lock if is_kiln else read_lock(OWN_PINS)
    pinned = []
    if request:
        for release in [request.torch] if request.torch else map(str, _bundled_for(project, own)):
            pinned += _add_requested_entries(lock, own, replace(request, torch=release))
    elif system != SYSTEM:
        if is_kiln:
            pinned += cross.add_emulation(lock, read_tools(tools, system)["cross"], system)
    elif is_kiln and not packages:
        pinned += _refresh_tools(lock, wanted)
        for other in CROSS_SYSTEMS:
            pinned += cross.add_emulation(lock, read_tools(tools, other)["cross"], other)
        packages = wanted["python"]
    elif project and not packages and "cpu" in project.backends:
        pinned += _add_cpu_only_entries(lock, own, project)
    pinned += _add_packages(lock, own, packages)
    for other in CROSS_SYSTEMS:
        if other == system or any(name.startswith(other.machine) for name in lock["layers"]):
            pinned += cross.add_packages(lock, other)
    pinned += _add_headers(lock, project.header_libraries if project else header_libraries(wanted))
    if is_kiln:
        _forget_indexes(lock)
    elif (mirrors := resolve_mirrors(lock)) != lock.get("mirrors"):
        lock["mirrors"] = mirrors
        pinned.append("the addresses in your conda, pip and git settings")
        if files := list(mirrors.get("files", {})):
            say(
                f"Nix takes {some_of(files, 3)} from a local folder, since no remote index is "
                "known to have that; elsewhere, run `kiln lock` or `kiln fetch`"
            )
    write_lock(path, lock)
    return path, pinned


def read_tools(path: Path, system: System = SYSTEM) -> dict[str, Any]:
    text = path.read_text().replace("@CONDA_SUBDIR@", system.conda_subdir)
    return tomllib.loads(text.replace("@MACHINE@", system.machine))


def _forget_indexes(own: Lock) -> None:
    """Kiln's own pins are for everybody, so they name no host."""
    named = [pin.pop("index", None) for pin in all_pins(own)]
    if any(named):
        say("Kiln's pins name no host, so put that index in PIP_EXTRA_INDEX_URL where you fetch")


def _add_requested_entries(lock: Lock, own: Lock, request: TorchRequest) -> list[str]:
    """Unless an index is named, the CPU entry gets a CPU-only Torch if there is one."""
    if request.cuda is not None:
        return list(add_borrowing_entry(lock, own, request))
    requests = [request]
    wants_cpu_only = "cpu" in request.backends and not request.index and request.system == SYSTEM
    if wants_cpu_only and (cpu_only := cpu_only_request(request.torch)):
        requests = [replace(cpu_only, gcc=request.gcc)]
        if "cuda" in request.backends:
            requests.append(replace(request, backends=("cuda",), may_lack_cuda=True))
    return [name for each in requests for name in add_entries(lock, own, each)]


def _bundled_for(project: Project | None, own: Lock) -> list[Version]:
    admitted = [v for v in pinned_releases(own) if not project or project.torch_bounds.admits(v)]
    return [release for release in bundled_releases(own) if release in admitted] or admitted[-1:]


def _add_cpu_only_entries(lock: Lock, own: Lock, project: Project) -> list[str]:
    """PyPI has only CUDA builds of the bundle's releases, which are three times as large."""
    bundled, pinned = _bundled_for(project, own), []
    for name, entry in by_name(own["rows"]).items():
        if entry["system"] != SYSTEM.name:
            continue
        if "toolkit" in entry or Version.leading(entry["torchVersion"]) not in bundled:
            continue
        version = next(p["version"] for p in own["layers"][entry["torch"]] if p["name"] == "torch")
        if name in by_name(lock["rows"]) or version.endswith("+cpu"):
            continue
        request = cpu_only_request(entry["torchVersion"])
        if request is None:
            say(f"found no CPU-only Torch {version}; Nix will use the CUDA build on the CPU")
            continue
        for added_name, added in add_entries(lock, own, request).items():
            added["standsIn"] = True
            pinned.append(f"{added_name}, with Torch {request.torch}")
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
    """Each package is a layer of its own. All must agree on versions, as a shell has several."""
    shared = [pin for layer in _SHARED_WHEELS for pin in own["layers"][layer]]
    for spec in specs:
        if not normal_name(spec) or "@" in spec or "/" in spec:
            raise KilnError(f"--python is {spec!r}; give a name, as in einops or einops<1", "usage")
    if not specs:
        return []
    requested = {normal_name(spec): spec for spec in specs}
    # The packages that are pinned already keep their versions.
    wanted = {}
    for layer, pins in lock["layers"].items():
        for pin in pins:
            if layer == f"python-{pin['name']}" and pin["name"] not in requested:
                wanted[pin["name"]] = f"{pin['name']}=={pin['version']}"
    wanted |= requested
    together = {pin["name"]: pin for pin in resolve_without_torch([*wanted.values()], shared)}
    for name in wanted.keys() & together.keys():
        pins = resolve_without_torch([wanted[name]], shared, agreeing=together.values())
        lock["layers"][f"python-{name}"] = pins
    return [name for name in requested if name in together]


def _add_headers(lock: Lock, libraries: Mapping[str, HeaderLibrary]) -> list[str]:
    """A pin that still matches stays, so that a changed download can never replace its hash."""
    headers, new = {}, []
    for name, library in libraries.items():
        if library.path is None:
            pin = lock["headers"].get(name)
            if not pin or not pin_matches(pin, library):
                pin = _pin_headers(library)
                new.append(name)
            headers[name] = pin
    lock["headers"] = headers
    return new


def _pin_headers(library: HeaderLibrary) -> Pin:
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as name:
        scratch = Path(name)
        if library.package:
            wheel = download_wheel(library.package, scratch)
            pin = pin_of_wheel(wheel)
            pin["folders"] = list(library.include)
            tree = tree_from_wheel(pin, wheel)
        else:
            assert library.git and library.commit
            pin = Pin(
                registry="git",
                name=library.git,
                version=library.commit,
                file=f"headers-{library.commit[:12]}",
                folders=list(library.include),
            )
            tree = tree_from_git(pin, scratch)
        pin["narSha256"] = nar_sha256(tree)
    return pin
