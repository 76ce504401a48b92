"""The cases of the C++ and CUDA kernels in csrc/, whose binding names them."""

import re
from pathlib import Path

import torch

from kernel_kiln.workloads import random

_BINDING = Path(__file__).parents[1] / "csrc/binding.cpp"
CASES = {
    name: (None, torch.relu if "relu" in name else lambda x: x.softmax(-1), [random(8, 96)], {})
    for name in re.findall(r'ops\.def\("(\w+)"', _BINDING.read_text())
    if "stream" not in name or torch.cuda.is_available()
}
