#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "rows.h"

__global__ void relu_kernel(float* out, const float* x, int64_t count, Relu how) {
  int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count || how == Relu::kNoTailCheck) out[i] = relu_of(x[i], how);
}

__global__ void softmax_kernel(float* out, const float* x, int64_t width, Softmax how) {
  softmax_row(out + blockIdx.x * width, x + blockIdx.x * width, width, how);
}

void relu(float* out, const float* x, int64_t count, Relu how) {
  if (count == 0) return;
  cudaStream_t stream = how == Relu::kDefaultStream ? nullptr : c10::cuda::getCurrentCUDAStream().stream();
  int64_t blocks = how == Relu::kOneBlock ? 4 : (count + 255) / 256;
  relu_kernel<<<blocks, 256, 0, stream>>>(out, x, count, how);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void softmax(float* out, const float* x, int64_t rows, int64_t width, Softmax how) {
  if (rows == 0) return;
  softmax_kernel<<<rows, 1, 0, c10::cuda::getCurrentCUDAStream()>>>(out, x, width, how);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
