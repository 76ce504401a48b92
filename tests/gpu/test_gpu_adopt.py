"""A kernel from `kiln init --from`, on a GPU."""

import sys

from helpers import ON_GPU, TOOLKIT, Kernel, kiln
from pybind11_project import PROJECT, write

FILL = """if True:
    import kernels, pathlib, sys, torch
    kernel = kernels.get_local_kernel(pathlib.Path("build"))
    out, x = torch.zeros(1, device="cuda"), torch.full((1,), float(sys.argv[1]), device="cuda")
    torch.compile(kernel.fill_cuda, backend="aot_eager")(out, x)
    print(out.item(), kernel.scale(x).item())
"""


def test_each_extension_keeps_its_own_function_and_its_asserts(tmp_path):
    kiln("init", "--from", write(tmp_path / "old", PROJECT), cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op", **ON_GPU, **TOOLKIT)
    kernel.build()
    assert "4 passed" in kernel.run(sys.executable, "-m", "pytest")
    assert kernel.run(sys.executable, "-c", FILL, 3).splitlines()[-1] == "-3.0 6.0"
    assert "device-side assert" in kernel.run(sys.executable, "-c", FILL, -3, status=None)
