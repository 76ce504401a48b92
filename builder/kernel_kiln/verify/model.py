"""What is verified, whether a project declares it or a Trace folder does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# This folder of a project holds what a Trace folder has at its root.
PROJECT_DATA = "benchmarks"
REFERENCES = "references.py"


@dataclass(frozen=True)
class TensorSpec:
    # None stands for a Python scalar.
    shape: tuple[int, ...] | None
    # Torch's name for it, such as "bfloat16".
    dtype: str


@dataclass(frozen=True)
class Random:
    spec: TensorSpec
    # The values lie in [low, high).
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class Scalar:
    value: Any


@dataclass(frozen=True)
class Stored:
    path: Path
    key: str
    spec: TensorSpec | None = None


Input = Random | Scalar | Stored
# The outputs that a real run gave. A lone one stands for the only output, whatever its name.
Capture = Stored | Mapping[str, Stored]


@dataclass(frozen=True)
class Tolerance:
    """A limit that is None takes the default of the output's dtype."""

    atol: float | None = None
    rtol: float | None = None
    # The share of each output's elements that must be within them.
    matched_ratio: float = 1


@dataclass(frozen=True)
class Definition:
    name: str
    op_type: str
    # Python with a `run` function, or the file of a project that declares `name`.
    reference: str | Path
    tolerance: Tolerance = Tolerance()
    # Whether its outputs are random draws, which are compared as distributions.
    is_sampler: bool = False


@dataclass(frozen=True)
class Workload:
    """One call of a definition, with its sizes and the source of each input."""

    definition: Definition
    uuid: str
    axes: Mapping[str, int]
    inputs: Mapping[str, Input]
    # None in a project, where only running the reference shows them.
    outputs: Mapping[str, TensorSpec] | None = None
    # The JSON object that it was read from, which Trace evaluations repeat.
    written: Mapping[str, Any] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Solution:
    """A solution file of a Trace folder."""

    name: str
    definition: str
    author: str
    # "python", "triton", "tilelang", "cpp" or "cuda".
    language: str
    # "tvm-ffi" or "torch". Only C++ and CUDA have one.
    binding: str
    # Relative paths that stay inside their folder, with their text.
    sources: Mapping[str, str]
    entry_file: str
    entry_symbol: str
    dependencies: tuple[str, ...]
    takes_outputs: bool

    @property
    def is_native(self) -> bool:
        return self.language in ("cpp", "cuda")
