#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>

#include <algorithm>

#include "softmax.h"

#if defined(CUDA_KERNEL)
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/cuda/device_guard.h>

constexpr DLDeviceType kDevice = kDLCUDA;
#else
constexpr DLDeviceType kDevice = kDLCPU;
#endif

using tvm::ffi::TensorView;

static float* checked_data(TensorView tensor) {
  constexpr DLDataType kFloat32{kDLFloat, 32, 1};
  TVM_FFI_CHECK(tensor.device().device_type == kDevice, ValueError) << "wrong kind of device";
  TVM_FFI_CHECK(tensor.dtype() == kFloat32, TypeError) << "needs float32, not " << tensor.dtype();
  TVM_FFI_CHECK(tensor.numel() == 0 || tensor.IsContiguous(), ValueError) << "not contiguous";
  return reinterpret_cast<float*>(static_cast<char*>(tensor.data_ptr()) + tensor.byte_offset());
}

static void softmax(TensorView out, TensorView x) {
  TVM_FFI_CHECK(x.ndim() > 0, ValueError) << "needs at least one dimension";
  TVM_FFI_CHECK(std::ranges::equal(out.shape(), x.shape()), ValueError) << "shapes differ";
  TVM_FFI_CHECK(out.device().device_id == x.device().device_id, ValueError) << "devices differ";
  SoftmaxArgs args{checked_data(out), checked_data(x), 0, x.size(x.ndim() - 1)};
  if (x.numel() == 0) return;
  args.rows = x.numel() / args.width;
#if defined(CUDA_KERNEL)
  const int device = x.device().device_id;
  const tvm::ffi::CUDADeviceGuard guard(device);
  const auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, device));
  const cudaError_t status = softmax_cuda(args, stream);
  TVM_FFI_CHECK(status == cudaSuccess, RuntimeError) << cudaGetErrorString(status);
#else
  softmax_cpu(args);
#endif
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(softmax, softmax);
