"""Count the corpus's kernels that `kiln verify` and a plain `torch.allclose` judge rightly.

Run it with a Python that has Triton. Without a GPU, the CUDA kernels are left out.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch

import kernels
from kernel_kiln.verify.user_process.outputs import name_outputs
from kernel_kiln.verify.worker.listing import list_declared
from kernel_kiln.verify.worker.references import reference_of
from kernel_kiln.verify.worker.tensors import make_inputs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LIMITS: dict[str, dict[str, Any]] = {"allclose": {}, "allclose, 1e-2": {"atol": 1e-2, "rtol": 1e-2}}


def count_allclose(root: Path, passes: Counter[tuple[str, str]]) -> None:
    kernel = kernels.get_local_kernel(root / "build", backend=DEVICE)
    for case in list_declared(root / "benchmarks/references.py", "corpus", []):
        name, results = case.workload.definition.name, []
        for function in (getattr(kernel, name), reference_of(case.workload.definition)):
            inputs = make_inputs(case.workload, DEVICE, 0)
            outputs = name_outputs(function(*inputs.values()), None)
            results.append(list(outputs.values()) or [next(iter(inputs.values()))])
        for method, limits in LIMITS.items():
            pairs = zip(*results, strict=True)
            passes[method, name[:5]] += all(torch.allclose(a, b, **limits) for a, b in pairs)


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from verdict_corpus import corpus_project, misjudged  # type: ignore[import-not-found]

    if DEVICE == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    passed_on = {n: os.environ.get(n) for n in ("CUDA_VISIBLE_DEVICES", "TRITON_INTERPRET")}
    passes, totals = Counter[tuple[str, str]](), Counter[str]()
    for module in ("python_kernels", "native_kernels", "triton_kernels"):
        with tempfile.TemporaryDirectory() as folder:
            kernel = corpus_project(Path(folder), module, **passed_on)
            for row in misjudged(kernel, f"--device={DEVICE}")[0]:
                totals[row["definition"][:5]] += 1
                passes["kiln verify", row["definition"][:5]] += row["status"] == "PASSED"
            count_allclose(kernel.root, passes)
    for method in ("kiln verify", *LIMITS):
        caught = f"{totals['wrong'] - passes[method, 'wrong']} of {totals['wrong']} wrong ones fail"
        print(f"{method}: {caught}, {passes[method, 'right']} of {totals['right']} right ones pass")


if __name__ == "__main__":
    main()
