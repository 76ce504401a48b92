#include "ema.h"

namespace {

constexpr int kThreads = 128;

// One thread follows each channel through time, so that neighbours read neighbouring values.
__global__ void ema_kernel(EmaArgs args) {
  const int64_t channel = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (channel >= args.channels) return;
  float average = args.out[channel] = args.x[channel];
  for (int64_t step = 1; step < args.steps; ++step) {
    const int64_t i = step * args.channels + channel;
    average = args.out[i] = args.decay * average + (1 - args.decay) * args.x[i];
  }
}

}  // namespace

cudaError_t ema_cuda(const EmaArgs& args, cudaStream_t stream) {
  ema_kernel<<<(args.channels + kThreads - 1) / kThreads, kThreads, 0, stream>>>(args);
  return cudaGetLastError();
}
