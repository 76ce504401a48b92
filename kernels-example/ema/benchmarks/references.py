import torch

from kernel_kiln.workloads import random, reference


@reference()
def ema(x, decay):
    averages = [x[0]]
    for step in x[1:]:
        averages.append(decay * averages[-1] + (1 - decay) * step)
    return torch.stack(averages)


ema.workload(random(7, 333), 0.9)
ema.workload(random(64, 1 << 21), 0.9, name="large")
