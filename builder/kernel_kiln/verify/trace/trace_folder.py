"""Read the definitions, workloads, solutions and captures of a FlashInfer Trace folder."""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kernel_kiln.util import KilnError
from kernel_kiln.verify import model
from kernel_kiln.verify.model import Definition, Input, Solution, TensorSpec, Tolerance, Workload
from kernel_kiln.verify.trace.documents import JsonNode, files_in, read_json, read_lines

_FLOATS = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
# From Trace's names to Torch's.
_DTYPES = {name: name for name in (*_FLOATS, "bool", "int64", "int32", "int16", "int8")}
_DTYPES["float4_e2m1"] = "float4_e2m1fn_x2"
_LANGUAGES = ("python", "triton", "tilelang", "cpp", "cuda")
CAPTURES_FORMAT = 1
_CAPTURES = ("captures.jsonl", "results/captures.jsonl")
# The operators for which Trace's own tool has another rule than a match of every element.
_OWN_TOLERANCES = {"moe": Tolerance(atol=1e-2, rtol=1e-2, matched_ratio=0.95)}
_TOLERANCE_KEYS = {"atol": "atol", "rtol": "rtol", "required_matched_ratio": "matched_ratio"}


class Operand(NamedTuple):
    # None stands for a Python scalar.
    axes: tuple[str, ...] | None
    dtype: str

    def sized(self, sizes: Mapping[str, int]) -> TensorSpec:
        shape = None if self.axes is None else tuple(sizes[axis] for axis in self.axes)
        return TensorSpec(shape, self.dtype)


class Signature(NamedTuple):
    """A Trace definition, with the axes and dtypes of its inputs and outputs."""

    definition: Definition
    # None where each workload gives the size.
    axes: Mapping[str, int | None]
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]


def read_signatures(root: Path) -> dict[str, Signature]:
    signatures: dict[str, Signature] = {}
    for node in map(read_json, files_in(root / "definitions", ".json")):
        name = _new_name(node["name"], signatures)
        axes: dict[str, int | None] = {}
        for axis, size in node["axes"].entries().items():
            is_constant = size["type"].choice(("const", "var")) == "const"
            axes[axis] = size["value"].count() if is_constant else None
        inputs, outputs = _operands(node["inputs"], axes), _operands(node["outputs"], axes)
        if not outputs or inputs.keys() & outputs.keys():
            raise node["outputs"].error("give one or more, and none with the name of an input")
        op_type, reference = node["op_type"].text(), node["reference"].text()
        tolerance = read_tolerance(root, name) or _OWN_TOLERANCES.get(op_type, Tolerance())
        definition = Definition(name, op_type, reference, tolerance, op_type == "sampling")
        signatures[name] = Signature(definition, axes, inputs, outputs)
    return signatures


def read_tolerance(root: Path, definition: str) -> Tolerance | None:
    path = root / "tasks" / f"{definition}.json"
    if not path.is_file() or not (node := read_json(path).get("tolerance")):
        return None
    if not isinstance(node.value, dict):
        return Tolerance(node.amount(), node.amount())
    entries = node.entries()
    given = {name: entry for name, entry in entries.items() if entry.value is not None}
    for name, entry in given.items():
        if name not in _TOLERANCE_KEYS:
            raise entry.error(f"remove it: Kiln knows only {', '.join(_TOLERANCE_KEYS)}")
        if name == "required_matched_ratio" and not 0 < entry.amount() <= 1:
            raise entry.error("give a share above 0, and at most 1")
    return Tolerance(**{_TOLERANCE_KEYS[name]: entry.amount() for name, entry in given.items()})


def workload_nodes(
    roots: list[Path], definitions: Mapping[str, object]
) -> Iterator[tuple[str, JsonNode]]:
    """The workloads of the first root that has any, each with the name of its definition."""
    seen: dict[str, set[str]] = {}
    listings = (files_in(root / "workloads", ".jsonl") for root in roots)
    for path in next((files for files in listings if files), []):
        for line in read_lines(path):
            name = _known_name(line["definition"], definitions)
            uuids = seen.setdefault(name, set())
            uuids.add(_new_name(line["workload"]["uuid"], uuids))
            yield name, line["workload"]


