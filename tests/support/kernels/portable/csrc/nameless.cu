#include <cassert>
#include <cuda/std/cassert>

// With no external definition, nvcc names these after the file's folder and its own process id.
namespace {
__global__ void fill(float* out) {
  assert(out);
  out[threadIdx.x] = 1;
}

[[maybe_unused]] void (*volatile keep)(float*) = fill;
}  // namespace
