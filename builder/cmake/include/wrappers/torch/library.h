// Torch's header, with two macros that also take a name that is known only at link time.
#pragma once
#include_next <torch/library.h>

#include "../../kiln_register.h"

#undef TORCH_LIBRARY_FRAGMENT
#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY_FRAGMENT(NAME, M) KILN_LIBRARY(FRAGMENT, NAME, M)
#define TORCH_LIBRARY_IMPL(NAME, DEVICE, M) KILN_LIBRARY_IMPL(NAME, DEVICE, M)
