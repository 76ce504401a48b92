"""Write small Trace folders, and read the rows of a run."""

import json
import textwrap
from contextlib import contextmanager

import pytest

from helpers import kiln
from kernel_kiln.util.diagnostics import KilnError

DOUBLE = "def run(x, fault):\n    return 2 * x\n"
# A planted solution does what its `fault` input says. Each name stands for its position here.
FAULTS = {
    "none": "PASSED",
    "last-element": "INCORRECT_NUMERICAL",
    "unwritten": "INCORRECT_NUMERICAL",
    "altered-input": "ALTERED_INPUT",
    "past-the-end": "OUT_OF_BOUNDS",
    "before-the-start": "OUT_OF_BOUNDS",
    "hang": "TIMEOUT",
    "crash": "RUNTIME_ERROR",
    "none-again": "PASSED",
}
PLANTED_CPP = """
#include <cstdint>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#ifdef __CUDACC__
__global__
#endif
void twice(float* y, float* x, int64_t n, int64_t fault) {
  for (int64_t i = 0; i < n - (fault == 2); ++i) y[i] = 2 * x[i];
  if (fault == 1) y[n - 1] += 0.01f;
  if (fault == 3) x[n / 2] = 0;
  if (fault == 4) y[n] = 0;
  if (fault == 5) y[-1] = 0;
  while (fault == 6) *static_cast<volatile float*>(y) = 0;
  if (fault == 7) *reinterpret_cast<volatile float*>(fault + 1) = 0;
}

void run(tvm::ffi::TensorView x, int64_t fault, tvm::ffi::TensorView y) {
  auto *to = static_cast<float*>(y.data_ptr()), *from = static_cast<float*>(x.data_ptr());
#ifdef __CUDACC__
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
  // With 9, on a stream that no graph records.
  twice<<<1, 1, 0, fault == 9 ? cudaStreamLegacy : stream>>>(to, from, x.numel(), fault);
#else
  twice(to, from, x.numel(), fault);
#endif
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


class TraceFolder:
    def __init__(self, root, **variables):
        self.root = root
        self.variables = {"XDG_CACHE_HOME": root.parent / "cache"} | variables

    def write(self, name, value):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(json.dumps(value))

    def define(self, name="double", reference=DOUBLE, **changes):
        vector = {"shape": ["rows", "width"], "dtype": "float32"}
        definition = {
            "name": name,
            "op_type": "scale",
            "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 5}},
            "inputs": {"x": vector, "fault": {"shape": None, "dtype": "int32"}},
            "outputs": {"y": vector},
            "reference": reference,
        }
        self.write(f"definitions/scale/{name}.json", definition | changes)
        return self

    def add_workload(self, uuid, fault=0, definition="double", rows=3, **inputs):
        inputs = {"x": {"type": "random"}, "fault": {"type": "scalar", "value": fault}} | inputs
        workload = {"uuid": uuid, "axes": {"rows": rows}, "inputs": inputs}
        path = self.root / f"workloads/{definition}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(json.dumps({"definition": definition, "workload": workload}) + "\n")
        return self

    def solve(self, name, source, file="main.py", definition="double", **spec):
        language = {"py": "python", "cpp": "cpp", "cu": "cuda"}[file.rpartition(".")[2]]
        solution = {
            "name": name,
            "definition": definition,
            "author": "tests",
            "sources": [{"path": file, "content": textwrap.dedent(source)}],
            "spec": {
                "language": language,
                "target_hardware": ["any"],
                "entry_point": f"{file}::run",
                "destination_passing_style": language != "python",
            }
            | spec,
        }
        self.write(f"solutions/{name}.json", solution)
        return self

    def plant(self, file):
        self.define().solve("planted", PLANTED_CPP, file)
        for number, name in enumerate(FAULTS):
            self.add_workload(name, number)
        return self

    def kiln(self, command, *flags, **options):
        return kiln(command, self.root, *flags, **(self.variables | options))

    def rows(self, command, *flags, **options):
        report = self.root.parent / "report.jsonl"
        self.output = self.kiln(command, f"--report={report}", *flags, **options)
        return read_rows(report)


def read_rows(report):
    environment, *rows = map(json.loads, report.read_text().splitlines())
    assert environment["type"] == "environment"
    return rows


def by_uuid(rows, key="status"):
    return {row["uuid"]: row.get(key) for row in rows}


@contextmanager
def refused(code, fact=None):
    """The block must raise an error with this code, whose text matches the pattern `fact`."""
    with pytest.raises(KilnError, match=fact) as caught:
        yield caught
    assert caught.value.diagnostic.code == code
