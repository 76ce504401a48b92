"""Compare kernels with their references, and time them.

The files here, in report/ and in trace/ run in the parent process, and never import Torch.
"""

# Torch's device types that kernels are checked on. A build uses the backend of the same name.
DEVICE_TYPES = ("cpu", "cuda")
DEFAULT_TIMEOUT = 300
# The kinds of trial, which are calls with inputs that Kiln derives from a workload's.
TRIAL_KINDS = ("layouts", "sizes", "values", "streams", "gradients")
