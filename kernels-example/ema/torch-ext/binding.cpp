// torch/extension.h works too. This is the part of it that converts tensors, and compiles sooner.
#include <torch/csrc/utils/pybind.h>

#include "ema.h"

#if defined(CUDA_KERNEL)
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

constexpr auto kDevice = at::kCUDA;
#else
constexpr auto kDevice = at::kCPU;
#endif

static at::Tensor ema(const at::Tensor& input, double decay) {
  TORCH_CHECK(input.device().type() == kDevice, "this build is for ", kDevice);
  TORCH_CHECK(input.scalar_type() == at::kFloat, "needs float32, not ", input.scalar_type());
  TORCH_CHECK(input.dim() > 0, "needs at least one dimension");
  const at::Tensor x = input.contiguous();
  at::Tensor out = x.new_empty(x.sizes());
  if (x.numel() == 0) return out;
  const EmaArgs args{out.data_ptr<float>(), x.const_data_ptr<float>(), x.size(0),
                     x.numel() / x.size(0), static_cast<float>(decay)};
#if defined(CUDA_KERNEL)
  const c10::cuda::CUDAGuard guard(x.device());
  C10_CUDA_CHECK(ema_cuda(args, c10::cuda::getCurrentCUDAStream()));
#else
  ema_cpu(args);
#endif
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("ema", &ema, "Average over the first dimension", py::arg("x"), py::arg("decay"));
}
