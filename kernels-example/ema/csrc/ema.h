// The boundary between Torch and the kernels: plain pointers to contiguous data.
#pragma once

#include <cstdint>

struct EmaArgs {
  float* out;
  const float* x;
  int64_t steps;
  int64_t channels;
  float decay;
};

#if defined(CUDA_KERNEL)
#include <cuda_runtime_api.h>

cudaError_t ema_cuda(const EmaArgs& args, cudaStream_t stream);
#else
void ema_cpu(const EmaArgs& args);
#endif
