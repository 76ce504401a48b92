"""Run with the variables that a Nix shell would set for this machine's driver."""

import os
from pathlib import Path

import torch

x = torch.linspace(-2, 2, 100, device="cuda")
# Inductor writes a Triton kernel, and Triton links its launcher against the driver.
torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1, fullgraph=True)(x), x.sin() + 1)

offered = {str(link.resolve()) for link in Path(os.environ["LD_LIBRARY_PATH"]).iterdir()}
mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
used = {path for path in mapped if Path(path).name.startswith(("libcuda.so", "libnvidia-"))}
assert used and used <= offered, used - offered
print("all work")
