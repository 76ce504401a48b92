"""Written by Kiln: the ops of this build."""

import torch

from . import _my_op_cpu_ba8e7e687fa399b7  # noqa: F401 - importing the library registers its ops

ops = torch.ops._my_op_cpu_ba8e7e687fa399b7


def add_op_namespace_prefix(op_name: str) -> str:
    """Return the qualified name of an op in this build's namespace."""
    return f"_my_op_cpu_ba8e7e687fa399b7::{op_name}"
