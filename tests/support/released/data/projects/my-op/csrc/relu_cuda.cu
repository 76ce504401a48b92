#include "relu.h"

__global__ void relu_kernel(float* out, const float* input, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) {
    out[i] = input[i] < 0.0f ? 0.0f : input[i];
  }
}

cudaError_t relu_cuda(float* out, const float* input, int64_t count, cudaStream_t stream) {
  constexpr int threads = 256;
  relu_kernel<<<(count + threads - 1) / threads, threads, 0, stream>>>(out, input, count);
  return cudaGetLastError();
}
