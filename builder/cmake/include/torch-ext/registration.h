// Registers a kernel's ops under its id. Include Torch's library.h before using the macros.
//
// The id changes with every edit, so TORCH_EXTENSION_NAME is normally a placeholder, for which
// these macros read the real name from a symbol that is defined at link time. Any other name is
// passed on to Torch's own macros.
#ifndef KILN_REGISTRATION_H
#define KILN_REGISTRATION_H

#include <Python.h>

#include "../kiln_register.h"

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
#define KILN_CHOOSE(NAME, MACRO) KILN_IF_DEFERRED(NAME, KILN_DEFERRED_##MACRO, MACRO)

#define KILN_MODULE(NAME)                                                                   \
  PyMODINIT_FUNC PyInit_##NAME() {                                                          \
    static PyModuleDef module = {                                                           \
        PyModuleDef_HEAD_INIT, #NAME, nullptr, 0, nullptr, nullptr, nullptr, nullptr, nullptr}; \
    return PyModule_Create(&module);                                                        \
  }
// The file that defines the name defines the module too.
#define KILN_DEFERRED_KILN_MODULE(NAME)

#define KILN_DEFERRED_TORCH_LIBRARY(NAME, M) KILN_LIBRARY(DEF, NAME, M)
#define KILN_DEFERRED_TORCH_LIBRARY_IMPL KILN_LIBRARY_IMPL
#define KILN_DEFERRED_STABLE_TORCH_LIBRARY(NAME, M) KILN_STABLE_LIBRARY(DEF, NAME, M)
#define KILN_DEFERRED_STABLE_TORCH_LIBRARY_IMPL KILN_STABLE_LIBRARY_IMPL

#endif  // KILN_REGISTRATION_H
