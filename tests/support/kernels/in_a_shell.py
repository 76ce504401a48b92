"""Run in a Nix shell whose host has a stand-in for the driver, and no GPU."""

import ctypes

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver
from triton.runtime.build import compile_module_from_src


@triton.jit
def double(pointer):
    tl.store(pointer, 2 * tl.load(pointer))


assert ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "marker").value == 42
with pytest.raises(OSError, match="libunrelated"):
    ctypes.CDLL("libunrelated.so.1")

source = triton.compiler.ASTSource(double, {"pointer": "*fp32"})
assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]

# As Triton builds each kernel's launcher: with the shell's compiler, against the driver.
LAUNCHER = """
#include <Python.h>
#include "cuda.h"
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return cuInit(0) ? NULL : PyModule_Create(&module); }
"""
folders = driver.library_dirs(), driver.include_dirs, driver.libraries
assert compile_module_from_src(LAUNCHER, "launcher", *folders).__name__ == "launcher"

x = torch.linspace(-2, 2, 100)
torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1, fullgraph=True)(x), x.sin() + 1)
print("all work")
