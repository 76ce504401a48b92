#include <algorithm>
#include <cmath>

#include "softmax.h"

void softmax_cpu(const SoftmaxArgs& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    const float* x = args.x + row * args.width;
    float* out = args.out + row * args.width;
    const float largest = *std::max_element(x, x + args.width);
    double sum = 0;
    for (int64_t i = 0; i < args.width; ++i) {
      out[i] = std::exp(x[i] - largest);
      sum += out[i];
    }
    for (int64_t i = 0; i < args.width; ++i) {
      out[i] /= sum;
    }
  }
}
