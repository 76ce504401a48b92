import torch

from kernel_kiln.workloads import random, reference


@reference(call=lambda kernel, x: kernel.softmax(x, out=torch.empty_like(x)))
def softmax(x):
    return x.softmax(-1)


softmax.workload(random(7, 333))
softmax.workload(random(16384, 4096), name="large")
