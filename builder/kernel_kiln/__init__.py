"""Kiln builds PyTorch compute kernels.

The public Python API is `load`, `load_inline`, `setup`, `__version__` and the modules `workloads`
and `ops`.
"""

__all__ = ["__version__", "load", "load_inline", "setup"]
__version__ = "0.1.0"

# Every compiler launch imports this package, and must not pay even for `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from kernel_kiln.jit.api import load, load_inline
else:

    def __getattr__(name):
        if name not in ("load", "load_inline"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kernel_kiln.jit import api

        return getattr(api, name)


def setup(script: str) -> None:
    """Run setuptools, with `build_kernel`, for the kernel whose `setup.py` is `script`."""
    # Every compiler launch imports this package, and must not pay for setuptools.
    from kernel_kiln.cli.setuptools_command import run_setup

    run_setup(script)
