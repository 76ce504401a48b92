// Only the headers that are used: <torch/all.h> would more than double the compile time.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#if defined(CUDA_KERNEL)
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

#include "registration.h"
#include "swiglu.h"

namespace {

Dtype dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat: return Dtype::Float32;
    case at::kHalf: return Dtype::Float16;
    case at::kBFloat16: return Dtype::BFloat16;
    default:
      TORCH_CHECK(false, "swiglu takes float32, float16 or bfloat16, not ", tensor.scalar_type());
  }
}

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& up) {
  TORCH_CHECK(gate.sizes() == up.sizes(), "shapes differ: ", gate.sizes(), " and ", up.sizes());
  TORCH_CHECK(gate.dtype() == up.dtype(), "dtypes differ: ", gate.dtype(), " and ", up.dtype());
  TORCH_CHECK(gate.device() == up.device(), "devices differ: ", gate.device(), " and ", up.device());
  const at::Tensor dense_gate = gate.contiguous();
  const at::Tensor dense_up = up.contiguous();
  at::Tensor out = at::empty_like(dense_gate);
  const SwigluArgs args{dtype_of(gate), out.data_ptr(), dense_gate.const_data_ptr(),
                        dense_up.const_data_ptr(), out.numel()};
  // A launch with no blocks is an error.
  if (args.count == 0) {
    return out;
  }
#if defined(CUDA_KERNEL)
  const c10::cuda::CUDAGuard guard(gate.device());
  C10_CUDA_CHECK(swiglu_cuda(args, c10::cuda::getCurrentCUDAStream()));
#else
  swiglu_cpu(args);
#endif
  return out;
}

}  // namespace

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("swiglu(Tensor gate, Tensor up) -> Tensor");
#if defined(CUDA_KERNEL)
  ops.impl("swiglu", c10::kCUDA, &swiglu);
#else
  ops.impl("swiglu", c10::kCPU, &swiglu);
#endif
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
