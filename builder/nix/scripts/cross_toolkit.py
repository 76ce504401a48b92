"""A CUDA toolkit whose nvcc runs here and compiles for Arm servers, which NVIDIA calls sbsa.

Given an aarch64 host compiler, nvcc looks in targets/sbsa-linux. The headers are the same for
every system, and the runtime libraries come from NVIDIA's wheel.
"""

import shutil
from pathlib import Path

from derivation import out, site_packages, spec


def link_all(source: Path, folder: Path, *left_out: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        if path.name not in left_out:
            (folder / path.name).symlink_to(path)


if __name__ == "__main__":
    toolkit = Path(spec()["toolkit"])
    link_all(toolkit / "bin", out() / "bin", "nvcc")
    # It finds the toolkit from its own path.
    shutil.copy(toolkit / "bin/nvcc", out() / "bin")
    (out() / "nvvm").symlink_to(toolkit / "nvvm")
    (native,) = toolkit.glob("targets/*")
    target = out() / "targets/sbsa-linux"
    link_all(native, target, "bin", "lib")
    (target / "bin").symlink_to(out() / "bin")
    (libraries,) = site_packages(spec()["libraries"]).glob("nvidia/*/lib")
    link_all(libraries, target / "lib")
    (runtime,) = libraries.glob("libcudart.so.*")
    (target / "lib/libcudart.so").symlink_to(runtime)
