#include <torch/csrc/stable/ops.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <cmath>

#include "rms_norm.h"

namespace {

template <typename Body>
void for_each(int64_t count, int64_t cost, Body body) {
  const int64_t per_task = std::max<int64_t>(1, 16384 / std::max<int64_t>(1, cost));
  torch::stable::parallel_for(0, count, per_task, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

template <typename T>
void compute(const Forward& args) {
  const int64_t n = args.columns;
  const T* weight = static_cast<const T*>(args.weight);
  for_each(args.rows, n, [&](int64_t row) {
    const T* x = static_cast<const T*>(args.x) + row * n;
    T* out = static_cast<T*>(args.out) + row * n;
    double squares = 0;
    for (int64_t i = 0; i < n; ++i) squares += float(x[i]) * float(x[i]);
    const float scale = args.scale[row] = 1 / std::sqrt(squares / n + args.eps);
    for (int64_t i = 0; i < n; ++i) out[i] = float(x[i]) * scale * float(weight[i]);
  });
}

template <typename T>
void compute(const Backward& args) {
  const int64_t n = args.columns;
  const T* weight = static_cast<const T*>(args.weight);
  for_each(kPartials, args.rows * n / kPartials, [&](int64_t part) {
    float* partial = args.grad_weight_partials + part * n;
    std::fill_n(partial, n, 0.0f);
    for (int64_t row = part; row < args.rows; row += kPartials) {
      const T* x = static_cast<const T*>(args.x) + row * n;
      const T* grad = static_cast<const T*>(args.grad_out) + row * n;
      T* grad_x = static_cast<T*>(args.grad_x) + row * n;
      const float scale = args.scale[row];
      double dot = 0;
      for (int64_t i = 0; i < n; ++i) dot += float(grad[i]) * float(weight[i]) * float(x[i]);
      const float pull = dot * scale * scale / n;
      for (int64_t i = 0; i < n; ++i) {
        grad_x[i] = scale * (float(grad[i]) * float(weight[i]) - float(x[i]) * pull);
        partial[i] += float(grad[i]) * float(x[i]) * scale;
      }
    }
  });
}

template <typename Args>
const char* dispatch(const Args& args) {
  switch (args.dtype) {
    case Dtype::Float32: compute<float>(args); break;
    case Dtype::Float16: compute<torch::headeronly::Half>(args); break;
    case Dtype::BFloat16: compute<torch::headeronly::BFloat16>(args); break;
  }
  return nullptr;
}

}  // namespace

const char* run(const Forward& args, void*) { return dispatch(args); }
const char* run(const Backward& args, void*) { return dispatch(args); }
