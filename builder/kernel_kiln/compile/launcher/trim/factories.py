"""Give `torch::zeros` and the like what they need of autograd, without its headers.

They end in `make_variable`, whose header takes longer to compile than all the rest of a tensor. It
names one class of autograd's, and c10 has a factory for that very class.
"""

import re

_FUNCTIONS = re.compile(
    r"""(?msx) ^inline\ bool\ (?P<test>is_tensor_stealable)\( .*? ^}$
             | ^inline\ Variable\ make_variable\(\s* at::Tensor\ data, .*? ^}$"""
)
_CONSTRUCTOR = re.compile(r"std::make_unique<AutogradMeta>\(\s*(\w+\.get\(\)), requires_grad\)")
_HEADER = """\
#pragma once
#include <ATen/core/Tensor.h>
namespace torch::kiln_autograd {
using Variable = at::Tensor;
inline auto requiring_grad(c10::TensorImpl* tensor) {
  auto meta = c10::impl::GetAutogradMetaFactory()->make();
  meta->set_requires_grad(true, tensor);
  return meta;
}
%s
}
"""


def light_make_variable(variable_h: str) -> str | None:
    """A header with Torch's own function. None if this Torch words it in an unknown way."""
    functions = []
    for found in _FUNCTIONS.finditer(variable_h):
        functions.append(f"namespace impl {{\n{found[0]}\n}}" if found["test"] else found[0])
    text = "\n".join(functions)
    # Each must be the first statement of a branch for a tensor that requires a gradient.
    branches = re.findall(r"if \(requires_grad\) {\s*\w+->set_autograd_meta\(\s*std::make_", text)
    text, count = _CONSTRUCTOR.subn(r"requiring_grad(\1)", text)
    return _HEADER % text if count and count == len(branches) and "<Autograd" not in text else None
