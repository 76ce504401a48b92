"""Declare what `kiln verify` and `kiln bench` run, or record it from a real model."""

from kernel_kiln.verify.user_process.declaration import random, reference
from kernel_kiln.verify.user_process.workload_recorder import record

__all__ = ["random", "record", "reference"]
