"""Look at a variant that was just built. The report is also what `--json` prints."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from kernel_kiln.audit.architectures import gpu_code
from kernel_kiln.binary.cubin import read_kernels
from kernel_kiln.binary.fatbin import fatbins_of, images
from kernel_kiln.inspection.cuda_tools import Tools
from kernel_kiln.inspection.history import build_before, keep_build
from kernel_kiln.inspection.listings import Listings
from kernel_kiln.inspection.pairing import Change, Pair, paired
from kernel_kiln.project.lock import locked
from kernel_kiln.settings import Settings
from kernel_kiln.util.console import some_of
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.state import STATE_FOLDER


class Row(TypedDict):
    name: str
    symbol: str
    source: str | None
    arch: str
    change: Change | None
    figures: dict[str, int | None] | None
    before: dict[str, int | None] | None
    ptx: NotRequired[str | None]
    sass: NotRequired[str]


class Report(TypedDict):
    variant: str
    id: str
    profile: str
    previous_id: str | None
    kernels: list[Row]


def inspect_variant(
    variant: Path, settings: Settings, part: str, archs: Sequence[str], *, ptx: bool, sass: bool
) -> Report:
    """Report on the kernels with `part` in their names, for `archs` or else for all."""
    root = variant.parent.parent
    folder = root / settings.build_folder
    state = folder / STATE_FOLDER
    with locked(root):
        variant_id = json.loads((variant / "metadata.json").read_bytes())["id"]
        (library,) = variant.glob(f"{variant_id}*.so")
        if library.read_bytes() != (folder / "kiln_cuda.so").read_bytes():
            raise KilnError(f"another build has just replaced {variant}; inspect again")
        keep_build(state, variant_id, library)
        previous = build_before(state, variant_id)
        tools = Tools(state, settings)
        fatbins = fatbins_of(library)
        now = read_kernels(images(fatbins, tools))
        before = read_kernels(images(fatbins_of(previous), tools)) if previous else []
        if not now:
            only_ptx = any(code.endswith("+PTX") for code in gpu_code(fatbins))
            reason = "; Kiln reads machine code, not PTX alone" if only_ptx else ""
            raise KilnError(f"{variant.name} holds no compiled __global__ function{reason}")
        listings = Listings(root, folder, settings, tools)
        pairs = _selected(paired(now, before), part, archs)
        return Report(
            variant=variant.name,
            id=variant_id,
            profile=settings.profile,
            previous_id=previous.stem if previous else None,
            kernels=[_row(pair, listings, ptx=ptx, sass=sass) for pair in pairs],
        )


def _selected(pairs: list[Pair], part: str, archs: Sequence[str]) -> list[Pair]:
    built = list(dict.fromkeys(pair.kernel.arch for pair in pairs))
    wanted = set() if archs else set(built)
    for arch in archs:
        meant = {each for each in built if arch in (each, each.rstrip("af"))}
        if not meant:
            raise KilnError(
                f"this build has code for {' '.join(built)}, not {arch}; choose among those, or "
                f"build it with TORCH_CUDA_ARCH_LIST={arch}"
            )
        wanted |= meant
    pairs = [pair for pair in pairs if pair.kernel.arch in wanted]
    if named := [pair for pair in pairs if part in pair.kernel.name]:
        return named
    names = list(dict.fromkeys(pair.kernel.name for pair in pairs))
    raise KilnError(f"no GPU kernel has {part!r} in its name; there are {some_of(names)}")


def _row(pair: Pair, listings: Listings, *, ptx: bool, sass: bool) -> Row:
    kernel, exists = pair.kernel, pair.change != "gone"
    row = Row(
        name=kernel.name,
        symbol=kernel.symbol,
        source=listings.source(kernel) if exists else None,
        arch=kernel.arch,
        change=pair.change,
        figures=kernel.figures._asdict() if exists else None,
        before=pair.before.figures._asdict() if pair.before else None,
    )
    if sass and exists:
        row["sass"] = listings.sass(kernel)
    if ptx and exists:
        row["ptx"] = listings.ptx(kernel)
    return row
