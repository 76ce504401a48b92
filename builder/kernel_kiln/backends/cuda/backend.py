"""CUDA as a `Backend`: find nvcc, and check it before anything is compiled."""

from kernel_kiln.backends.cuda.checks import ToolkitChecks, check_driver
from kernel_kiln.backends.cuda.compiler import CudaCompiler
from kernel_kiln.backends.cuda.gpus import Driver, local_driver
from kernel_kiln.backends.cuda.packages import install_cuda_torch, package_of
from kernel_kiln.backends.cuda.targets import ignores_local_gpus, requested_archs
from kernel_kiln.backends.cuda.toolkit import CudaToolkit, NoNvccError, find_toolkit
from kernel_kiln.backends.protocol import Backend, Search, TorchParts, UnneededBackendError
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.host import find_host_compiler
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import Diagnostic, Version, show

_LIBRARIES = ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc")


class CudaBackend:
    name = "cuda"

    def check_settings(self, settings: Settings) -> None:
        requested_archs(settings)

    def why_unusable(self, torch: Torch) -> Diagnostic | None:
        if torch.cuda:
            return None
        cause = f"a CUDA build needs a CUDA Torch, but {torch} is for {torch.built_for}"
        if torch.other_gpu:
            hint = f"Kiln builds nothing for {torch.other_gpu}; `kiln build` brings its own Torch"
            return Diagnostic("cpu-torch", cause, hint=hint)
        hint = "build with Nix (`kiln build`)"
        return Diagnostic("cpu-torch", cause, install_cuda_torch(torch), hint)

    def toolkit_of(self, torch: Torch) -> Version | None:
        return torch.cuda

    def torch_parts(self, torch: Torch) -> TorchParts:
        defines = ("USE_CUDA=1", *torch.cuda_defines)
        return TorchParts(defines, ("torch_cuda", "c10_cuda"), "torch_cuda", _LIBRARIES)

    def find_compiler(self, search: Search) -> CudaCompiler:
        _, settings, probes, torch, host = search
        if "CUDAHOSTCXX" in settings.variables:
            host = find_host_compiler(probes, "CUDAHOSTCXX")
        driver = Driver() if ignores_local_gpus(settings) else local_driver(probes)
        try:
            toolkit = find_toolkit(probes, torch, host)
        except NoNvccError as error:
            if ignores_local_gpus(settings) or driver.gpus:
                raise
            raise UnneededBackendError(error.diagnostic) from None
        _check(search, toolkit, driver)
        return CudaCompiler(toolkit, driver.archs, settings)

    def owns_header(self, header: str) -> bool:
        return bool(package_of(header)) or header == "c10/cuda/impl/cuda_cmake_macros.h"


def _check(search: Search, cuda: CudaToolkit, driver: Driver) -> None:
    """Stop only for what nvcc itself has failed on, and warn of the rest."""
    checks = ToolkitChecks(cuda, search.project, search.settings, search.probes)
    warnings = [*checks.minor_version(), *check_driver(search.torch, driver)]
    # CMakeLists.txt may add an include folder, so the compiler has the last word on headers.
    warnings += checks.missing_includes()
    if any(source.endswith(".cu") for source in checks.sources):
        for diagnostic in checks.explain(checks.run_trial()):
            if diagnostic.is_error:
                search.probes.forget()
                raise ToolchainError(diagnostic)
            warnings.append(diagnostic)
    for diagnostic in warnings:
        show(diagnostic.as_warning())


BACKEND: Backend = CudaBackend()
