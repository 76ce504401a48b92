"""Find NVIDIA's sanitizer and profiler."""

import os
import shutil
from pathlib import Path

from kernel_kiln.backends.cuda.search import SYSTEM
from kernel_kiln.settings import Settings
from kernel_kiln.util import KilnError

_PACKAGES = {"compute-sanitizer": "cuda-sanitizer-api", "ncu": "nsight-compute"}


def find_instrument(name: str, settings: Settings) -> Path:
    homes = [settings.variables.get(variable) for variable in ("CUDA_HOME", "CUDA_PATH")]
    folders = [f"{home}/bin" for home in homes if home]
    search = os.pathsep.join([*folders, os.environ.get("PATH", ""), f"{SYSTEM}/cuda/bin"])
    if not (found := shutil.which(name, path=search)):
        hint = f"install NVIDIA's whole toolkit, or conda-forge's {_PACKAGES[name]}"
        raise KilnError(f"there is no {name} in CUDA_HOME or on PATH; {hint}", "tool-missing")
    return Path(found).absolute()
