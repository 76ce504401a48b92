"""In a worker: list the cases that a project's `benchmarks/` declares."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_kiln.util.console import some_of, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.trace import trace_folder as trace
from kernel_kiln.verify.model import Definition, Workload
from kernel_kiln.verify.messages import Case
from kernel_kiln.verify.worker.references import declarations
from kernel_kiln.verify.worker.benchmark_scripts import SCRIPT_TOLERANCE, benchmark_methods
from kernel_kiln.verify.stages import headline


def list_declared(path: Path, op_type: str, roots: list[Path]) -> list[Case]:
    """`roots` are where recorded workloads and their tensors lie."""
    with _placing_faults(path):
        references = declarations(path)
    definitions, workloads = {}, []
    for name, reference in references.items():
        tolerance = trace.read_tolerance(path.parent, name) or reference.tolerance
        definitions[name] = definition = Definition(name, op_type, path, tolerance)
        for uuid, given in reference.workloads.items():
            workloads.append(Workload(definition, uuid, {}, given))
    for name, node in trace.written_workloads(roots, definitions):
        written = node["inputs"]
        names = references[name].parameters(len(written.entries()))
        inputs = {key: trace.read_input(written[key], None, roots) for key in names}
        workloads.append(
            Workload(definitions[name], node["uuid"].text(), {}, inputs, written=node.value)
        )
    served = {workload.definition.name for workload in workloads}
    if served and (idle := [name for name in references if name not in served]):
        warn(f"not verified, for want of a workload: {some_of(idle)}")
    return list(map(Case, workloads))


def list_script(path: Path, op_type: str) -> list[Case]:
    with _placing_faults(path):
        methods = benchmark_methods(path)
    cases = []
    for owner, name in methods:
        tolerance = trace.read_tolerance(path.parent, owner) or SCRIPT_TOLERANCE
        workload = Workload(Definition(owner, op_type, path, tolerance), name, {}, {})
        cases.append(Case(workload, is_script=True))
    return cases


@contextmanager
def _placing_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        cause = error if isinstance(error, KilnError) else f"{headline(error)}; mend that line"
        raise KilnError(f"{path}:{line}: {cause}") from None
