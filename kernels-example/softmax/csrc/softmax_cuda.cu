#include <cmath>

#include "softmax.h"

namespace {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr int kPacksPerThread = 4;
constexpr int kRowsPerBlock = 4;

struct Max {
  static constexpr float kNeutral = -INFINITY;
  __device__ static float combine(float a, float b) { return fmaxf(a, b); }
};

struct Sum {
  static constexpr float kNeutral = 0;
  __device__ static float combine(float a, float b) { return a + b; }
};

template <typename Op>
__device__ float warp_reduce(float value) {
  for (int step = kWarp / 2; step > 0; step /= 2) {
    value = Op::combine(value, __shfl_xor_sync(0xffffffff, value, step));
  }
  return value;
}

// Gives every thread of the block the result. Call it once for each `Op` in a kernel.
template <typename Op>
__device__ float block_reduce(float value) {
  __shared__ float of_warp[kMaxThreads / kWarp];
  const int lane = threadIdx.x % kWarp;
  value = warp_reduce<Op>(value);
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_reduce<Op>(lane < blockDim.x / kWarp ? of_warp[lane] : Op::kNeutral);
}

// One block keeps each row in registers, so that memory is read once, in packs of 16 bytes.
__global__ void __launch_bounds__(kMaxThreads) packed_softmax_kernel(SoftmaxArgs args, int packs) {
  const float4* x = reinterpret_cast<const float4*>(args.x + blockIdx.x * args.width);
  float4* out = reinterpret_cast<float4*>(args.out + blockIdx.x * args.width);

  float4 held[kPacksPerThread];
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    const int i = p * blockDim.x + threadIdx.x;
    held[p] = i < packs ? x[i] : float4{-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  }

  float largest = -INFINITY;
#pragma unroll
  for (const float4& v : held) largest = fmaxf(largest, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
  largest = block_reduce<Max>(largest);

  float sum = 0;
#pragma unroll
  for (float4& v : held) {
    v = {expf(v.x - largest), expf(v.y - largest), expf(v.z - largest), expf(v.w - largest)};
    sum += v.x + v.y + v.z + v.w;
  }
  const float scale = 1 / block_reduce<Sum>(sum);

#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    const int i = p * blockDim.x + threadIdx.x;
    const float4 v = held[p];
    if (i < packs) out[i] = float4{v.x * scale, v.y * scale, v.z * scale, v.w * scale};
  }
}

// One warp takes each row, of any width and alignment, and reads it three times.
__global__ void softmax_kernel(SoftmaxArgs args) {
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + threadIdx.y;
  if (row >= args.rows) return;
  const float* x = args.x + row * args.width;
  float* out = args.out + row * args.width;

  float largest = -INFINITY;
  for (int64_t i = threadIdx.x; i < args.width; i += kWarp) largest = fmaxf(largest, x[i]);
  largest = warp_reduce<Max>(largest);

  float sum = 0;
  for (int64_t i = threadIdx.x; i < args.width; i += kWarp) sum += expf(x[i] - largest);
  sum = warp_reduce<Sum>(sum);

  for (int64_t i = threadIdx.x; i < args.width; i += kWarp) out[i] = expf(x[i] - largest) / sum;
}

bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % 16 == 0; }

}  // namespace

cudaError_t softmax_cuda(const SoftmaxArgs& args, cudaStream_t stream) {
  const int64_t packs = args.width / 4;
  const int64_t warps = (packs + kPacksPerThread * kWarp - 1) / (kPacksPerThread * kWarp);
  const bool whole_packs = args.width % 4 == 0 && is_aligned(args.x) && is_aligned(args.out);
  if (whole_packs && warps * kWarp <= kMaxThreads && args.rows <= INT32_MAX) {
    packed_softmax_kernel<<<args.rows, warps * kWarp, 0, stream>>>(args, packs);
  } else {
    const unsigned blocks = (args.rows + kRowsPerBlock - 1) / kRowsPerBlock;
    softmax_kernel<<<blocks, dim3(kWarp, kRowsPerBlock), 0, stream>>>(args);
  }
  return cudaGetLastError();
}
