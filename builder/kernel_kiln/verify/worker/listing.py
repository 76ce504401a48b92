"""List the cases that a project's `benchmarks/` declares."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernel_kiln.util import KilnError, some_of, warn
from kernel_kiln.verify.messages import Case
from kernel_kiln.verify.model import Definition, Workload
from kernel_kiln.verify.trace.trace_folder import read_input, read_tolerance, workload_nodes
from kernel_kiln.verify.user_process.declaration import declarations
from kernel_kiln.verify.user_process.user_code import error_summary, failing_line
from kernel_kiln.verify.worker.benchmark_scripts import SCRIPT_TOLERANCE, benchmark_methods


def list_declared(path: Path, op_type: str, roots: list[Path]) -> list[Case]:
    """`roots` are where recorded workloads and their tensors lie."""
    with _naming_the_line(path):
        references = declarations(path)
    definitions, workloads = {}, []
    for name, reference in references.items():
        tolerance = read_tolerance(path.parent, name) or reference.tolerance
        definitions[name] = definition = Definition(name, op_type, path, tolerance)
        for uuid, given in reference.workloads.items():
            workloads.append(Workload(definition, uuid, {}, given))
    for name, node in workload_nodes(roots, definitions):
        written = node["inputs"]
        names = references[name].parameters(len(written.entries()))
        inputs = {key: read_input(written[key], None, roots) for key in names}
        uuid = node["uuid"].text()
        workloads.append(Workload(definitions[name], uuid, {}, inputs, written=node.value))
    covered = {workload.definition.name for workload in workloads}
    if covered and (skipped := [name for name in references if name not in covered]):
        warn(f"no workload, so not verified: {some_of(skipped)}", "not-verified")
    return list(map(Case, workloads))


def list_script(path: Path, op_type: str) -> list[Case]:
    with _naming_the_line(path):
        methods = list(benchmark_methods(path))
    cases = []
    for owner, name in methods:
        tolerance = read_tolerance(path.parent, owner) or SCRIPT_TOLERANCE
        workload = Workload(Definition(owner, op_type, path, tolerance), name, {}, {})
        cases.append(Case(workload, is_script=True))
    return cases


@contextmanager
def _naming_the_line(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, KilnError) else f"{error_summary(error)}; fix that line"
        raise KilnError(f"{path}:{failing_line(error, path)}: {cause}", "bad-workload") from None
