"""Read the definitions, workloads and solutions of a FlashInfer Trace folder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kernel_kiln.verify.trace.documents import Node, files_in, read_json, read_lines
from kernel_kiln.verify.model import (
    Definition,
    Input,
    Random,
    Scalar,
    Solution,
    Spec,
    Stored,
    Tolerance,
    Workload,
)

_PLAIN = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "bool")
_DTYPES = {name: name for name in (*_PLAIN, "int64", "int32", "int16", "int8")} | {
    "float4_e2m1": "float4_e2m1fn_x2"
}
_LANGUAGES = ("python", "triton", "tilelang", "cpp", "cuda")


@dataclass(frozen=True)
class Operand:
    # None stands for a Python scalar.
    axes: tuple[str, ...] | None
    dtype: str

    def sized(self, sizes: Mapping[str, int]) -> Spec:
        return Spec(None if self.axes is None else tuple(sizes[a] for a in self.axes), self.dtype)


@dataclass(frozen=True)
class Signature:
    definition: Definition
    # None where each workload gives the size.
    axes: Mapping[str, int | None]
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]


def read_signatures(root: Path) -> dict[str, Signature]:
    signatures: dict[str, Signature] = {}
    for node in map(read_json, files_in(root / "definitions", ".json")):
        name = _new_name(node["name"], signatures)
        axes = {
            axis: size["value"].count()
            if size["type"].choice(("const", "var")) == "const"
            else None
            for axis, size in node["axes"].entries().items()
        }
        inputs, outputs = (
            {key: _operand(each, axes) for key, each in node[side].entries().items()}
            for side in ("inputs", "outputs")
        )
        if not outputs or inputs.keys() & outputs.keys():
            raise node["outputs"].fault("name one or more, and none as an input is named")
        tolerance = read_tolerance(root, name) or Tolerance()
        definition = Definition(name, node["op_type"].text(), node["reference"].text(), tolerance)
        signatures[name] = Signature(definition, axes, inputs, outputs)
    return signatures


def read_tolerance(root: Path, definition: str) -> Tolerance | None:
    path = root / "tasks" / f"{definition}.json"
    if not path.is_file() or not (node := read_json(path).get("tolerance")):
        return None
    if not isinstance(node.value, dict):
        return Tolerance(node.amount(), node.amount())
    entries = node.entries()
    if (ratio := node.get("required_matched_ratio")) and ratio.value == 1:
        del entries["required_matched_ratio"]
    given = {name: entry for name, entry in entries.items() if entry.value is not None}
    for name, entry in given.items():
        if name not in ("atol", "rtol"):
            raise entry.fault("remove it: Kiln holds every element to atol and rtol")
    return Tolerance(**{name: entry.amount() for name, entry in given.items()})


def written_workloads(
    roots: list[Path], definitions: Mapping[str, object]
) -> Iterator[tuple[str, Node]]:
    """The workloads of the first root that has any, each with the name of its definition."""
    seen: dict[str, dict[str, None]] = {}
    for path in next(filter(None, (files_in(root / "workloads", ".jsonl") for root in roots)), []):
        for line in read_lines(path):
            name = _known_name(line["definition"], definitions)
            uuids = seen.setdefault(name, {})
            uuids[_new_name(line["workload"]["uuid"], uuids)] = None
            yield name, line["workload"]


def read_workload(node: Node, signature: Signature, roots: list[Path]) -> Workload:
    axes = {name: size.count() for name, size in node["axes"].entries().items()}
    for name, size in node["axes"].entries().items():
        if name not in signature.axes:
            raise size.fault(f"the definition's axes are: {', '.join(signature.axes)}")
        if signature.axes[name] not in (None, axes[name]):
            raise size.fault(f"remove it, as the definition fixes it at {signature.axes[name]}")
    sizes = {
        name: node["axes"][name].count() if size is None else size
        for name, size in signature.axes.items()
    }
    specs = {name: operand.sized(sizes) for name, operand in signature.inputs.items()}
    inputs: dict[str, Input] = {name: Random(spec) for name, spec in specs.items()}
    for name, descriptor in node["inputs"].entries().items():
        if name not in specs:
            raise descriptor.fault(f"the definition's inputs are: {', '.join(specs)}")
        inputs[name] = read_input(descriptor, specs[name], roots)
    outputs = {name: operand.sized(sizes) for name, operand in signature.outputs.items()}
    return Workload(signature.definition, node["uuid"].text(), axes, inputs, outputs, node.value)


def read_input(node: Node, spec: Spec | None, roots: list[Path]) -> Input:
    """A file is taken from the first of `roots` that has it."""
    kind = "safetensors" if node.get("path") else "scalar" if node.get("value") else "random"
    # A misspelt key must not turn a capture into random values.
    if node.get("type") or (kind == "random" and node.entries()):
        kind = node["type"].choice(("random", "scalar", "safetensors"))
    if kind == "scalar":
        if not isinstance(node["value"].value, int | float):
            raise node["value"].fault("write a number, true or false")
        return Scalar(node["value"].value)
    if kind == "safetensors":
        paths = [root / node["path"].text() for root in roots]
        return Stored(next(filter(Path.exists, paths), paths[0]), node["tensor_key"].text(), spec)
    if spec is None:
        raise node.fault("give a scalar or a safetensors descriptor, as no shape is known")
    return Random(spec)


def read_solutions(root: Path, definitions: Mapping[str, object]) -> list[Solution]:
    solutions: dict[str, Solution] = {}
    for node in map(read_json, files_in(root / "solutions", ".json")):
        name, spec = _new_name(node["name"], solutions), node["spec"]
        sources: dict[str, str] = {}
        for source in node["sources"].items():
            path = PurePosixPath(source["path"].text())
            if path.is_absolute() or ".." in path.parts or str(path) in (".", *sources):
                raise source["path"].fault(
                    "give each source a relative path of its own, without .."
                )
            sources[str(path)] = source["content"].text()
        entry = spec["entry_point"].text().split("::")
        if len(entry) != 2 or str(PurePosixPath(entry[0])) not in sources or not entry[1]:
            raise spec["entry_point"].fault("write FILE::FUNCTION, with a file of sources")
        style, binding = spec.get("destination_passing_style"), spec.get("binding")
        if style and not isinstance(style.value, bool):
            raise style.fault("write true or false")
        needs = spec.get("dependencies")
        solutions[name] = Solution(
            name=name,
            definition=_known_name(node["definition"], definitions),
            author=node["author"].text(),
            language=spec["language"].choice(_LANGUAGES),
            binding=binding.choice(("tvm-ffi", "torch")) if binding else "tvm-ffi",
            sources=sources,
            entry_file=str(PurePosixPath(entry[0])),
            entry_symbol=entry[1],
            dependencies=tuple(each.text() for each in needs.items()) if needs else (),
            takes_outputs=style.value if style else True,
        )
    return list(solutions.values())


def _operand(node: Node, axes: Mapping[str, object]) -> Operand:
    shape = node.get("shape")
    names = tuple(axis.choice(axes) for axis in shape.items()) if shape else None
    return Operand(names, _DTYPES[node["dtype"].choice(_DTYPES)])


def _new_name(node: Node, taken: Mapping[str, object]) -> str:
    if node.text() in taken:
        raise node.fault("another has that too, so change one")
    return node.text()


def _known_name(node: Node, definitions: Mapping[str, object]) -> str:
    if node.text() not in definitions:
        raise node.fault("there is no such definition, so add it or mend the name")
    return node.text()
