"""What an author would write for torch.utils.cpp_extension. kernel.json holds the data."""

import json
from pathlib import Path

from setuptools import setup
from torch.utils import cpp_extension

kernel = json.loads(Path("kernel.json").read_text())
make = cpp_extension.CUDAExtension if kernel["has_cuda"] else cpp_extension.CppExtension
extension = make(
    "peer",
    kernel["sources"],
    include_dirs=kernel["include"],
    # -g0, because Python's own flags ask for debug information.
    extra_compile_args={"cxx": ["-O3", "-g0", *kernel["cxx"]], "nvcc": ["-O3", *kernel["nvcc"]]},
)
setup(
    name="peer",
    packages=[],
    ext_modules=[extension],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
)
