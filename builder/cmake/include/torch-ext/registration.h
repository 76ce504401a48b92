// Registers a kernel's ops under its id. Include Torch's library.h before using the macros.
//
// The id changes with every edit, so TORCH_EXTENSION_NAME is normally a placeholder, for which
// these macros read the real name from a symbol that is defined at link time. Any other name is
// passed on to Torch's own macros.
#ifndef KILN_REGISTRATION_H
#define KILN_REGISTRATION_H

#include <Python.h>

#define _CONCAT(A, B) A##B
#define CONCAT(A, B) _CONCAT(A, B)
#define _STRINGIFY(A) #A
#define STRINGIFY(A) _STRINGIFY(A)

#define TORCH_LIBRARY_EXPAND(NAME, M) KILN_CHOOSE(NAME, TORCH_LIBRARY)(NAME, M)
#define TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, M) \
  KILN_CHOOSE(NAME, TORCH_LIBRARY_IMPL)(NAME, DEVICE, M)
#define STABLE_TORCH_LIBRARY_EXPAND(NAME, M) KILN_CHOOSE(NAME, STABLE_TORCH_LIBRARY)(NAME, M)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, M) \
  KILN_CHOOSE(NAME, STABLE_TORCH_LIBRARY_IMPL)(NAME, DEVICE, M)
#define REGISTER_EXTENSION(NAME) KILN_CHOOSE(NAME, KILN_MODULE)(NAME)

// Gives KILN_DEFERRED_<MACRO> if NAME is the placeholder, and MACRO otherwise.
#define KILN_CHOOSE(NAME, MACRO) KILN_SECOND(KILN_PROBE_##NAME(KILN_DEFERRED_##MACRO), MACRO, ~)
#define KILN_PROBE_kiln_deferred_name(DEFERRED) ~, DEFERRED
#define KILN_SECOND(...) KILN_SECOND_OF(__VA_ARGS__)
#define KILN_SECOND_OF(FIRST, SECOND, ...) SECOND

#define KILN_MODULE(NAME)                                                                   \
  PyMODINIT_FUNC PyInit_##NAME() {                                                          \
    static PyModuleDef module = {                                                           \
        PyModuleDef_HEAD_INIT, #NAME, nullptr, 0, nullptr, nullptr, nullptr, nullptr, nullptr}; \
    return PyModule_Create(&module);                                                        \
  }
// The file that defines the name defines the module too.
#define KILN_DEFERRED_KILN_MODULE(NAME)

extern "C" __attribute__((visibility("hidden"))) const char kiln_ops_name[];

namespace kiln_detail {
template <typename Library>
struct Registration {
  template <typename... Arguments>
  Registration(void (*fill)(Library&), Arguments... arguments) : library(arguments...) {
    fill(library);
  }
  Library library;
};
}  // namespace kiln_detail

#define KILN_REGISTER(LIBRARY, KIND, KEY, M) \
  KILN_REGISTER_AS(CONCAT(kiln_register_, __COUNTER__), LIBRARY, KIND, KEY, M)
#define KILN_REGISTER_AS(FILL, LIBRARY, KIND, KEY, M)                                  \
  static void FILL(LIBRARY&);                                                          \
  static const ::kiln_detail::Registration<LIBRARY> CONCAT(FILL, _library)(            \
      &FILL, LIBRARY::Kind::KIND, kiln_ops_name, KEY, __FILE__, uint32_t{__LINE__});   \
  void FILL(LIBRARY& M)

#define KILN_DEFERRED_TORCH_LIBRARY(NAME, M) KILN_REGISTER(::torch::Library, DEF, ::std::nullopt, M)
#define KILN_DEFERRED_TORCH_LIBRARY_IMPL(NAME, DEVICE, M) \
  KILN_REGISTER(::torch::Library, IMPL, ::std::make_optional(::c10::DispatchKey::DEVICE), M)
#define KILN_DEFERRED_STABLE_TORCH_LIBRARY(NAME, M) \
  KILN_REGISTER(::torch::stable::detail::StableLibrary, DEF, nullptr, M)
#define KILN_DEFERRED_STABLE_TORCH_LIBRARY_IMPL(NAME, DEVICE, M) \
  KILN_REGISTER(::torch::stable::detail::StableLibrary, IMPL, #DEVICE, M)

#endif  // KILN_REGISTRATION_H
