// The kernels see plain pointers. Without Torch's headers, they compile in a second or two.
#pragma once

#include <cstdint>

#if defined(CUDA_KERNEL)
#include <cuda_runtime_api.h>

cudaError_t relu_cuda(float* out, const float* input, int64_t count, cudaStream_t stream);
#else
void relu_cpu(float* out, const float* input, int64_t count);
#endif
