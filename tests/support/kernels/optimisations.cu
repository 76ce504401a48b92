// All three optimisations apply to this. It has templates, a lambda, a device variable and
// an assertion.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <cassert>

#include "registration.h"

__constant__ float offset = 0.25f;

namespace {
template <typename T, typename Function>
__global__ void apply(T* values, int count, Function function) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  assert(count > 0);
  if (i < count) values[i] = function(float(values[i])) + offset;
}
}  // namespace

template <typename T>
void launch(T* values, int count) {
  const float scale = 2.0f;
  apply<<<(count + 127) / 128, 128>>>(values, count, [=] __device__(float x) { return scale * sin(x); });
}

at::Tensor wave(const at::Tensor& input) {
  auto output = at::clone(input.contiguous());
  AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, input.scalar_type(), "wave",
                                 [&] { launch(output.data_ptr<scalar_t>(), output.numel()); });
  return output;
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("wave", &wave); }

const char* answer() { return ""; }
