import torch

from kernel_kiln.workloads import random, reference


@reference()
def rms_norm(x, weight, eps=1e-6):
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    return (x.float() * scale * weight.float()).to(x.dtype)


for dtype in (torch.float32, torch.float16, torch.bfloat16):
    rms_norm.workload(random(7, 333, dtype=dtype), random(333, dtype=dtype))

for width in (4096, 7168):
    x, weight = random(16384, width, dtype=torch.bfloat16), random(width, dtype=torch.bfloat16)
    rms_norm.workload(x, weight, name=f"large-{width}")
