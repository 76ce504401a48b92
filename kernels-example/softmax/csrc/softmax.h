// The boundary between tvm-ffi and the kernels: plain pointers to contiguous rows.
#pragma once

#include <cstdint>

struct SoftmaxArgs {
  float* out;
  const float* x;
  int64_t rows;
  int64_t width;
};

#if defined(CUDA_KERNEL)
#include <cuda_runtime_api.h>

cudaError_t softmax_cuda(const SoftmaxArgs& args, cudaStream_t stream);
#else
void softmax_cpu(const SoftmaxArgs& args);
#endif
