"""The toolkits, the driver and the GPUs."""

import re
from contextlib import suppress
from pathlib import Path

from kernel_kiln.backends.cuda import checks
from kernel_kiln.backends.cuda.architectures import nearest_compilable
from kernel_kiln.backends.cuda.gpus import NO_DEVICE, Driver
from kernel_kiln.backends.cuda.headers import absent_packages, check_includes
from kernel_kiln.backends.cuda.packages import install_headers
from kernel_kiln.backends.cuda.search import every_nvcc, version_of
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.doctor.examination import Examination
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch, wanted_cuda
from kernel_kiln.util import Diagnostic

# What cuInit's statuses mean.
_INIT_FAILURES = {
    34: "libcuda.so.1 is a toolkit's stub, so take its folder out of LD_LIBRARY_PATH",
    803: "libcuda.so.1 and the kernel's module differ in version, so reboot",
}


def list_nvccs(
    report: Examination, probes: Probes, torch: Torch | None, cuda: CudaToolkit | None
) -> None:
    facts, lines = [], []
    for nvcc in every_nvcc(probes, torch):
        version = version_of(probes, nvcc.path)
        is_used = bool(cuda and cuda.nvcc.resolve() == nvcc.path.resolve())
        shown = str(version) if version else None
        facts.append(
            {"version": shown, "path": str(nvcc.path), "origin": nvcc.origin, "used": is_used}
        )
        lines.append(f"{shown or 'does not run,'} at {nvcc}{', used' * is_used}")
    report.add("nvcc", facts, "nvcc", *lines)


def examine_toolkit(
    report: Examination,
    project: Project | None,
    settings: Settings,
    probes: Probes,
    torch: Torch | None,
    cuda: CudaToolkit,
) -> None:
    sections = checks.cuda_sections(project, cuda) if project else []
    trial = checks.run_trial(probes, settings, sections, cuda, whole=True)
    parts = ", ".join(f"{name} {version}" for name, version in trial.parts.items())
    report.add("toolkit_parts", trial.parts, "Toolkit", parts)
    known = list(checks.check_trial(probes, torch, cuda, trial))
    if trial.failure is not None and not known:
        cause = f"{cuda.nvcc} cannot compile a small kernel with {cuda.host}:\n{trial.failure}"
        known.append(Diagnostic("nvcc", cause))
    report.findings += [*known, *checks.check_minor(project, torch, cuda)]

    needed = list(check_includes(project, sections, settings, torch, cuda)) if project else []
    report.findings += needed
    if not needed and (absent := absent_packages(settings, cuda)):
        headers = ", ".join(f"{package.header} ({package.title})" for package in absent)
        cause = f"neither the toolkit nor the wheels beside Torch have {headers}"
        fixes = install_headers(absent, wanted_cuda(torch, cuda.version))
        report.findings.append(Diagnostic("missing-header", cause, *fixes, is_error=False))


def examine_driver(
    report: Examination,
    driver: Driver,
    torch: Torch | None,
    cuda: CudaToolkit | None,
    *,
    for_gpu: bool,
) -> None:
    if driver.cuda:
        version = _driver_version()
        line = f"{version or 'present'}, for CUDA {driver.cuda} at most"
        report.add("driver", {"version": version, "cuda": str(driver.cuda)}, "Driver", line)
    else:
        report.add("driver", None, "Driver")
    facts = [{"name": gpu.name, "capability": str(gpu.capability)} for gpu in driver.gpus]
    lines = [f"{gpu.name}, capability {gpu.capability}" for gpu in driver.gpus]
    report.add("gpus", facts, "GPUs", *lines)
    if not for_gpu:
        return

    def warn(check: str, cause: str, hint: str) -> None:
        report.findings.append(Diagnostic(check, cause, hint=hint, is_error=False))

    report.findings += checks.check_driver(torch, driver)
    if driver.status not in (0, NO_DEVICE):
        hint = _INIT_FAILURES.get(driver.status, "see what nvidia-smi says")
        warn("driver", f"the NVIDIA driver does not start (error {driver.status})", hint)
    if cuda is None:
        return
    if driver.cuda and driver.cuda.major == cuda.version.major and driver.cuda < cuda.version:
        cause = f"a driver for CUDA {driver.cuda} cannot load the PTX of nvcc {cuda.version}"
        warn("driver-ptx", cause, "build for your GPU's own capability, or update the driver")
    for arch in driver.archs:
        if not nearest_compilable(arch, cuda.codes):
            cause = f"nvcc {cuda.version} no longer compiles for a GPU of capability {arch}"
            warn("gpu", cause, "install a Torch and a toolkit for an older CUDA")


def _driver_version() -> str | None:
    with suppress(OSError):
        text = Path("/proc/driver/nvidia/version").read_text(errors="replace")
        if found := re.search(r"\s(\d{3,}\.\d[\d.]*)\s", text):
            return found[1]
    return None
