"""The toolkits, the driver and the GPUs."""

import re
from contextlib import suppress
from pathlib import Path

from kernel_kiln.backends.cuda.architectures import nearest_compilable
from kernel_kiln.backends.cuda.checks import ToolkitChecks, check_driver
from kernel_kiln.backends.cuda.gpus import NO_DEVICE, Driver
from kernel_kiln.backends.cuda.packages import install_headers
from kernel_kiln.backends.cuda.search import every_nvcc, version_of
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.doctor.examination import Examination
from kernel_kiln.util import Diagnostic

# What cuInit's statuses mean.
_INIT_FAILURES = {
    34: "libcuda.so.1 is a toolkit's stub, so take its folder out of LD_LIBRARY_PATH",
    803: "libcuda.so.1 and the kernel's module differ in version, so reboot",
}


def list_nvccs(report: Examination, cuda: CudaToolkit | None) -> None:
    facts, lines = [], []
    for nvcc in every_nvcc(report.probes, report.torch):
        version = version_of(report.probes, nvcc.path)
        used = bool(cuda and cuda.nvcc.resolve() == nvcc.path.resolve())
        text = str(version) if version else None
        facts.append({"version": text, "path": str(nvcc.path), "origin": nvcc.origin, "used": used})
        lines.append(f"{text or 'does not run,'} at {nvcc}{', used' * used}")
    report.add("nvcc", facts, "nvcc", *lines)


def examine_toolkit(report: Examination, cuda: CudaToolkit) -> None:
    checks = ToolkitChecks(cuda, report.project, report.settings, report.probes)
    trial = checks.run_trial(whole=True)
    report.add("toolkit_parts", trial.parts, "Toolkit", trial.releases)
    known = list(checks.explain(trial))
    if trial.failure is not None and not known:
        cause = f"{cuda.nvcc} cannot compile a small kernel with {cuda.host}:\n{trial.failure}"
        known.append(Diagnostic("nvcc", cause))
    report.findings += [*known, *checks.minor_version()]

    needed = list(checks.missing_includes())
    report.findings += needed
    if not needed and (absent := checks.absent_packages()):
        headers = ", ".join(f"{package.header} ({package.title})" for package in absent)
        cause = f"neither the toolkit nor the wheels beside Torch have {headers}"
        report.warn("missing-header", cause, *install_headers(absent, cuda.wheel_release))


def list_gpus(report: Examination, driver: Driver) -> None:
    if driver.cuda:
        version = _driver_version()
        line = f"{version or 'present'}, for CUDA {driver.cuda} at most"
        report.add("driver", {"version": version, "cuda": str(driver.cuda)}, "Driver", line)
    else:
        report.add("driver", None, "Driver")
    facts = [{"name": gpu.name, "capability": str(gpu.capability)} for gpu in driver.gpus]
    lines = [f"{gpu.name}, capability {gpu.capability}" for gpu in driver.gpus]
    report.add("gpus", facts, "GPUs", *lines)


def examine_driver(report: Examination, driver: Driver, cuda: CudaToolkit | None) -> None:
    report.findings += check_driver(report.torch, driver)
    if driver.status not in (0, NO_DEVICE):
        hint = _INIT_FAILURES.get(driver.status, "see what nvidia-smi says")
        cause = f"the NVIDIA driver does not start (error {driver.status})"
        report.warn("driver", cause, hint=hint)
    if cuda is None:
        return
    if driver.cuda and driver.cuda.major == cuda.version.major and driver.cuda < cuda.version:
        cause = f"a driver for CUDA {driver.cuda} cannot load the PTX of nvcc {cuda.version}"
        hint = "build for your GPU's own capability, or update the driver"
        report.warn("driver-ptx", cause, hint=hint)
    for arch in driver.archs:
        if not nearest_compilable(arch, cuda.codes):
            cause = f"nvcc {cuda.version} no longer compiles for a GPU of capability {arch}"
            report.warn("gpu", cause, hint="install a Torch and a toolkit for an older CUDA")


def _driver_version() -> str | None:
    with suppress(OSError):
        text = Path("/proc/driver/nvidia/version").read_text(errors="replace")
        if found := re.search(r"\s(\d{3,}\.\d[\d.]*)\s", text):
            return found[1]
    return None
