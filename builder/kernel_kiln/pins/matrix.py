"""Add a Torch release to a lock: its wheels, its CUDA toolkit, and a gcc that this nvcc accepts."""

import re
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.lockfile import Lock, MatrixEntry, entry_name
from kernel_kiln.pins.mirrors import pip_variables, torch_index, without_credentials
from kernel_kiln.pins.pin import GLIBC, SYSTEM, Pin, layer_name
from kernel_kiln.pins.wheels import download_wheel, resolve_wheels, versions_of
from kernel_kiln.platforms import System
from kernel_kiln.toolchain.torch import version_values
from kernel_kiln.util import KilnError, Version

# Those of the toolkit's libraries that a CUDA Torch comes with.
_LIBRARIES = (
    "cuda-toolkit[cublas,cudart,cufft,cufile,cupti,curand,cusolver,cusparse,nvjitlink,nvrtc,nvtx]"
)


@dataclass(frozen=True)
class TorchRequest:
    """What `kiln lock --torch` asks for: one matrix entry for each of `backends`."""

    # Two numbers for the newest patch release, or a whole version. Empty for all that are bundled.
    torch: str
    backends: tuple[str, ...]
    # A flavour on PyTorch's index, such as cu126, or the URL of any index.
    index: str | None = None
    # By default, that of the system.
    gcc: int | None = None
    # Whether a Torch without CUDA adds no entry, rather than being an error.
    may_lack_cuda: bool = False
    system: System = SYSTEM
    # A toolkit of another major version, which borrows the Torch that is pinned already.
    cuda: str | None = None


def add_entries(lock: Lock, own: Lock, request: TorchRequest) -> dict[str, MatrixEntry]:
    """Return the entries that were added or refreshed. Layers that Kiln pins already are shared."""
    wheels, version, cuda = _resolve_torch(request)
    system, major = request.system, request.system.gcc if request.gcc is None else request.gcc
    torch = layer_name(f"torch{version.digits}-{_flavour(cuda)}", system)
    gcc = layer_name(f"gcc{major}", system)
    pinned = own["layers"] | lock["layers"]
    layers = {torch: wheels, gcc: pinned.get(gcc) or _solve_gcc(major, system)}
    entries: list[MatrixEntry] = []
    cpu_entry = MatrixEntry(
        torchVersion=str(version), system=system.name, torch=torch, compiler=gcc
    )
    if "cuda" in request.backends and cuda:
        toolkit = f"cuda{cuda.digits}"
        layers[toolkit] = _solve_toolkit(cuda, major, pinned.get(toolkit))
        cuda_entry: MatrixEntry = {**cpu_entry, "cudaVersion": str(cuda), "toolkit": toolkit}
        if system != SYSTEM:
            cuda_entry["toolkitLibraries"] = libraries = layer_name(toolkit, system)
            layers[libraries] = pinned.get(libraries) or _resolve_runtime(cuda, system)
        entries.append(cuda_entry)
    old_cpu_entry = by_name([*own["rows"], *lock["rows"]]).get(entry_name(cpu_entry), cpu_entry)
    # Adding another CUDA flavour is no reason to give the CPU entry another Torch.
    keeps_old_cpu_entry = request.index and entries and old_cpu_entry["torch"] != torch
    if "cpu" in request.backends and not keeps_old_cpu_entry:
        entries.append(cpu_entry)
    if not entries and request.may_lack_cuda:
        return {}
    if not entries:
        problem = f"that Torch {version} has no CUDA; name a CUDA flavour with --index"
        raise KilnError(problem, "cannot-resolve")
    return _store(lock, entries, layers)


def add_borrowing_entry(lock: Lock, own: Lock, request: TorchRequest) -> dict[str, MatrixEntry]:
    """Add a toolchain for `request.cuda` that needs no Torch of that flavour."""
    if not re.fullmatch(r"1[2-9]\.\d", request.cuda or ""):
        problem = f"--cuda is {request.cuda!r}; give a release from 12.0 on, such as 12.6"
        raise KilnError(problem, "usage")
    cuda, pinned = Version.leading(request.cuda or ""), own["layers"] | lock["layers"]
    lender = _lender(by_name([*own["rows"], *lock["rows"]]).values(), request.torch, cuda)
    toolkit, libraries = f"cuda{cuda.digits}", f"cuda{cuda.digits}-libraries"
    major = request.gcc or int(lender["compiler"].removeprefix("gcc"))
    layers = {
        lender["torch"]: pinned[lender["torch"]],
        f"gcc{major}": pinned.get(f"gcc{major}") or _solve_gcc(major, SYSTEM),
        toolkit: _solve_toolkit(cuda, major, pinned.get(toolkit)),
        libraries: pinned.get(libraries) or resolve_wheels([f"{_LIBRARIES}=={cuda}.*"]),
    }
    entry: MatrixEntry = {
        **lender,
        "cudaVersion": str(cuda),
        "compiler": f"gcc{major}",
        "toolkit": toolkit,
        "toolkitLibraries": libraries,
        "borrowsTorch": True,
    }
    return _store(lock, [entry], layers)


