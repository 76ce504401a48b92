"""Compare kernels with their references, and time them. Only workers import Torch."""
