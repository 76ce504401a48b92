"""Run PyTorch on a folder of kernels."""

from kernel_kiln.operators.user_process.routing import Routing, disable, enable, routed
from kernel_kiln.util import KilnError

__all__ = ["KilnError", "Routing", "disable", "enable", "routed"]
