"""`kiln list-variants --served`: which variant the users of each Torch would get."""

from collections.abc import Sequence
from itertools import product
from typing import TypedDict

from kernel_kiln.pins.lockfile import OWN_PINS, bundled_releases, read_lock
from kernel_kiln.platforms import SYSTEMS
from kernel_kiln.util import Version
from kernel_kiln.variant import choice

# The flavours that PyTorch publishes, besides those that a variant names.
_CUDA_FLAVOURS = (Version(12, 6), Version(13, 0), Version(13, 2))


class Served(TypedDict):
    system: str
    torch: str
    flavour: str
    variant: str | None


def served(variants: Sequence[str]) -> list[Served]:
    names = [name for name in map(choice.read, variants) if name]
    releases = {Version(*n.version) for n in names if n.version and n.kind == choice.TORCH}
    releases.update(bundled_releases(read_lock(OWN_PINS)))
    toolkits = {Version(*n.toolkit) for n in names if n.toolkit and n.backend == "cuda"}
    flavours = [None, *sorted({*toolkits, *_CUDA_FLAVOURS})]
    tvm_ffi = next((name.version for name in names if name.kind == choice.TVM_FFI), None)
    rows = []
    machines = [system.machine for system in SYSTEMS.values()]
    for machine, torch, cuda in product(machines, sorted(releases, reverse=True), flavours):
        backend, system = "cuda" if cuda else "cpu", (machine, "linux")
        here = choice.Environment(backend, cuda, torch, system, python=(3, 11), tvm_ffi=tvm_ffi)
        flavour, variant = f"cu{cuda.digits}" if cuda else "cpu", choice.choose(variants, here)
        rows.append(
            Served(system="-".join(system), torch=str(torch), flavour=flavour, variant=variant)
        )
    return rows


def served_lines(rows: Sequence[Served]) -> list[str]:
    lines = []
    for system in dict.fromkeys(row["system"] for row in rows):
        own = [row for row in rows if row["system"] == system]
        if not any(row["variant"] for row in own):
            lines.append(f"{system}: nobody is served")
            continue
        lines.append(f"{system}:")
        for row in own:
            user = f"Torch {row['torch']}+{row['flavour']}"
            lines.append(f"  {user:<18}{row['variant'] or 'not served'}")
    return lines
