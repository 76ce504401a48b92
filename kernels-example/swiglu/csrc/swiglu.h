// The boundary between Torch and the kernels: plain pointers to contiguous data.
#pragma once

#include <cstdint>

enum class Dtype { Float32, Float16, BFloat16 };

struct SwigluArgs {
  Dtype dtype;
  void* out;
  const void* gate;
  const void* up;
  int64_t count;
};

#if defined(CUDA_KERNEL)
#include <cuda_runtime_api.h>

cudaError_t swiglu_cuda(const SwigluArgs& args, cudaStream_t stream);
#else
void swiglu_cpu(const SwigluArgs& args);
#endif
