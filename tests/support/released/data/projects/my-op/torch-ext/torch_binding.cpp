#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#if defined(CUDA_KERNEL)
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

#include "registration.h"
#include "relu.h"

static at::Tensor relu(const at::Tensor& strided) {
  TORCH_CHECK(strided.scalar_type() == at::kFloat, "expected float32, not ", strided.scalar_type());
  const at::Tensor input = strided.contiguous();
  at::Tensor out = at::empty_like(input);
  if (input.numel() == 0) {
    return out;
  }
#if defined(CUDA_KERNEL)
  const c10::cuda::CUDAGuard guard(input.device());
  C10_CUDA_CHECK(relu_cuda(out.data_ptr<float>(), input.const_data_ptr<float>(), input.numel(),
                           c10::cuda::getCurrentCUDAStream()));
#else
  relu_cpu(out.data_ptr<float>(), input.const_data_ptr<float>(), input.numel());
#endif
  return out;
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("relu(Tensor input) -> Tensor");
#if defined(CUDA_KERNEL)
  ops.impl("relu", c10::kCUDA, &relu);
#else
  ops.impl("relu", c10::kCPU, &relu);
#endif
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
