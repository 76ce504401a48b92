"""Declare what `kiln verify` and `kiln bench` run, or record it from a real model."""

from kernel_kiln.verify.declaration import random, reference
from kernel_kiln.verify.recording import record

__all__ = ["random", "record", "reference"]
