"""Keep the variables that a project's tests set, so that the next `kiln test` imports only once.

They are a guess, which each fork checks.
"""

import re
from contextlib import suppress
from pathlib import Path

from kernel_kiln.util import UserCache, storage
from kernel_kiln.watch.warm import Variables

# A conftest.py may load secrets too, so only these names and these values reach the disk.
_SETTINGS = ("CUBLAS_", "CUDA_", "MKL_", "OMP_", "OPENBLAS_", "PYTORCH_", "TORCH", "TRITON_")
_SWITCH = re.compile(r"\d{0,3}|true|false|on|off|yes|no", re.IGNORECASE)


def recall(root: Path, usual: Variables) -> dict[str, Variables]:
    return {package: usual | added for package, added in (storage.load(_file(root)) or {}).items()}


def remember(root: Path, usual: Variables, by_package: dict[str, Variables]) -> None:
    kept: dict[str, Variables] = {}
    for package, variables in by_package.items():
        for name, value in variables.items() - usual.items():
            if name.startswith(_SETTINGS) or _SWITCH.fullmatch(value):
                kept.setdefault(package, {})[name] = value
    with suppress(OSError):
        storage.save(_file(root), kept)


def _file(root: Path) -> Path:
    return UserCache().test_variables / f"{storage.fingerprint(str(root))[:20]}.json"
