"""Relocatable device code, the driver and the toolkit's libraries, on a GPU."""

import sys

import pytest
import torch

from helpers import ON_GPU, REPO, TOOLKIT, Kernel

CALLER = """
    #include <cstdio>
    __device__ int far(int);
    extern __device__ int offset;
    __global__ void child(int* out) { *out = far(*out) + offset; }
    __global__ void parent(int* out) { *out = 20; child<<<1, 1, 0, cudaStreamTailLaunch>>>(out); }
    extern "C" int PyInit_run() {
      int *out, result = 0;
      cudaMalloc(&out, sizeof result);
      parent<<<1, 1>>>(out);
      cudaError_t status = cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
      return status ? -status : result;
    }
    const char* answer() { return ""; }
"""
TENSOR_MAP = """
    #include <cuda.h>
    #include <cuda_runtime.h>
    #include <cusolverDn.h>
    extern "C" int PyInit_run() {
      void* data;
      cusolverDnHandle_t solver;
      if (cudaMalloc(&data, 1 << 16) || cusolverDnCreate(&solver)) return -1;
      CUtensorMap map;
      cuuint64_t sizes[] = {64, 64}, strides[] = {256};
      auto encode = [&](cuuint32_t width) {
        cuuint32_t box[] = {width, 16}, steps[] = {1, 1};
        return cuTensorMapEncodeTiled(
            &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, data, sizes, strides, box, steps,
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
            CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
      };
      // The box's width is among the arguments that go on the stack, and 300 is too large.
      return 10 * (encode(16) == CUDA_SUCCESS) + (encode(300) == CUDA_ERROR_INVALID_VALUE);
    }
    const char* answer() { return ""; }
"""
RUN = "__import__('ctypes').CDLL(kernel._ops.__dict__[kernel.__name__].__file__).PyInit_run()"


@pytest.fixture
def kernel(tmp_path):
    tiny = REPO / "tests/support/kernels/tiny"
    return Kernel.copy(tiny, tmp_path / "tiny", sys.executable, **ON_GPU, **TOOLKIT)


@pytest.mark.parametrize(
    "keys",
    [
        'cuda-flags = ["-rdc=true"]',
        'cuda-flags = ["-dlto"]',
        # The driver must link the PTX itself.
        'cuda-flags = ["-rdc=true"]\ncuda-capabilities = ["7.5+PTX"]',
    ],
)
def test_device_code_of_two_sources_runs_as_one(kernel, keys):
    kernel.write("src/answer.cu", CALLER)
    kernel.write(
        "src/far.cu", "__device__ int offset = 2; __device__ int far(int x) { return 2 * x; }"
    )
    kernel.edit("build.toml", '"src/answer.cu"', '"src/*.cu"')
    kernel.edit("build.toml", "cuda-flags = []", keys)
    kernel.build()
    assert kernel.loaded(RUN) == "42"


def test_the_real_driver_and_cusolver_answer(kernel):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("tensor maps need capability 9.0")
    kernel.write("src/answer.cu", TENSOR_MAP)
    kernel.edit("build.toml", "cuda-flags = []", 'libraries = ["cuda", "cusolver"]')
    kernel.build()
    assert kernel.loaded(RUN) == "11"
