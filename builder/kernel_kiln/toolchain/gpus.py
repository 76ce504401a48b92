"""The compute capabilities of this machine's GPUs, from the driver."""

import os
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.toolchain.architectures import Arch, parse_arch_list, show
from kernel_kiln.versions import Version

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def local_gpus(store: Path) -> tuple[Arch, ...]:
    """Starting the driver can take a second, so its answer is kept while the GPUs stay."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    machine = [
        boot.read_text() if boot.is_file() else os.uname().nodename,
        sorted(str(device) for device in Path("/dev").glob("nvidia[0-9]*")),
        [
            os.environ.get(n)
            for n in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")
        ],
    ]
    saved = storage.load(store)
    if saved and saved["machine"] == machine:
        return parse_arch_list(saved["gpus"])
    gpus = _ask_driver()
    if gpus:
        storage.save(store, {"machine": machine, "gpus": show(gpus)})
    return gpus


def _ask_driver() -> tuple[Arch, ...]:
    import ctypes

    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    found = set()
    for index in range(count.value):
        failed = (
            driver.cuDeviceGet(ctypes.byref(device), index)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        )
        if not failed:
            found.add(Arch(Version(major.value, minor.value)))
    return tuple(sorted(found))
