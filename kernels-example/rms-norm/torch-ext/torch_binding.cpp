// Only torch::stable and torch::headeronly: nothing here depends on one Torch release.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <tuple>

#include "registration.h"
#include "rms_norm.h"

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

Dtype dtype_of(const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  if (type == ScalarType::Half) return Dtype::Float16;
  if (type == ScalarType::BFloat16) return Dtype::BFloat16;
  STD_TORCH_CHECK(type == ScalarType::Float, "rms_norm takes float32, float16 or bfloat16");
  return Dtype::Float32;
}

void check_beside(const Tensor& x, const Tensor& other, ScalarType type, int64_t count) {
  STD_TORCH_CHECK(other.device() == x.device(), "the tensors are on different devices");
  STD_TORCH_CHECK(other.scalar_type() == type, "the tensors have different dtypes");
  STD_TORCH_CHECK(other.numel() == count, "expected ", count, " elements, not ", other.numel());
  STD_TORCH_CHECK(other.is_contiguous(), "the tensors must be contiguous");
}

Input input_of(const Tensor& x, const Tensor& weight) {
  STD_TORCH_CHECK(x.dim() == 2 && x.is_contiguous(), "x must be a contiguous matrix");
  check_beside(x, weight, x.scalar_type(), x.size(1));
  return {dtype_of(x), x.size(0), x.size(1), x.const_data_ptr(), weight.const_data_ptr()};
}

template <typename Args>
void run_beside([[maybe_unused]] const Tensor& x, const Args& args) {
  void* stream = nullptr;
#if defined(CUDA_KERNEL)
  const torch::stable::accelerator::DeviceGuard guard(x.get_device_index());
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(x.get_device_index(), &stream));
#endif
  const char* error = run(args, stream);
  STD_TORCH_CHECK(error == nullptr, error);
}

std::tuple<Tensor, Tensor> forward(const Tensor& x, const Tensor& weight, double eps) {
  const Input input = input_of(x, weight);
  Tensor out = torch::stable::empty_like(x);
  Tensor scale = torch::stable::new_empty(x, {input.rows}, ScalarType::Float);
  run_beside(x, Forward{input, float(eps), out.mutable_data_ptr(), scale.mutable_data_ptr<float>()});
  return {out, scale};
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad_out, const Tensor& x, const Tensor& weight,
                                    const Tensor& scale) {
  const Input input = input_of(x, weight);
  check_beside(x, grad_out, x.scalar_type(), x.numel());
  check_beside(x, scale, ScalarType::Float, input.rows);
  Tensor grad_x = torch::stable::empty_like(x);
  Tensor partials = torch::stable::new_empty(x, {kPartials, input.columns}, ScalarType::Float);
  run_beside(x, Backward{input, grad_out.const_data_ptr(), scale.const_data_ptr<float>(),
                         grad_x.mutable_data_ptr(), partials.mutable_data_ptr<float>()});
  return {grad_x, partials};
}

}  // namespace

STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("forward(Tensor x, Tensor weight, float eps) -> (Tensor, Tensor)");
  ops.def("backward(Tensor grad_out, Tensor x, Tensor weight, Tensor scale) -> (Tensor, Tensor)");
}

#if defined(CUDA_KERNEL)
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, ops) {
#else
STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, ops) {
#endif
  ops.impl("forward", TORCH_BOX(&forward));
  ops.impl("backward", TORCH_BOX(&backward));
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
