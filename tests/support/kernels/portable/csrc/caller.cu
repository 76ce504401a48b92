#include <cuda.h>

__device__ float twice(float x);

__global__ void double_all(float* x) { x[threadIdx.x] = twice(x[threadIdx.x]); }

// The library must load although the machine has no driver.
auto* volatile encode_tensor_map = &cuTensorMapEncodeTiled;
