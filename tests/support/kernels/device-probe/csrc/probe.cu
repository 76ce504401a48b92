#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "registration.h"

std::vector<int64_t> majors() { return {CUDA_VERSION / 1000, CUDART_VERSION / 1000, CUBLAS_VER_MAJOR}; }

// Torch fills the structure. These fields lie elsewhere in it in CUDA 12 than in 13.
std::vector<int64_t> properties() {
  const cudaDeviceProp* gpu = at::cuda::getCurrentDeviceProperties();
  return {gpu->major, gpu->multiProcessorCount, gpu->l2CacheSize, int64_t(gpu->sharedMemPerBlockOptin)};
}

__global__ void add_one(float* values) { values[blockIdx.x] += 1; }

at::Tensor square_plus_one(const at::Tensor& x) {
  const int n = x.size(0);
  const float one = 1, zero = 0, *from = x.const_data_ptr<float>();
  at::Tensor out = at::empty({n, n}, x.options());
  TORCH_CUDABLAS_CHECK(cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N, n, n, n,
                                   &one, from, n, from, n, &zero, out.data_ptr<float>(), n));
  add_one<<<n * n, 1, 0, at::cuda::getCurrentCUDAStream()>>>(out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("majors", &majors);
  ops.def("properties", &properties);
  ops.def("square_plus_one", &square_plus_one);
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