def _lender(entries: Iterable[MatrixEntry], release: str, cuda: Version) -> MatrixEntry:
    for entry in entries:
        is_real = "toolkit" in entry and not entry.get("borrowsTorch")
        is_wanted = (entry["torchVersion"], entry["system"]) == (release, SYSTEM.name)
        if is_real and is_wanted and Version.leading(entry["cudaVersion"]).major != cuda.major:
            return entry
    raise KilnError(
        f"--cuda {cuda} borrows a Torch {release} for another major version of CUDA, and none is "
        f"pinned; pin one with `kiln lock --torch {release}`, or the real one with "
        f"`--index cu{cuda.digits}`",
        "cannot-resolve",
    )


def _store(
    lock: Lock, entries: list[MatrixEntry], layers: dict[str, list[Pin]]
) -> dict[str, MatrixEntry]:
    used_before = _used_layers(lock)
    lock["rows"] = sorted(by_name([*lock["rows"], *entries]).values(), key=_order)
    lock["layers"] |= layers
    for unused in used_before - _used_layers(lock):
        del lock["layers"][unused]
    return by_name(entries)


def by_name(entries: list[MatrixEntry]) -> dict[str, MatrixEntry]:
    return {entry_name(entry): entry for entry in entries}


def cpu_only_request(release: str) -> TorchRequest | None:
    """Ask for a CPU-only build of that Torch, if the user's indexes or PyTorch's have one."""
    pattern = re.escape(release) + (r"\.\d+" if release.count(".") == 1 else "") + r"\+cpu"
    for index in (None, "cpu"):
        settings = pip_variables({"index-url": torch_index(index)}) if index else {}
        for version in versions_of("torch", settings):
            if re.fullmatch(pattern, version):
                return TorchRequest(version, ("cpu",), index)
    return None


def _resolve_torch(request: TorchRequest) -> tuple[list[Pin], Version, Version | None]:
    if not re.fullmatch(r"\d+\.\d+(\.\d[\w.+]*)?", request.torch):
        raise KilnError(f"--torch is {request.torch!r}; give a release, such as 2.11", "usage")
    spec = f"torch=={request.torch}" + (".*" if request.torch.count(".") == 1 else "")
    index = request.index
    if index and re.fullmatch(r"\w+", index):
        index = torch_index(index)
    with tempfile.TemporaryDirectory(prefix="kiln-lock-") as name:
        wheel = download_wheel(spec, Path(name), index, request.system)
        version, cuda = _read_versions(wheel)
        # Only Torch must come from that index. For the rest, the usual ones are tried first.
        try:
            wheels = resolve_wheels([str(wheel)], system=request.system)
        except KilnError:
            if not index:
                raise
            options = [f"--extra-index-url={index}"]
            wheels = resolve_wheels([str(wheel)], options=options, system=request.system)
    if index:
        flavour = _flavour(cuda)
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
        problem = f"Kiln pins CPU and CUDA builds of Torch 2.7 or later, not {wheel.name}"
        raise KilnError(problem, "cannot-resolve")
    cuda = Version.leading(values["cuda"]) if values.get("cuda") else None
    return Version.leading(values["__version__"]), cuda


def _flavour(cuda: Version | None) -> str:
    """PyTorch's name for the build. `_read_versions` admits no kind but these two."""
    return f"cu{cuda.digits}" if cuda else "cpu"


def _solve_gcc(major: int, system: System) -> list[Pin]:
    subdir = system.conda_subdir
    return solve_packages([f"gxx_impl_{subdir}={major}", f"sysroot_{subdir}={GLIBC}", "ccache"])


def _solve_toolkit(cuda: Version, gcc: int, pinned: list[Pin] | None) -> list[Pin]:
    # `cuda-version` holds every component to one release.
    specs = [f"cuda-version={cuda}", "cuda-nvcc-impl", "cuda-cuobjdump"]
    try:
        solve_packages([*specs, f"gcc_impl_{SYSTEM.conda_subdir}={gcc}"])
    except KilnError as error:
        # If this fails too, gcc was not the cause.
        solve_packages(specs)
        problem = f"nvcc {cuda} does not accept gcc {gcc}; choose with --gcc"
        raise KilnError(problem, "cannot-resolve") from error
    return pinned or solve_packages(specs)


def _resolve_runtime(cuda: Version, system: System) -> list[Pin]:
    """Torch's own may be of a later release, whose device runtime this nvlink would refuse."""
    name = "nvidia-cuda-runtime-cu12" if cuda.major == 12 else "nvidia-cuda-runtime"
    return resolve_wheels([f"{name}=={cuda}.*"], options=["--no-deps"], system=system)


def _used_layers(lock: Lock) -> set[str]:
    names = set()
    for entry in lock["rows"]:
        names |= {entry["torch"], entry["compiler"], entry.get("toolkit", "")}
        names.add(entry.get("toolkitLibraries", ""))
    return names - {""}


def _order(entry: MatrixEntry) -> tuple[bool, Version, Version]:
    cuda = Version.leading(entry.get("cudaVersion", "0.0"))
    return entry["system"] != SYSTEM.name, Version.leading(entry["torchVersion"]), cuda
