"""Written by Kiln: the op namespace of this build."""

import torch

ops = torch.ops._soft_cap_cpu_d7826b9aef3c4ed8


def add_op_namespace_prefix(op_name: str) -> str:
    """Return the qualified name of an op in this build's namespace."""
    return f"_soft_cap_cpu_d7826b9aef3c4ed8::{op_name}"


def get_backend() -> str:
    """Return the backend that this variant was built for."""
    return "cpu"
