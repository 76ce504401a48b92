// Two of Torch's macros, so that they also take a name that is known only at link time.
#pragma once
#include "../../../../kiln_register.h"

#undef STABLE_TORCH_LIBRARY_FRAGMENT
#undef STABLE_TORCH_LIBRARY_IMPL
#define STABLE_TORCH_LIBRARY_FRAGMENT(NAME, M) KILN_STABLE_LIBRARY(FRAGMENT, NAME, M)
#define STABLE_TORCH_LIBRARY_IMPL(NAME, DEVICE, M) KILN_STABLE_LIBRARY_IMPL(NAME, DEVICE, M)
