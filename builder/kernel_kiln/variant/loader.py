"""How `kernels` chooses a backend, and how to ask any release of it for another."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from kernel_kiln.util import Version
from kernel_kiln.variant.local_kernels import read_overrides

_FIRST_TO_PASS_ON_BACKEND = Version(0, 17)
# The keys of `torch.version`, in the order in which the loader tries them.
_BACKEND_OF_KEY = {"cuda": "cuda", "hip": "rocm", "xpu": "xpu"}


def gpu_backend_of(torch_version: Mapping[str, object]) -> str | None:
    return next((name for key, name in _BACKEND_OF_KEY.items() if torch_version.get(key)), None)


def get_on_backend(kernels: Any, repo_id: str, backend: str, get: Callable[..., Any]) -> Any:
    """`get` calls `get_kernel`, which in 0.16 drops `backend=` for what LOCAL_KERNELS names."""
    if Version.leading(kernels.__version__) >= _FIRST_TO_PASS_ON_BACKEND:
        return get(backend=backend)
    return kernels.get_local_kernel(read_overrides(os.environ)[repo_id], backend=backend)
