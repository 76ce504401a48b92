"""Add a Torch release to a lock: its wheels, its CUDA toolkit, and a gcc that this nvcc accepts."""

import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.lockfile import Lock, Row
from kernel_kiln.pins.mirrors import pip_variables, torch_index, without_credentials
from kernel_kiln.pins.pin import Pin
from kernel_kiln.pins.wheels import download_wheel, resolve_wheels, versions_of
from kernel_kiln.toolchain.torch import version_values
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version

# Every nvcc from 12.0 accepts it, and it needs little that manylinux_2_28's libstdc++ lacks.
DEFAULT_GCC = 12


@dataclass(frozen=True)
class Request:
    # Two numbers for the newest patch release, or a whole version.
    torch: str
    backends: tuple[str, ...]
    # A flavour on PyTorch's index, such as cu126, or the URL of any index.
    index: str | None = None
    gcc: int = DEFAULT_GCC
    # Whether a Torch without CUDA adds no row, rather than being an error.
    may_lack_cuda: bool = False


def add_rows(lock: Lock, own: Lock, request: Request) -> list[Row]:
    """Return the rows that were added or refreshed. Layers that Kiln pins already are shared."""
    wheels, version, cuda = _resolve_torch(request)
    layer = f"torch{version.digits}-{f'cu{cuda.digits}' if cuda else 'cpu'}"
    compiler = f"gcc{request.gcc}"
    gcc_specs = [f"gxx_impl_linux-64={request.gcc}", "sysroot_linux-64=2.28", "ccache"]
    layers = {layer: wheels, compiler: _shared(lock, own, compiler) or solve_packages(gcc_specs)}
    rows = []
    if "cuda" in request.backends and cuda:
        toolkit = f"cuda{cuda.digits}"
        layers[toolkit] = _toolkit(cuda, request.gcc, _shared(lock, own, toolkit))
        rows.append(
            Row(
                torchVersion=str(version),
                cudaVersion=str(cuda),
                torch=layer,
                compiler=compiler,
                toolkit=toolkit,
            )
        )
    cpu_row = Row(torchVersion=str(version), torch=layer, compiler=compiler)
    others = [r for r in (*own["rows"], *lock["rows"]) if row_name(r) == row_name(cpu_row)]
    # Another CUDA flavour is no reason to move the CPU row.
    is_served = request.index and rows and others and others[-1]["torch"] != layer
    if "cpu" in request.backends and not is_served:
        rows.append(cpu_row)
    if not rows and request.may_lack_cuda:
        return []
    if not rows:
        raise KilnError(f"that Torch {version} has no CUDA; name a CUDA flavour with --index")
    by_name = {row_name(row): row for row in (*lock["rows"], *rows)}
    before = _layers_of(lock["rows"])
    lock["rows"] = sorted(by_name.values(), key=_order)
    lock["layers"] |= layers
    for unused in before - _layers_of(lock["rows"]):
        del lock["layers"][unused]
    return rows


def cpu_only_request(release: str) -> Request | None:
    """Ask for a CPU-only build of that Torch, if the user's indexes or PyTorch's have one."""
    pattern = re.escape(release) + (r"\.\d+" if release.count(".") == 1 else "") + r"\+cpu"
    for index in (None, "cpu"):
        settings = pip_variables({"index-url": torch_index(index)}) if index else {}
        for version in versions_of("torch", settings):
            if re.fullmatch(pattern, version):
                return Request(version, ("cpu",), index)
    return None


def torch_pin(lock: Lock, row: Row) -> Pin:
    return next(pin for pin in lock["layers"][row["torch"]] if pin["name"] == "torch")


def row_name(row: Row) -> str:
    backend = f"cu{row['cudaVersion']}" if "cudaVersion" in row else "cpu"
    return f"torch{row['torchVersion']}-cxx11-{backend}-x86_64-linux".replace(".", "")


def _resolve_torch(request: Request) -> tuple[list[Pin], Version, Version | None]:
    if not re.fullmatch(r"\d+\.\d+(\.\d[\w.+]*)?", request.torch):
        raise KilnError(f"--torch is {request.torch!r}; give a release, such as 2.11 or 2.11.0")
    spec = f"torch=={request.torch}{'.*' if request.torch.count('.') == 1 else ''}"
    index = request.index
    if index and re.fullmatch(r"\w+", index):
        index = torch_index(index)
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as name:
        wheel = download_wheel(spec, Path(name), index)
        version, cuda = _read_versions(wheel)
        # Only Torch must come from that index. For the rest, the usual ones are tried first.
        try:
            wheels = resolve_wheels([str(wheel)])
        except KilnError:
            if not index:
                raise
            wheels = resolve_wheels([str(wheel)], options=[f"--extra-index-url={index}"])
    if index:
        flavour = f"cu{cuda.digits}" if cuda else "cpu"
        for pin in wheels:
            pin["flavour"] = flavour
            if index.rstrip("/") != torch_index(flavour):
                pin["index"] = without_credentials(index)
    return wheels, version, cuda


def _read_versions(wheel: Path) -> tuple[Version, Version | None]:
    with zipfile.ZipFile(wheel) as archive:
        text = archive.read("torch/version.py").decode()
        config = "torch/share/cmake/Torch/TorchConfig.cmake"
        has_old_abi = config in archive.namelist() and b"CXX11_ABI=0" in archive.read(config)
    values = version_values(text)
    if has_old_abi or values.get("hip") or values.get("xpu"):
        raise KilnError(f"Kiln pins CPU and CUDA builds of Torch 2.7 or later, not {wheel.name}")
    cuda = Version.leading(values["cuda"]) if values.get("cuda") else None
    return Version.leading(values["__version__"]), cuda


def _toolkit(cuda: Version, gcc: int, pinned: list[Pin] | None) -> list[Pin]:
    # `cuda-version` holds every component to one release.
    specs = [f"cuda-version={cuda}", "cuda-nvcc-impl", "cuda-cuobjdump"]
    try:
        solve_packages([*specs, f"gcc_impl_linux-64={gcc}"])
    except KilnError as error:
        solve_packages(specs)
        raise KilnError(f"nvcc {cuda} does not accept gcc {gcc}; choose with --gcc") from error
    return pinned or solve_packages(specs)


def _shared(lock: Lock, own: Lock, name: str) -> list[Pin] | None:
    return lock["layers"].get(name) or own["layers"].get(name)


def _layers_of(rows: list[Row]) -> set[str]:
    return {name for r in rows for name in (r["torch"], r["compiler"], r.get("toolkit")) if name}


def _order(row: Row) -> tuple[Version, Version]:
    return Version.leading(row["torchVersion"]), Version.leading(row.get("cudaVersion", "0.0"))
