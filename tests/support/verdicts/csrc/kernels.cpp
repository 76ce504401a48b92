#include <algorithm>

#include "rows.h"

void relu(float* out, const float* x, int64_t count, Relu how) {
  if (how == Relu::kOneBlock) count = std::min<int64_t>(count, 1024);
  if (how == Relu::kNoTailCheck) count = (count + 7) / 8 * 8;
  for (int64_t i = 0; i < count; ++i) out[i] = relu_of(x[i], how);
}

void softmax(float* out, const float* x, int64_t rows, int64_t width, Softmax how) {
  for (int64_t row = 0; row < rows; ++row) {
    softmax_row(out + row * width, x + row * width, width, how);
  }
}
