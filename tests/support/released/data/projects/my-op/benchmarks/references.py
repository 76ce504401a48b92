"""What `kiln verify` holds the kernel to, and what `kiln bench` times."""

import torch
from kernel_kiln.workloads import random, reference


@reference()
def relu(x):
    return torch.relu(x)


relu.workload(random(7, 333))
relu.workload(random(4096, 4096), name="large")
