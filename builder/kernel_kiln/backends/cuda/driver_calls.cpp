// Each of the driver's functions that the kernel calls is defined here, and finds the real one when
// it is first called. Passing on every argument register, and more of the stack than any of them
// takes, works whatever the signature.
#include <dlfcn.h>

#define KILN_WORDS(T)                                                                        \
  T a0, T a1, T a2, T a3, T a4, T a5, T a6, T a7, T a8, T a9, T a10, T a11, T a12, T a13, \
      T a14, T a15, T a16, T a17, T a18, T a19
#define KILN_FLOATS(T) T f0, T f1, T f2, T f3

namespace {

using DriverFunction = int(KILN_WORDS(long), KILN_FLOATS(double));
// CUDA_ERROR_STUB_LIBRARY, as from NVIDIA's own stand-in, and CUDA_ERROR_NOT_FOUND.
constexpr int kNoDriver = 34, kNotInDriver = 500;

void* driver() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library;
}

int without_function(const char* name, long second_argument) {
  // Whoever reports the error calls one of these two next, and prints what it gives.
  if (__builtin_strncmp(name, "cuGetError", 10) == 0 && second_argument) {
    *reinterpret_cast<const char**>(second_argument) = "there is no CUDA driver (libcuda.so.1)";
    return 0;
  }
  return driver() ? kNotInDriver : kNoDriver;
}

}  // namespace

#define KILN_DRIVER_FUNCTION(name)                                                         \
  extern "C" int name(KILN_WORDS(long), KILN_FLOATS(double)) {                             \
    static auto* const real =                                                              \
        reinterpret_cast<DriverFunction*>(driver() ? dlsym(driver(), #name) : nullptr);    \
    return real ? real(KILN_WORDS(), KILN_FLOATS()) : without_function(#name, a1);         \
  }
