#include "ema.h"

namespace {

constexpr int kThreads = 128;
constexpr int kWidth = 2;
constexpr int kStepsAtOnce = 8;

// One load or store instruction moves a whole pack of channels.
template <int Width>
struct alignas(sizeof(float) * Width) Pack {
  float values[Width];
};

// One thread follows each pack through time, so that neighbours read neighbouring values.
template <int Width>
__global__ void __launch_bounds__(kThreads) ema_kernel(EmaArgs args) {
  const int64_t packs = args.channels / Width;
  const int64_t pack = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (pack >= packs) return;
  const auto* x = reinterpret_cast<const Pack<Width>*>(args.x) + pack;
  auto* out = reinterpret_cast<Pack<Width>*>(args.out) + pack;

  Pack<Width> average{};
  for (int64_t first = 0; first < args.steps; first += kStepsAtOnce) {
    // Each average waits for the one before it, but the loads need not.
    Pack<Width> held[kStepsAtOnce];
#pragma unroll
    for (int s = 0; s < kStepsAtOnce; ++s) {
      if (first + s < args.steps) held[s] = x[(first + s) * packs];
    }
#pragma unroll
    for (int s = 0; s < kStepsAtOnce; ++s) {
      if (first + s >= args.steps) return;
      for (int i = 0; i < Width; ++i) {
        const float value = held[s].values[i];
        average.values[i] =
            first + s == 0 ? value : args.decay * average.values[i] + (1 - args.decay) * value;
      }
      out[(first + s) * packs] = average;
    }
  }
}

template <int Width>
void launch(const EmaArgs& args, cudaStream_t stream) {
  const int64_t blocks = (args.channels / Width + kThreads - 1) / kThreads;
  ema_kernel<Width><<<blocks, kThreads, 0, stream>>>(args);
}

bool is_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % sizeof(Pack<kWidth>) == 0;
}

}  // namespace

cudaError_t ema_cuda(const EmaArgs& args, cudaStream_t stream) {
  if (args.channels % kWidth == 0 && is_aligned(args.x) && is_aligned(args.out)) {
    launch<kWidth>(args, stream);
  } else {
    launch<1>(args, stream);
  }
  return cudaGetLastError();
}
