"""Pin what loads and tests a kernel for another system: its Python, its wheels, and QEMU."""

from collections.abc import Mapping
from typing import Any

from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.lockfile import Lock
from kernel_kiln.pins.pin import SYSTEM, Pin, layer_name, system_of
from kernel_kiln.pins.wheels import resolve_wheels
from kernel_kiln.platforms import System
from kernel_kiln.util import KilnError, say


def add_emulation(own: Lock, wanted: Mapping[str, Any], system: System) -> list[str]:
    """`wanted` is the `cross` table of tools.toml, for that system."""
    layers = {
        "base": solve_packages(wanted["base"], system=system),
        "emulator": solve_packages(wanted["emulator"]),
    }
    layers |= {name: _same_releases(own["layers"][name], system) for name in wanted["wheels"]}
    own["layers"] |= {layer_name(name, system): pins for name, pins in layers.items()}
    return [layer_name(name, system) for name in layers]


def add_packages(lock: Lock, system: System) -> list[str]:
    """Pin for `system` those of the lock's Python packages that have compiled parts."""
    added = []
    for name, pins in list(lock["layers"].items()):
        other = layer_name(name, system)
        if not name.startswith("python-") or not any(system_of(pin) == SYSTEM for pin in pins):
            continue
        if _releases(pins) == _releases(lock["layers"].get(other, [])):
            continue
        try:
            lock["layers"][other] = _same_releases(pins, system)
            added.append(other)
        except KilnError as error:
            lock["layers"].pop(other, None)
            say(f"{name.removeprefix('python-')} is not pinned for {system.name}, since {error}")
    return added


def _releases(pins: list[Pin]) -> list[str]:
    return sorted(f"{pin['name']}=={pin['version']}" for pin in pins)


def _same_releases(pins: list[Pin], system: System) -> list[Pin]:
    compiled = [pin for pin in pins if system_of(pin)]
    others = resolve_wheels(_releases(compiled), options=["--no-deps"], system=system)
    return sorted([*others, *(pin for pin in pins if pin not in compiled)], key=lambda p: p["name"])
