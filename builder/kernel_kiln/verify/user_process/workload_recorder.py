"""Record the calls of a real model as workloads, with their outputs as captures."""

import inspect
import os
import uuid
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar
from urllib.parse import quote

import torch
from torch import Tensor

from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import PROJECT_DATA, REFERENCES
from kernel_kiln.verify.trace import trace_folder
from kernel_kiln.verify.trace.documents import append_line
from kernel_kiln.verify.trace.trace_folder import Signature
from kernel_kiln.verify.user_process.declaration import declarations
from kernel_kiln.verify.user_process.outputs import name_outputs, require_spec

_P = ParamSpec("_P")
_R = TypeVar("_R")


def record(
    function: Callable[_P, _R],
    definition: str,
    folder: str | os.PathLike[str],
    *,
    capture_root: str | os.PathLike[str] | None = None,
    limit: int = 16,
) -> Callable[_P, _R]:
    """Return `function`, which now records its first `limit` calls of differing shapes.

    `folder` is a kernel project or a Trace folder that has `definition`. The recording is added to
    it, or to `capture_root`.
    """
    recorder = _Recorder(Path(folder).absolute(), definition, capture_root)
    seen: set[str] = set()

    @wraps(function)
    def recording(*arguments: _P.args, **options: _P.kwargs) -> _R:
        values: tuple[Any, ...] = arguments
        if options:
            bound = inspect.signature(function).bind(*arguments, **options)
            values = bound.args
            for name in bound.kwargs:
                raise KilnError(f"pass all arguments up to {name} by position", "bad-workload")
        form = str([(v.shape, v.dtype) if isinstance(v, Tensor) else v for v in values])
        if form in seen or len(seen) >= limit:
            return function(*arguments, **options)
        before = list(map(_cpu_copy, values))
        result = function(*arguments, **options)
        recorder.add(before, list(map(_cpu_copy, values)), result)
        seen.add(form)
        return result

    return recording


class _Recorder:
    def __init__(self, folder: Path, name: str, target: str | os.PathLike[str] | None) -> None:
        self._name = name
        known: Mapping[str, Any]
        if (folder / "build.toml").is_file():
            folder /= PROJECT_DATA
            known = declarations(folder / REFERENCES) if (folder / REFERENCES).is_file() else {}
        else:
            known = trace_folder.read_signatures(folder)
        if name not in known:
            raise KilnError(f"{folder} defines {list(known)}, and not {name!r}", "bad-workload")
        self._known = known[name]
        self._root = Path(target).absolute() if target else folder

    def add(self, before: list[Any], after: list[Any], result: Any) -> None:
        if isinstance(known := self._known, Signature):
            inputs, axes = _bind(before, known)
            specs = {name: operand.sized(axes) for name, operand in known.outputs.items()}
            outputs = name_outputs(result, specs)
            axes = {name: size for name, size in axes.items() if known.axes[name] is None}
        else:
            inputs = dict(zip(known.parameters(len(before)), before, strict=True))
            axes, outputs = {}, name_outputs(result, None, inputs)
            for (name, old), new in zip(inputs.items(), after, strict=True):
                if isinstance(old, Tensor) and not torch.equal(_bytes(old), _bytes(new)):
                    outputs[name] = new
        key, stem = str(uuid.uuid4()), quote(self._name, safe="").lstrip(".")
        described = self._save(inputs, f"blob/workloads/{stem}/{key}.safetensors")
        expected = self._save(outputs, f"blob/captures/{stem}/{key}.safetensors")
        # The workload goes last: a crash must not leave one that lacks its files.
        row = {"format": trace_folder.CAPTURES_FORMAT, "uuid": key, "expected_output": expected}
        append_line(trace_folder.captures_file(self._root), row)
        workload = {"uuid": key, "axes": axes, "inputs": described}
        row = {"definition": self._name, "workload": workload, "solution": None, "evaluation": None}
        append_line(self._root / "workloads" / f"{stem}.jsonl", row)

    def _save(self, values: Mapping[str, Any], path: str) -> dict[str, Any]:
        from safetensors.torch import save_file

        descriptors: dict[str, Any] = {}
        for name, value in values.items():
            if isinstance(value, Tensor):
                descriptors[name] = {"type": "safetensors", "path": path, "tensor_key": name}
            elif isinstance(value, int | float):
                descriptors[name] = {"type": "scalar", "value": value}
            else:
                raise KilnError(f"{name} is {value!r:.40}, not a tensor or number", "bad-workload")
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        tensors = {name: _cpu_copy(v) for name, v in values.items() if isinstance(v, Tensor)}
        save_file(tensors, self._root / path)
        return descriptors


def _bind(values: list[Any], signature: Signature) -> tuple[dict[str, Any], dict[str, int]]:
    """Name the inputs, and read the axes off them."""
    name = signature.definition.name
    if len(values) != len(signature.inputs):
        problem = f"{name} takes {list(signature.inputs)}, and the call had {len(values)} arguments"
        raise KilnError(problem, "bad-workload")
    inputs = dict(zip(signature.inputs, values, strict=True))
    axes = {axis: size for axis, size in signature.axes.items() if size is not None}
    for key, operand in signature.inputs.items():
        if isinstance(tensor := inputs[key], Tensor):
            for position, axis in enumerate(operand.axes or ()):
                axes.setdefault(axis, tensor.shape[position] if position < tensor.dim() else 0)
            require_spec(tensor, operand.sized(axes), key, f"record a function that fits {name}")
    for axis in signature.axes.keys() - axes.keys():
        problem = f"no input of {name} has the axis {axis}; write its workloads by hand"
        raise KilnError(problem, "bad-workload")
    return inputs, axes


def _cpu_copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return value


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8)
