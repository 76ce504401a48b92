#pragma once

#include <cmath>

#include "kernels.h"

#ifdef __CUDACC__
#define ON_BOTH __host__ __device__
#else
#define ON_BOTH
#endif

ON_BOTH inline float relu_of(float x, Relu how) {
  return how == Relu::kLosesNan ? fmaxf(x, 0) : x < 0 ? 0 : x;
}

ON_BOTH inline void softmax_row(float* out, const float* x, int64_t width, Softmax how) {
  int64_t seen = how == Softmax::kOneBlock && width > 1024 ? 1024 : width;
  float top = how == Softmax::kNoMaximum || how == Softmax::kMaximumFromZero ? 0 : -INFINITY;
  for (int64_t i = 0; i < seen && how != Softmax::kNoMaximum; ++i) top = fmaxf(top, x[i]);
  float sum = 0;
  for (int64_t i = 0; i < seen; ++i) sum += expf(x[i] - top);
  for (int64_t i = 0; i < width; ++i) out[i] = expf(x[i] - top) / sum;
}
