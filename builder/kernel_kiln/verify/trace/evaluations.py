"""Rows as FlashInfer Trace evaluations."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import Scalar, Stored, Workload
from kernel_kiln.verify.report.report_file import strict_json
from kernel_kiln.verify.report.rows import CaseRow, Environment, TraceStatus
from kernel_kiln.verify.trace.documents import append_line

_LONGEST_NAME_BYTES = 200


def write_evaluation(
    folder: Path, environment: Environment, row: CaseRow, workload: Workload, author: str
) -> bool:
    """Append one Trace. Return False, with nothing written, if Trace cannot express the row."""
    evaluation = _evaluation(environment, row)
    described = workload.written or _described(workload, folder)
    if evaluation is None or described is None:
        return False
    trace = {
        "definition": row["definition"],
        # Trace requires axes even of a workload that has none.
        "workload": {"axes": workload.axes, **described},
        "solution": row["solution"],
        "evaluation": evaluation,
    }
    *parents, name = map(_file_name, (author, workload.definition.op_type, row["definition"]))
    path = folder.joinpath("traces", *parents, f"{name}.jsonl")
    if not path.resolve().is_relative_to(folder.resolve()):
        raise KilnError(f"a link leads {path} out of {folder}; remove it, or name another", "usage")
    append_line(path, strict_json(trace))
    return True


def _evaluation(environment: Environment, row: CaseRow) -> dict[str, Any] | None:
    if row["status"] in ("BAD_WORKLOAD", "INCONCLUSIVE"):
        return None
    status, summary = row["status"], row.get("message", "")
    if status not in get_args(TraceStatus):
        # The log keeps Kiln's own status.
        summary = f"{status}: {summary}" if summary else status
        status = "PASSED" if status == "REGRESSED" else "RUNTIME_ERROR"
    hardware = environment["hardware"] or environment["device"]
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": hardware, "libs": environment["versions"]},
        "timestamp": environment["timestamp"],
        "log": "\n".join(text for text in (summary, row.get("log")) if text),
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        extra = dict(row.get("correctness", {}))
        errors = ("max_absolute_error", "max_relative_error")
        evaluation["correctness"] = {key: extra.pop(key, math.nan) for key in errors}
        evaluation["correctness"]["extra"] = extra or None
    if status == "PASSED":
        medians = {name: timing["median_ms"] for name, timing in row.get("timings", {}).items()}
        if not medians.get("solution") or "reference" not in medians:
            return None
        evaluation["performance"] = {
            "latency_ms": medians["solution"],
            "reference_latency_ms": medians["reference"],
            "speedup_factor": medians["reference"] / medians["solution"],
        }
    return evaluation


def _described(workload: Workload, folder: Path) -> Mapping[str, Any] | None:
    inputs: dict[str, dict[str, Any]] = {}
    for name, source in workload.inputs.items():
        if isinstance(source, Stored):
            path = os.path.relpath(source.path.resolve(), folder.resolve())
            inputs[name] = {"type": "safetensors", "path": path, "tensor_key": source.key}
        elif not isinstance(source, Scalar):
            inputs[name] = {"type": "random"}
        elif isinstance(source.value, int | float):
            inputs[name] = {"type": "scalar", "value": source.value}
        else:
            return None
    return {"uuid": workload.uuid, "inputs": inputs}


def _file_name(name: str) -> str:
    """Two names may come out alike, which does no harm: each line names its definition."""
    plain = re.sub(r"^\.|[^\w.+-]", "_", name) or "_"
    return plain.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
