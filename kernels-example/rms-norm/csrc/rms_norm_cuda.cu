#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "rms_norm.h"

namespace {

constexpr int kThreads = 256;
constexpr int kMaxThreads = 1024;
constexpr int kWarp = 32;
constexpr int kPacksPerThread = 4;

// One load or store instruction moves a whole pack.
template <typename T>
struct alignas(16) Pack {
  static constexpr int kWidth = 16 / sizeof(T);
  T values[kWidth];
};

__device__ float warp_sum(float value) {
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, offset);
  }
  return value;
}

// Gives every thread of the block the sum. Call it once in a kernel.
__device__ float block_sum(float value) {
  __shared__ float warp_sums[kMaxThreads / kWarp];
  const int lane = threadIdx.x % kWarp;
  value = warp_sum(value);
  if (lane == 0) warp_sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / kWarp ? warp_sums[lane] : 0.0f);
}

template <typename T>
__device__ float load(const void* data, int64_t index) {
  return static_cast<float>(static_cast<const T*>(data)[index]);
}

// One block for each row, which it keeps in registers, so that memory is read only once.
template <typename T>
__global__ void __launch_bounds__(kMaxThreads) packed_forward_kernel(Forward args, int packs) {
  const int64_t start = int64_t{blockIdx.x} * packs;
  const auto* x = static_cast<const Pack<T>*>(args.x) + start;
  const auto* weight = static_cast<const Pack<T>*>(args.weight);
  auto* out = static_cast<Pack<T>*>(args.out) + start;

  Pack<T> held[kPacksPerThread];
  float squares = 0;
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    const int i = p * blockDim.x + threadIdx.x;
    // With no branch around them, all the loads start before any is waited for.
    held[p] = x[min(i, packs - 1)];
    float sum = 0;
    for (const float value : held[p].values) sum += value * value;
    squares += i < packs ? sum : 0.0f;
  }
  const float scale = rsqrtf(block_sum(squares) / args.columns + args.eps);
  if (threadIdx.x == 0) args.scale[blockIdx.x] = scale;
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    const int i = p * blockDim.x + threadIdx.x;
    if (i >= packs) break;
    Pack<T> result = weight[i];
    for (int j = 0; j < Pack<T>::kWidth; ++j) {
      result.values[j] = T(float(held[p].values[j]) * scale * float(result.values[j]));
    }
    out[i] = result;
  }
}

// One block for each row, of any width and alignment, which it reads twice.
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

bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

// A launch with no blocks is an error, so each checks its size.
template <typename T>
void launch(const Forward& args, cudaStream_t stream) {
  if (args.rows == 0) return;
  const int64_t packs = args.columns / Pack<T>::kWidth;
  const int64_t warps = (packs + kPacksPerThread * kWarp - 1) / (kPacksPerThread * kWarp);
  const bool whole_packs = args.columns % Pack<T>::kWidth == 0 && is_aligned(args.x) &&
                           is_aligned(args.weight) && is_aligned(args.out);
  if (whole_packs && warps > 0 && warps * kWarp <= kMaxThreads) {
    packed_forward_kernel<T><<<args.rows, warps * kWarp, 0, stream>>>(args, packs);
  } else {
    forward_kernel<T><<<args.rows, kThreads, 0, stream>>>(args);
  }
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
