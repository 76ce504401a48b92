// Torch's header, with Kiln's macros. Those need the classes of Torch 2.10, which added version.h.
#pragma once
#include_next <torch/csrc/stable/library.h>

#if __has_include(<torch/csrc/stable/version.h>)
#include "kiln_macros.h"
#endif
