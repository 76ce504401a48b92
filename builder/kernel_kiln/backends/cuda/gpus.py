"""NVIDIA's driver, and the GPUs that it sees."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln.backends.cuda.architectures import Arch
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util import Version, storage

_DRIVER_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
# This status of cuInit's is no error: there is no GPU, or it is hidden.
NO_DEVICE = 100


class Gpu(NamedTuple):
    name: str
    capability: Version
    # As CUDA_VISIBLE_DEVICES takes it. Only `ask_driver` tells.
    uuid: str = ""


class Driver(NamedTuple):
    # The newest CUDA that it runs, or None if there is no driver.
    cuda: Version | None = None
    gpus: tuple[Gpu, ...] = ()
    # What cuInit returned.
    status: int = 0

    @property
    def archs(self) -> tuple[Arch, ...]:
        return tuple(sorted({Arch(gpu.capability) for gpu in self.gpus}))


def local_driver(probes: Probes) -> Driver:
    """Starting the driver can take a second, so its answer is kept while the GPUs stay."""

    def ask() -> tuple[Version | None, list[tuple[str, Version]]]:
        driver = ask_driver()
        return driver.cuda, [(gpu.name, gpu.capability) for gpu in driver.gpus]

    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = [
        boot.read_text() if boot.is_file() else os.uname().nodename,
        sorted(str(device) for device in Path("/dev").glob("nvidia[0-9]*")),
        [os.environ.get(name) for name in _DRIVER_VARIABLES],
    ]
    cuda, gpus = storage.memo(probes.state.gpus, machine, ask, may_keep=lambda new: bool(new[1]))
    # JSON has made lists of the versions.
    listed = tuple(Gpu(name, Version(*capability)) for name, capability in gpus)
    return Driver(Version(*cuda) if cuda else None, listed)


def ask_driver() -> Driver:
    import ctypes

    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Driver()
    number, count, device, major, minor = (ctypes.c_int() for _ in range(5))
    cuda = None
    get_version = getattr(driver, "cuDriverGetVersion", None)
    if get_version and not get_version(ctypes.byref(number)):
        cuda = Version(number.value // 1000, number.value % 1000 // 10)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return Driver(cuda, (), status)
    gpus = []
    for index in range(count.value):
        failed = (
            driver.cuDeviceGet(ctypes.byref(device), index)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        )
        name = ctypes.create_string_buffer(256)
        if not failed:
            if hasattr(driver, "cuDeviceGetName"):
                driver.cuDeviceGetName(name, len(name), device)
            capability, uuid = Version(major.value, minor.value), _uuid(driver, device.value)
            gpus.append(Gpu(name.value.decode(errors="replace"), capability, uuid))
    return Driver(cuda, tuple(gpus))


def _uuid(driver: Any, device: int) -> str:
    import ctypes
    from uuid import UUID

    found = []
    # The first names the whole GPU. The second differs only for a MIG instance, which it names.
    for function in ("cuDeviceGetUuid", "cuDeviceGetUuid_v2"):
        octets = ctypes.create_string_buffer(16)
        if hasattr(driver, function) and not getattr(driver, function)(octets, device):
            found.append(UUID(bytes=octets.raw))
    return f"{'GPU' if found[0] == found[-1] else 'MIG'}-{found[-1]}" if found else ""
