"""`load_inline` and `load` on a GPU."""

import pytest
import torch

from kernel_kiln import load, load_inline

SHIFT = """
#include <ATen/cuda/CUDAContext.h>

__global__ void shift_kernel(const float* from, float* to, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) to[i] = from[i] + %d;
}

torch::Tensor shift(torch::Tensor x) {
  TORCH_CHECK_VALUE(x.is_cuda(), "not on a GPU");
  auto out = torch::empty_like(x);
  int size = x.numel();
  shift_kernel<<<(size + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), size);
  return out;
}
"""
DOT = """
#include <ATen/cuda/CUDAContext.h>
#include <cublas_v2.h>
#include <torch/extension.h>

float dot(torch::Tensor x) {
  float result = 0, *data = x.data_ptr<float>();
  cublasSdot(at::cuda::getCurrentCUDABlasHandle(), x.numel(), data, 1, data, 1, &result);
  return result;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("dot", &dot); }
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("KILN_NO_PCH", "1")


def test_two_versions_of_a_kernel_each_run_their_own_code():
    declaration = "torch::Tensor shift(torch::Tensor x);"
    modules = [load_inline("shift", declaration, SHIFT % n, functions="shift") for n in (1, 2)]
    x = torch.randn(1000, device="cuda")
    for number, module in enumerate(modules, 1):
        assert torch.equal(module.shift(x), x + number)
    with pytest.raises(ValueError, match="not on a GPU"):
        modules[0].shift(x.cpu())


def test_a_file_may_call_cublas(tmp_path):
    (tmp_path / "dot.cu").write_text(DOT)
    module = load("dot", [tmp_path / "dot.cu"], extra_ldflags=["-lcublas"])
    assert module.dot(torch.full((8,), 2.0, device="cuda")) == 32
