import torch

from kernel_kiln.workloads import random, reference


@reference()
def soft_cap(x, cap):
    return (cap * torch.tanh(x.float() / cap)).to(x.dtype)


for dtype in (torch.float32, torch.float16, torch.bfloat16):
    soft_cap.workload(random(7, 333, dtype=dtype, between=(-100, 100)), 30.0)

logits = random(1024, 128256, dtype=torch.bfloat16, between=(-100, 100))
soft_cap.workload(logits, 30.0, name="large")
