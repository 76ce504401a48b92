// The empty Python module whose import registers the kernel's ops.
#include <Python.h>

extern "C" __attribute__((visibility("hidden"))) const char kiln_ops_name[];

// Weak, because PYBIND11_MODULE(TORCH_EXTENSION_NAME, ...) defines the same name.
extern "C" __attribute__((weak)) PyObject* PyInit_kiln_deferred_name() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, kiln_ops_name, nullptr, 0, nullptr,
                               nullptr,               nullptr,       nullptr, nullptr};
  return PyModule_Create(&module);
}
