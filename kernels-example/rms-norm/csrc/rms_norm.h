// The boundary between Torch and the kernels: plain pointers to contiguous rows.
#pragma once

#include <cstdint>

enum class Dtype { Float32, Float16, BFloat16 };

struct Input {
  Dtype dtype;
  int64_t rows;
  int64_t columns;
  const void* x;
  const void* weight;
};

struct Forward : Input {
  float eps;
  void* out;
  // 1 / sqrt(mean(x²) + eps) of each row, kept for the backward pass.
  float* scale;
};

struct Backward : Input {
  const void* grad_out;
  const float* scale;
  void* grad_x;
  // Row `i` sums the weight's gradient over rows i, i + kPartials, and so on. Unlike atomic
  // adds, that gives the same result on every run.
  float* grad_weight_partials;
};

constexpr int64_t kPartials = 64;

// `stream` is a cudaStream_t, and unused on the CPU. Both return null, or an error's text.
const char* run(const Forward& args, void* stream);
const char* run(const Backward& args, void* stream);
