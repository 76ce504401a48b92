"""Check that the packages of `python-depends` are installed."""

import importlib.util

from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.variant.metadata import Metadata

# Each name's module and pip package, where they differ from it. oneDNN has no module.
_PACKAGES = {
    "nvidia-cutlass-dsl": ("cutlass", "nvidia-cutlass-dsl"),
    "onednn": ("sys", "onednn-devel"),
    "tvm-ffi": ("tvm_ffi", "apache-tvm-ffi"),
}


def distribution_of(name: str) -> str:
    return _PACKAGES.get(name, (name, name))[1]


def module_of(name: str) -> str:
    return _PACKAGES.get(name, (name, name))[0]


def unmet_requirements(metadata: Metadata) -> str | None:
    """Say which are not installed, and how to install them."""
    wanted = metadata.get("python-depends", ())
    missing = [distribution_of(n) for n in wanted if not importlib.util.find_spec(module_of(n))]
    if not missing:
        return None
    command = pip_install(*missing)
    return f"{metadata.get('name')} needs {' and '.join(missing)} (python-depends); run `{command}`"
