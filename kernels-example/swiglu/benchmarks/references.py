import torch

from kernel_kiln.workloads import random, reference


@reference()
def swiglu(gate, up):
    return (torch.nn.functional.silu(gate.float()) * up.float()).to(gate.dtype)


for dtype in (torch.float32, torch.float16, torch.bfloat16):
    swiglu.workload(random(7, 333, dtype=dtype), random(7, 333, dtype=dtype))

large = random(8192, 14336, dtype=torch.bfloat16)
swiglu.workload(large, large, name="large")
