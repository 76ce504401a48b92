"""Take a build's steps up to its plan, with nothing remembered and nothing left behind."""

import platform
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kernel_kiln.backends.cuda.backend import BACKEND as CUDA
from kernel_kiln.backends.cuda.compiler import CudaCompiler
from kernel_kiln.backends.cuda.gpus import Driver, ask_driver
from kernel_kiln.backends.cuda.targets import ignores_local_gpus, requested_archs
from kernel_kiln.backends.cuda.toolkit import NoNvccError, find_toolkit
from kernel_kiln.backends.discover import Toolchain, possible_backends, wanted_backends
from kernel_kiln.backends.protocol import Backend
from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.doctor import surroundings
from kernel_kiln.doctor.cuda import examine_driver, examine_toolkit, list_gpus, list_nvccs
from kernel_kiln.doctor.examination import Examination
from kernel_kiln.doctor.nix import examine_nix
from kernel_kiln.plan.planner import make_plan
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.toolchain import free_threading, runtime
from kernel_kiln.toolchain.build_tools import python_include
from kernel_kiln.toolchain.host import HostCompiler, find_host_compiler
from kernel_kiln.toolchain.torch import Torch, find_torch, optional_torch
from kernel_kiln.toolchain.tvm_ffi import TvmFfi, find_tvm_ffi
from kernel_kiln.util import KilnError


def examine(root: Path, environment: Mapping[str, str]) -> Examination:
    with tempfile.TemporaryDirectory() as scratch:
        report = Examination(environment, Path(scratch))
        report.project = _project(report, root)
        start = len(report.findings)
        _toolchain(report)
        if report.project and report.project.noarch:
            # It builds with no toolchain at all.
            report.findings[start:] = [finding.as_warning() for finding in report.findings[start:]]
        surroundings.caches(report)
        examine_nix(report)
    surroundings.local_kernels(report)
    return report


def _project(report: Examination, root: Path) -> Project | None:
    project = None
    with report.checking("project"):
        if not root.is_dir():
            raise KilnError(f"{root} is not a folder; name a kernel's folder, or none", "usage")
        if (root / "build.toml").exists():
            project = read_project(root)
            wanted_backends(project, report.settings)
    if project is None:
        report.add("project", None, "Kernel")
        return None
    fact = {"name": project.name, "path": str(project.root), "backends": project.backends}
    line = f"{project.name} ({', '.join(project.backends)}) in {project.root}"
    not_built = split_backends(project).not_built
    others = [f"not built by Kiln: {', '.join(not_built.values())}"] if not_built else []
    report.add("project", fact, "Kernel", line, *others)
    return project


def _toolchain(report: Examination) -> None:
    project, settings = report.project, report.settings
    version = platform.python_version()
    fact = {"version": version, "path": sys.executable}
    report.add("python", fact, "Python", f"{version} at {sys.executable}")
    report.findings += free_threading.findings(project)
    include = cuda = None
    is_tvm_ffi = bool(project and project.framework == "tvm-ffi")
    with report.checking("python"):
        include = None if is_tvm_ffi else python_include()
    torch = report.torch = _torch(report, is_optional=is_tvm_ffi)
    tvm_ffi = _tvm_ffi(report) if is_tvm_ffi else None
    report.facts.setdefault("tvm_ffi", None)
    cxx = _compiler(report, "CXX", "compiler", "C++ compiler")
    host = cxx
    if "CUDAHOSTCXX" in settings.variables:
        host = _compiler(report, "CUDAHOSTCXX", "host_compiler", "nvcc's host")
    report.facts.setdefault("host_compiler", report.facts["compiler"])

    if cxx and (framework := torch or tvm_ffi):
        with report.checking("c++-runtime"):
            _cxx_runtime(report, cxx, framework.core_library)

    driver = ask_driver()
    backends = _backends(report, driver) if torch or is_tvm_ffi else []
    wants_cuda = CUDA in backends
    if host and wants_cuda:
        with report.checking("nvcc"):
            try:
                cuda = find_toolkit(report.probes, torch, host)
            except NoNvccError as error:
                is_needed = len(backends) == 1 or ignores_local_gpus(settings) or bool(driver.gpus)
                report.findings.append(error.diagnostic._replace(is_error=is_needed))
    list_nvccs(report, cuda)
    report.facts["toolkit_parts"] = None
    if cuda:
        with report.checking("nvcc"):
            examine_toolkit(report, cuda)
    list_gpus(report, driver)
    if wants_cuda:
        examine_driver(report, driver, cuda)
    tools = surroundings.build_tools(report)

    if project and cxx and backends and not report.has_errors:
        gpus = () if ignores_local_gpus(settings) else driver.archs
        device = CudaCompiler(cuda, gpus, settings) if cuda else None
        # Without nvcc, a build goes on to the next backend.
        backend = backends[1] if wants_cuda and not cuda else backends[0]
        toolchain = Toolchain(backend, device, cxx, torch, include, tvm_ffi, tools["cmake"])
        with report.checking("project"):
            make_plan(project, toolchain, settings)


def _backends(report: Examination, driver: Driver) -> list[Backend]:
    """Those that a build would try."""
    project, settings, torch = report.project, report.settings, report.torch
    is_broken = any(finding.subject == "project" for finding in report.findings)
    if project and (project.noarch or is_broken):
        return []
    with report.checking("backend"):
        backends = possible_backends(project, settings, torch)
        is_listed = not project or CUDA.name in split_backends(project).built
        is_passed_over = is_listed and not settings.backend and CUDA not in backends
        has_gpu_in_mind = driver.gpus or requested_archs(settings)
        if torch and is_passed_over and has_gpu_in_mind and (refusal := CUDA.why_unusable(torch)):
            report.findings.append(refusal.as_warning())
        return backends
    return []


def _cxx_runtime(report: Examination, cxx: HostCompiler, core: Path) -> None:
    """Only a build can tell whether a kernel uses what is missing, so this is a warning."""
    name = "libstdc++.so.6"
    loaded = runtime.loaded_runtimes(report.probes, core).get(name)
    linked = runtime.compilers_copy(cxx, name)
    if loaded and linked:
        offered = SharedLibrary(linked).defined_versions()
        if missing := runtime.missing_versions(offered, loaded):
            finding = runtime.too_old(f"some code that {cxx} compiles", missing, loaded, linked)
            report.findings.append(finding.as_warning())


def _torch(report: Examination, *, is_optional: bool) -> Torch | None:
    with report.checking("torch"):
        if torch := optional_torch() if is_optional else find_torch():
            cuda = str(torch.cuda) if torch.cuda else None
            fact = {"version": torch.full_version, "path": str(torch.root), "cuda": cuda}
            line = f"{torch.full_version} for {torch.built_for}, in {torch.root}"
            report.add("torch", fact, "Torch", line)
            return torch
    report.add("torch", None, "Torch")
    return None


def _tvm_ffi(report: Examination) -> TvmFfi | None:
    with report.checking("tvm-ffi"):
        found = find_tvm_ffi()
        fact = {"version": found.full_version, "path": str(found.root)}
        report.add("tvm_ffi", fact, "tvm-ffi", f"{found.full_version} in {found.root}")
        return found
    report.add("tvm_ffi", None, "tvm-ffi")
    return None


def _compiler(report: Examination, variable: str, key: str, title: str) -> HostCompiler | None:
    with report.checking("compiler"):
        found = find_host_compiler(report.probes, variable)
        fact = {"version": found.version, "path": str(found.path), "origin": found.origin}
        report.add(key, fact, title, f"{found} (from {found.origin})")
        return found
    report.add(key, None, title)
    return None
