"""What the tests run on. Torch is imported late, as a conftest.py may first choose the GPU."""

import importlib
import importlib.util
import os
from typing import Any

from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.model import Project
from kernel_kiln.variant.loader import gpu_backend_of

DEVICES = {"cann": "npu", "metal": "mps", "rocm": "cuda"}


def torch() -> Any:
    return importlib.import_module("torch")


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def native_backend() -> str:
    """The backend that this Torch was built for, with or without its hardware."""
    if not _has_torch():
        from ctypes.util import find_library

        # Without Torch, the loader knows only these two, and looks for a CUDA runtime.
        return "cuda" if find_library("cudart") else "cpu"
    if backend := gpu_backend_of(vars(torch().version)):
        return backend
    return "metal" if torch().backends.mps.is_available() else "cpu"


def can_run(backend: str) -> bool:
    if backend == "cpu":
        return True
    if not _has_torch():
        from kernel_kiln.backends.cuda.gpus import ask_driver

        return backend == native_backend() and bool(ask_driver().gpus)
    device = DEVICES.get(backend, backend)
    return backend == native_backend() and bool(getattr(torch(), device).is_available())


def backend_to_test(project: Project) -> str:
    if chosen := os.environ.get("KILN_BACKEND", "").strip().lower():
        return chosen
    native, built = native_backend(), split_backends(project).built or project.backends
    if native not in built:
        return "cpu" if "cpu" in built else built[0]
    has_cpu_code = project.noarch or any(section.backend == "cpu" for section in project.sections)
    return "cpu" if "cpu" in built and has_cpu_code and not can_run(native) else native
