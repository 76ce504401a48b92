#include <tvm/ffi/c_api.h>

#if defined(TORCH_EXTENSION_NAME) || defined(Py_LIMITED_API) || defined(USE_CUDA) || \
    defined(CPU_KERNEL) == defined(CUDA_KERNEL) || __has_include(<torch/library.h>)
#error "these are the flags of a Torch kernel"
#endif

#define QUOTE(A) #A
#define QUOTE_VALUE(A) QUOTE(A)

int count();

extern "C" int __tvm_ffi_count(void*, const TVMFFIAny*, int32_t, TVMFFIAny* result) {
  result->type_index = kTVMFFIInt;
  result->v_int64 = count();
  return 0;
}

extern "C" int __tvm_ffi_own_name(void*, const TVMFFIAny*, int32_t, TVMFFIAny* result) {
  const char name[] = QUOTE_VALUE(TVM_FFI_EXTENSION_NAME);
  const TVMFFIByteArray bytes{name, sizeof(name) - 1};
  return TVMFFIStringFromByteArray(&bytes, result);
}
