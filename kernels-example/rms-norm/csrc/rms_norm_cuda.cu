#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "rms_norm.h"

namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;

// Gives every thread of the block the sum. Call it once in a kernel.
__device__ float block_sum(float value) {
  __shared__ float warp_sums[kThreads / kWarp];
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, offset);
  }
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  float total = 0;
  for (const float part : warp_sums) total += part;
  return total;
}

template <typename T>
__device__ float load(const void* data, int64_t index) {
  return static_cast<float>(static_cast<const T*>(data)[index]);
}

// One block for each row.
template <typename T>
__global__ void forward_kernel(const Forward args) {
  const int64_t start = blockIdx.x * args.columns;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < args.columns; i += kThreads) {
    const float x = load<T>(args.x, start + i);
    squares += x * x;
  }
  const float scale = rsqrtf(block_sum(squares) / args.columns + args.eps);
  if (threadIdx.x == 0) args.scale[blockIdx.x] = scale;
  for (int64_t i = threadIdx.x; i < args.columns; i += kThreads) {
    const float normed = load<T>(args.x, start + i) * scale;
    static_cast<T*>(args.out)[start + i] = static_cast<T>(normed * load<T>(args.weight, i));
  }
}

// One block for each row.
template <typename T>
__global__ void grad_x_kernel(const Backward args) {
  const int64_t start = blockIdx.x * args.columns;
  const auto weighted = [&](int64_t i) {
    return load<T>(args.grad_out, start + i) * load<T>(args.weight, i);
  };
  float dot = 0;
  for (int64_t i = threadIdx.x; i < args.columns; i += kThreads) {
    dot += weighted(i) * load<T>(args.x, start + i);
  }
  const float scale = args.scale[blockIdx.x];
  const float pull = block_sum(dot) * scale * scale / args.columns;
  for (int64_t i = threadIdx.x; i < args.columns; i += kThreads) {
    const float grad = scale * (weighted(i) - load<T>(args.x, start + i) * pull);
    static_cast<T*>(args.grad_x)[start + i] = static_cast<T>(grad);
  }
}

// One thread for each column of each partial sum.
template <typename T>
__global__ void grad_weight_kernel(const Backward args) {
  const int64_t column = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (column >= args.columns) return;
  float sum = 0;
  for (int64_t row = blockIdx.y; row < args.rows; row += kPartials) {
    const int64_t index = row * args.columns + column;
    sum += load<T>(args.grad_out, index) * load<T>(args.x, index) * args.scale[row];
  }
  args.grad_weight_partials[blockIdx.y * args.columns + column] = sum;
}

// A launch with no blocks is an error, so each checks its size.
template <typename T>
void launch(const Forward& args, cudaStream_t stream) {
  if (args.rows > 0) forward_kernel<T><<<args.rows, kThreads, 0, stream>>>(args);
}

template <typename T>
void launch(const Backward& args, cudaStream_t stream) {
  const dim3 grid((args.columns + kThreads - 1) / kThreads, kPartials);
  if (args.rows > 0) grad_x_kernel<T><<<args.rows, kThreads, 0, stream>>>(args);
  if (args.columns > 0) grad_weight_kernel<T><<<grid, kThreads, 0, stream>>>(args);
}

template <typename Args>
const char* dispatch(const Args& args, void* stream) {
  switch (args.dtype) {
    case Dtype::Float32: launch<float>(args, cudaStream_t(stream)); break;
    case Dtype::Float16: launch<__half>(args, cudaStream_t(stream)); break;
    case Dtype::BFloat16: launch<__nv_bfloat16>(args, cudaStream_t(stream)); break;
  }
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace

const char* run(const Forward& args, void* stream) { return dispatch(args, stream); }
const char* run(const Backward& args, void* stream) { return dispatch(args, stream); }
