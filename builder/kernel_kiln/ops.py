"""Run PyTorch on a folder of kernels."""

from kernel_kiln.errors import KilnError
from kernel_kiln.verify.ops.routing import Routing, disable, enable, routed

__all__ = ["KilnError", "Routing", "disable", "enable", "routed"]
