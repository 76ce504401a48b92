#include <torch/library.h>

#include "registration.h"

std::string use_the_runtime(const std::string& folder);
void fail();

TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
  ops.def("use_the_runtime", [](std::string folder) { return use_the_runtime(folder); });
  ops.def("fail", fail);
}

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
