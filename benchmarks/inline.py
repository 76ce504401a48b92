"""Time `load_inline` on a new source under a new name: Kiln's, and then cpp_extension's.

Run it with the Python that has the Torch to measure. CUDA needs no GPU, only TORCH_CUDA_ARCH_LIST.
Kiln starts from an empty cache, which other sources warm. Only the calls themselves are timed.
"""

import argparse
import os
import re
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import cpp_extension

import kernel_kiln
from kernel_kiln.jit.cache import Cache
from kernel_kiln.util import UnitFile, UserCache

_CPU = """
torch::Tensor NAME(torch::Tensor x, TYPE factor) {
  TORCH_CHECK(x.is_contiguous());
  auto out = OUTPUT;
  const float* from = x.data_ptr<float>();
  float* to = out.data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); ++i) to[i] = from[i] * factor + NUMBER;
  return out;
}
"""
_CUDA = """
#include <torch/extension.h>
#include <cuda_runtime.h>

__global__ void NAME_kernel(const float* from, float* to, float factor, int size) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < size) to[i] = from[i] * factor + NUMBER;
}

torch::Tensor NAME(torch::Tensor x, TYPE factor) {
  auto out = OUTPUT;
  int size = x.numel();
  NAME_kernel<<<(size + 255) / 256, 256>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), factor, size);
  return out;
}
"""
_DECLARATION = "torch::Tensor NAME(torch::Tensor x, TYPE factor);"
# With a lambda, the source has to compile pybind11 itself.
_MODULE = """
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("NAME", [](torch::Tensor x, TYPE factor) { return NAME(x, factor); });
}
"""
# Each source has another name and signature than the one before, and makes its output otherwise.
_TYPES = ("double", "int64_t", "float", "int")
_OUTPUTS = (
    "torch::empty_like(x)",
    "torch::zeros({x.numel()}, x.options())",
    "x.clone()",
    "torch::zeros_like(x)",
    "torch::empty({x.numel()}, x.options())",
)
_WARMING_CALLS = 2


def timed(load_inline: Callable[..., Any], number: int, cuda: bool, own: bool) -> list[float]:
    """The seconds that the call took, and those that it used of all processors."""
    name = f"scale_{number}"

    def fill(text: str) -> str:
        text = re.sub(r"\bNAME", name, text).replace("NUMBER", str(number))
        text = text.replace("TYPE", _TYPES[number % len(_TYPES)])
        return text.replace("OUTPUT", _OUTPUTS[number % len(_OUTPUTS)])

    cpp = fill((_DECLARATION if cuda else _CPU) + (_MODULE if own else ""))
    start, used = time.perf_counter(), _processor_seconds()
    module = load_inline(
        name, cpp, fill(_CUDA) if cuda else None, functions=None if own else [name]
    )
    seconds = [time.perf_counter() - start, _processor_seconds() - used]
    function = getattr(module, name)
    assert cuda or function(torch.ones(2), 3).tolist() == [3 + number] * 2
    return seconds


def _processor_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def wait_for_background() -> None:
    """As a user does, who reads the result before the next call."""
    states = Cache(UserCache().extensions).states()
    while any(state.unit_files(UnitFile.ORDER) for state in states):
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["cpu", "cuda"])
    parser.add_argument("--runs", type=int, default=3, help="of Kiln; cpp_extension runs once")
    parser.add_argument("--no-baseline", action="store_true", help="leave out cpp_extension")
    arguments = parser.parse_args()
    cuda, numbers = arguments.backend == "cuda", iter(range(1000))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"XDG_CACHE_HOME": scratch, "TORCH_EXTENSIONS_DIR": f"{scratch}/built"}
        medians = {}
        for case, own in (("functions=[...]", False), ("a module with a lambda", True)):
            samples = []
            for _ in range(_WARMING_CALLS + arguments.runs):
                samples.append(timed(kernel_kiln.load_inline, next(numbers), cuda, own))
                wait_for_background()
            print(f"Kiln, {case}:", ", ".join(f"{a:.1f} s ({b:.1f} busy)" for a, b in samples))
            medians[case] = list(
                map(statistics.median, zip(*samples[_WARMING_CALLS:], strict=True))
            )
        if arguments.no_baseline:
            return
        if cuda:
            _name_cudart(Path(scratch))
        wall, busy = timed(cpp_extension.load_inline, next(numbers), cuda, own=False)
    print(f"cpp_extension, functions=[...]: {wall:.1f} s ({busy:.1f} busy)")
    for case, (our_wall, our_busy) in medians.items():
        print(f"{case}: {wall / our_wall:.1f} times as fast ({busy / our_busy:.1f} in busy time)")


def _name_cudart(folder: Path) -> None:
    """cpp_extension links with -lcudart, and NVIDIA's wheels have no file of that name."""
    for library in sorted(Path(cpp_extension.CUDA_HOME or "").glob("lib/libcudart.so.*"))[:1]:
        (folder / "libcudart.so").symlink_to(library)
        folders = [str(folder), os.environ.get("LIBRARY_PATH")]
        os.environ["LIBRARY_PATH"] = ":".join(filter(None, folders))


if __name__ == "__main__":
    main()
