"""What is verified, whether a project declares it or a Trace folder does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Spec:
    # None stands for a Python scalar.
    shape: tuple[int, ...] | None
    # Torch's name for it, such as "bfloat16".
    dtype: str


@dataclass(frozen=True)
class Random:
    spec: Spec
    # The values lie in [low, high).
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class Scalar:
    value: Any


@dataclass(frozen=True)
class Stored:
    path: Path
    key: str
    spec: Spec | None = None


Input = Random | Scalar | Stored


@dataclass(frozen=True)
class Tolerance:
    """What is None takes the default of the output's dtype."""

    atol: float | None = None
    rtol: float | None = None


@dataclass(frozen=True)
class Definition:
    name: str
    op_type: str
    # Python with a `run` function, or the file of a project that declares `name`.
    reference: str | Path
    tolerance: Tolerance = Tolerance()


@dataclass(frozen=True)
class Workload:
    definition: Definition
    uuid: str
    axes: Mapping[str, int]
    inputs: Mapping[str, Input]
    # None where only the reference tells.
    outputs: Mapping[str, Spec] | None = None
    # As its file has it, for Trace evaluations.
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
