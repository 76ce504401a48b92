"""Ask any supported `kernels` for a local build on a given backend."""

import os
from collections.abc import Callable
from typing import Any

from kernel_kiln.util.versions import Version
from kernel_kiln.variant.local_kernels import read_overrides

_FIRST_TO_PASS_ON_BACKEND = Version(0, 17)


def get_on_backend(kernels: Any, repo_id: str, backend: str, get: Callable[..., Any]) -> Any:
    """`get` calls `get_kernel`, which in 0.16 drops `backend=` for what LOCAL_KERNELS names."""
    if Version.leading(kernels.__version__) >= _FIRST_TO_PASS_ON_BACKEND:
        return get(backend=backend)
    return kernels.get_local_kernel(read_overrides(os.environ)[repo_id], backend=backend)
