#include <cmath>

#include "softmax.h"

namespace {

constexpr int kWarp = 32;
constexpr int kRowsPerBlock = 4;
constexpr unsigned kAllLanes = 0xffffffff;

// One warp takes each row, so that no reduction needs shared memory.
__global__ void softmax_kernel(SoftmaxArgs args) {
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + threadIdx.y;
  if (row >= args.rows) return;
  const float* x = args.x + row * args.width;
  float* out = args.out + row * args.width;

  float largest = -INFINITY;
  for (int64_t i = threadIdx.x; i < args.width; i += kWarp) largest = fmaxf(largest, x[i]);
  for (int step = kWarp / 2; step > 0; step /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, step));
  }

  float sum = 0;
  for (int64_t i = threadIdx.x; i < args.width; i += kWarp) sum += expf(x[i] - largest);
  for (int step = kWarp / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);

  for (int64_t i = threadIdx.x; i < args.width; i += kWarp) out[i] = expf(x[i] - largest) / sum;
}

}  // namespace

cudaError_t softmax_cuda(const SoftmaxArgs& args, cudaStream_t stream) {
  const unsigned blocks = (args.rows + kRowsPerBlock - 1) / kRowsPerBlock;
  softmax_kernel<<<blocks, dim3(kWarp, kRowsPerBlock), 0, stream>>>(args);
  return cudaGetLastError();
}