def read_workload(node: JsonNode, signature: Signature, roots: list[Path]) -> Workload:
    axes = {name: size.count() for name, size in node["axes"].entries().items()}
    for name, size in node["axes"].entries().items():
        if name not in signature.axes:
            raise size.error(f"the definition's axes are: {', '.join(signature.axes)}")
        if signature.axes[name] not in (None, axes[name]):
            raise size.error(f"remove it, as the definition fixes it at {signature.axes[name]}")
    sizes = {}
    for name, fixed in signature.axes.items():
        sizes[name] = node["axes"][name].count() if fixed is None else fixed
    specs = {name: operand.sized(sizes) for name, operand in signature.inputs.items()}
    inputs: dict[str, Input] = {name: model.Random(spec) for name, spec in specs.items()}
    for name, descriptor in node["inputs"].entries().items():
        if name not in specs:
            raise descriptor.error(f"the definition's inputs are: {', '.join(specs)}")
        inputs[name] = read_input(descriptor, specs[name], roots)
    outputs = {name: operand.sized(sizes) for name, operand in signature.outputs.items()}
    return Workload(signature.definition, node["uuid"].text(), axes, inputs, outputs, node.value)


def read_input(node: JsonNode, spec: TensorSpec | None, roots: list[Path]) -> Input:
    """A file is taken from the first of `roots` that has it."""
    kind = "scalar" if node.get("value") else "random"
    if node.get("path"):
        kind = "safetensors"
    # A misspelt key must not turn a capture into random values.
    if node.get("type") or (kind == "random" and node.entries()):
        kind = node["type"].choice(("random", "scalar", "safetensors"))
    if kind == "scalar":
        if not isinstance(node["value"].value, int | float):
            raise node["value"].error("write a number, true or false")
        return model.Scalar(node["value"].value)
    if kind == "safetensors":
        paths = [root / node["path"].text() for root in roots]
        path = next(filter(Path.exists, paths), paths[0])
        return model.Stored(path, node["tensor_key"].text(), spec)
    if spec is None:
        raise node.error("give a scalar or a safetensors descriptor, as no shape is known")
    return model.Random(spec)


def read_solutions(root: Path, definitions: Mapping[str, object]) -> list[Solution]:
    solutions: dict[str, Solution] = {}
    for node in map(read_json, files_in(root / "solutions", ".json")):
        name, spec = _new_name(node["name"], solutions), node["spec"]
        sources: dict[str, str] = {}
        for source in node["sources"].items():
            path = PurePosixPath(source["path"].text())
            if path.is_absolute() or ".." in path.parts or str(path) in (".", *sources):
                raise source["path"].error("give each source its own relative path, without ..")
            sources[str(path)] = source["content"].text()
        entry = spec["entry_point"].text().split("::")
        if len(entry) != 2 or str(PurePosixPath(entry[0])) not in sources or not entry[1]:
            raise spec["entry_point"].error("write FILE::FUNCTION, with a file of sources")
        style, binding = spec.get("destination_passing_style"), spec.get("binding")
        if style and not isinstance(style.value, bool):
            raise style.error("write true or false")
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


def captures_file(root: Path) -> Path:
    """It names the outputs that a real run gave for each workload."""
    return next(filter(Path.is_file, (root / place for place in _CAPTURES)), root / _CAPTURES[0])


def read_captures(root: Path) -> dict[str, model.Capture]:
    path = captures_file(root)
    if not path.is_file():
        hint = "record one, name its folder with --capture-root, or use --compare-to reference"
        raise KilnError(f"{root} has neither {' nor '.join(_CAPTURES)}; {hint}", "bad-trace")
    captures: dict[str, model.Capture] = {}
    for row in read_lines(path):
        if (version := row.get("format")) and version.count() > CAPTURES_FORMAT:
            raise version.error("a later Kiln wrote it, so upgrade")
        if (uuid := row["uuid"].text()) in captures:
            raise row["uuid"].error("an earlier row has that too, so remove one")
        expected = row["expected_output"]
        entries = expected.entries()
        if all(isinstance(each.value, dict) for each in entries.values()):
            captures[uuid] = {name: _read_output(node, root) for name, node in entries.items()}
        else:
            captures[uuid] = _read_output(expected, root)
    return captures


def _read_output(node: JsonNode, root: Path) -> model.Stored:
    stored = read_input(node, None, [root])
    if not isinstance(stored, model.Stored):
        raise node.error("write a safetensors descriptor")
    return stored


def _operands(node: JsonNode, axes: Mapping[str, object]) -> dict[str, Operand]:
    operands = {}
    for name, operand in node.entries().items():
        shape = operand.get("shape")
        names = tuple(axis.choice(axes) for axis in shape.items()) if shape else None
        operands[name] = Operand(names, _DTYPES[operand["dtype"].choice(_DTYPES)])
    return operands


def _new_name(node: JsonNode, taken: Container[str]) -> str:
    if node.text() in taken:
        raise node.error("that name is used twice, so change one")
    return node.text()


def _known_name(node: JsonNode, definitions: Mapping[str, object]) -> str:
    if node.text() not in definitions:
        raise node.error("there is no such definition, so add it or fix the name")
    return node.text()
