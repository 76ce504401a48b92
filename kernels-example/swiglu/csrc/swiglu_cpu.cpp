#include <ATen/Parallel.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cmath>

#include "swiglu.h"

namespace {

constexpr int64_t kElementsPerTask = 16384;

template <typename T>
void run(const SwigluArgs& args) {
  T* out = static_cast<T*>(args.out);
  const T* gate = static_cast<const T*>(args.gate);
  const T* up = static_cast<const T*>(args.up);
  at::parallel_for(0, args.count, kElementsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float g = gate[i];
      out[i] = g / (1.0f + std::exp(-g)) * static_cast<float>(up[i]);
    }
  });
}

}  // namespace

void swiglu_cpu(const SwigluArgs& args) {
  switch (args.dtype) {
    case Dtype::Float32: return run<float>(args);
    case Dtype::Float16: return run<c10::Half>(args);
    case Dtype::BFloat16: return run<c10::BFloat16>(args);
  }
}
