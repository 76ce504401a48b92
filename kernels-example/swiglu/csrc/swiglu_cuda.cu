// No Torch header here, so nvcc takes about two seconds rather than a minute and a half.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "swiglu.h"

namespace {

constexpr int kThreads = 1024;
constexpr int kPackBytes = 16;

// One load or store instruction moves a whole pack.
template <typename T, int Width>
struct alignas(sizeof(T) * Width) Pack {
  T values[Width];
};

template <typename T>
__device__ T swiglu(T gate, T up) {
  const float g = static_cast<float>(gate);
  // The fast intrinsics take far fewer instructions, and 16 bits are too few to show their error.
  const float silu = sizeof(T) == 2 ? __fdividef(g, 1.0f + __expf(-g)) : g / (1.0f + expf(-g));
  return static_cast<T>(silu * static_cast<float>(up));
}

template <typename T, int Width>
__global__ void __launch_bounds__(kThreads)
    swiglu_kernel(T* __restrict__ out, const T* __restrict__ gate, const T* __restrict__ up,
                  int64_t count) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * Width;
  if (first + Width <= count) {
    using P = Pack<T, Width>;
    const P gates = *reinterpret_cast<const P*>(gate + first);
    const P ups = *reinterpret_cast<const P*>(up + first);
    P results;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      results.values[i] = swiglu(gates.values[i], ups.values[i]);
    }
    *reinterpret_cast<P*>(out + first) = results;
  } else {
    for (int64_t i = first; i < count; ++i) {
      out[i] = swiglu(gate[i], up[i]);
    }
  }
}

template <typename T, int Width>
void launch_packs(const SwigluArgs& args, cudaStream_t stream) {
  constexpr int64_t per_block = kThreads * Width;
  swiglu_kernel<T, Width><<<(args.count + per_block - 1) / per_block, kThreads, 0, stream>>>(
      static_cast<T*>(args.out), static_cast<const T*>(args.gate), static_cast<const T*>(args.up),
      args.count);
}

bool is_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kPackBytes == 0;
}

template <typename T>
void launch(const SwigluArgs& args, cudaStream_t stream) {
  // A slice such as x[1:] is contiguous, but does not start on a pack's boundary.
  if (is_aligned(args.out) && is_aligned(args.gate) && is_aligned(args.up)) {
    launch_packs<T, kPackBytes / sizeof(T)>(args, stream);
  } else {
    launch_packs<T, 1>(args, stream);
  }
}

}  // namespace

cudaError_t swiglu_cuda(const SwigluArgs& args, cudaStream_t stream) {
  switch (args.dtype) {
    case Dtype::Float32: launch<float>(args, stream); break;
    case Dtype::Float16: launch<__half>(args, stream); break;
    case Dtype::BFloat16: launch<__nv_bfloat16>(args, stream); break;
  }
  return cudaGetLastError();
}
