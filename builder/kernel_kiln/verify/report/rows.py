"""The rows of a report."""

from typing import Any, Literal, NotRequired, TypedDict

from kernel_kiln.util import KilnError

FORMAT = 1

# The statuses that FlashInfer Trace has too.
TraceStatus = Literal[
    "PASSED",
    "INCORRECT_NUMERICAL",
    "INCORRECT_SHAPE",
    "INCORRECT_DTYPE",
    "RUNTIME_ERROR",
    "COMPILE_ERROR",
    "TIMEOUT",
]
Status = Literal[
    TraceStatus,
    "ALTERED_INPUT",
    "OUT_OF_BOUNDS",
    "SANITIZER_ERROR",
    "OPCHECK_FAILED",
    "REGRESSED",
    "BAD_WORKLOAD",
    "INCORRECT_ALIASING",
    "INCONCLUSIVE",
    # Only `kiln ops check` gives these.
    "NOT_REACHED",
    "NO_SAMPLES",
]


class Environment(TypedDict):
    type: Literal["environment"]
    format: int
    timestamp: str
    # "cpu" or "cuda", and the name of that processor.
    device: str
    hardware: str
    gpu_uuid: str | None
    threads: int
    # The versions of kiln, python, torch and, where there is one, cuda.
    versions: dict[str, str]
    seed: int
    compare_to: str
    cold_l2: bool
    # Of a large copy, counting the bytes read and written. Only in a run that times.
    bandwidth_gb_s: NotRequired[float]


class Timing(TypedDict):
    method: Literal["cuda-graph", "cuda-events", "wall-clock"]
    median_ms: float
    # Each is the mean of `calls` calls.
    samples_ms: list[float]
    calls: int


class Correctness(TypedDict):
    # Either may be infinite or NaN, which a report spells "Infinity" and "NaN".
    max_absolute_error: float
    max_relative_error: float
    elements: int
    wrong: int
    # Its output, index, actual and expected, where any element is wrong.
    worst: NotRequired[dict[str, Any]]


class CaseResult(TypedDict):
    """How a case ended. Its status is the stable code that programs go by."""

    status: Status
    # One line.
    message: NotRequired[str]
    # What the compiler, the kernel or the sanitizer printed.
    log: NotRequired[str]
    correctness: NotRequired[Correctness]
    # Under "solution", "reference" and "compile". Only verified work has them.
    timings: NotRequired[dict[str, Timing]]
    # The size of the inputs and outputs together.
    bytes: NotRequired[int]
    # The id of the variant that ran.
    build: NotRequired[str]
    # The baseline's median for this row.
    baseline_ms: NotRequired[float]
    # Of a failure: the trial that showed it, the smallest such input, and a command to repeat it.
    trial: NotRequired[str]
    smallest_input: NotRequired[str]
    reproduce: NotRequired[str]
    # Of a pass: the kernel's error for each trial that it refused, and what was not tried.
    refused: NotRequired[dict[str, str]]
    unchecked: NotRequired[list[str]]
    # Of `kiln ops check`: the calls that were checked, and the watermark that they gave.
    samples: NotRequired[int]
    watermark: NotRequired[int]


class CaseRow(CaseResult):
    type: Literal["workload"]
    definition: str
    solution: str
    uuid: str
    axes: dict[str, int]


class Coverage(TypedDict):
    """The last row of `kiln ops check`."""

    type: Literal["coverage"]
    # How many ATen has.
    operators: int
    # By overload: its folder; why it stays with PyTorch; how often the script called it.
    served: dict[str, str]
    left: dict[str, str]
    script_calls: NotRequired[dict[str, int]]
    # Overloads with no sample, and folders with no implementation.
    unchecked: list[str]
    unimplemented: list[str]


Entry = Environment | CaseRow | Coverage


def new_row(name: str, solution: str, uuid: str, axes: dict[str, int], how: CaseResult) -> CaseRow:
    return CaseRow(type="workload", definition=name, solution=solution, uuid=uuid, axes=axes, **how)


class VerificationError(KilnError):
    """A kernel ran and did something wrong. A worker answers with `result`, and goes on."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message, "wrong-result")
        self.result = CaseResult(status=status, message=message)
