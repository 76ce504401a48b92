"""Kiln builds PyTorch compute kernels.

The public Python API is `setup`, `__version__` and the modules `workloads` and `ops`.
"""

__all__ = ["__version__", "setup"]
__version__ = "0.1.0"


def setup(script: str) -> None:
    """Run setuptools, with `build_kernel`, for the kernel whose `setup.py` is `script`."""
    # Every compiler launch imports this package, and must not pay for setuptools.
    from kernel_kiln.cli.setuptools_command import run_setup

    run_setup(script)
