"""The commands that CMakeLists.txt adds on the way to the library, as Ninja knows them."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple, TypedDict

from kernel_kiln.compile.cmake.additions import LIBRARY_TARGET, objects_target
from kernel_kiln.util import STATE_FOLDER, BuildState, KilnError, storage
from kernel_kiln.util.process import capture

_EXTERNAL_PROJECT = re.compile(r"(?:^|/)([^/]+)-stamp/(?:\w+/)?\1-(?:mkdir|build|configure)$")
# In the list of outputs, `$` escapes the next character.
_STATEMENT = re.compile(r"^build (?P<outputs>(?:\$.|[^:$\n])*): (?P<rule>\S+).*", re.MULTILINE)
_OWN_OBJECT = re.compile(
    rf"CMakeFiles/{LIBRARY_TARGET}\.dir/(.*/)?{STATE_FOLDER}/(stamp|module)\.cpp\.o"
)


class Step(TypedDict):
    command: str
    inputs: list[str]


class Graph(TypedDict):
    """Paths are relative to the build folder, or absolute."""

    # By output. Neither the link nor the compiles of Kiln's own sources are among them.
    steps: dict[str, Step]
    # The files that the link, and those compiles, are declared to depend on beside Kiln's own.
    link: Step
    compile_inputs: list[str]


class _Edge(NamedTuple):
    rule: str
    explicit: list[str]
    implicit: list[str]
    order_only: list[str]


def read_graph(ninja: str, folder: Path, backend: str) -> Graph:
    edges = _edges_to(ninja, folder, [LIBRARY_TARGET, objects_target(backend)])
    listing = json.loads(capture([ninja, "-C", folder, "-t", "compdb", "-x"]))
    commands = {entry["output"]: entry["command"] for entry in listing}

    def files(paths: list[str]) -> list[str]:
        """A phony name stands for its own inputs."""
        found = []
        for path in paths:
            edge = edges.get(path)
            is_alias = edge is not None and edge.rule == "phony"
            found += files(edge.explicit + edge.implicit) if edge and is_alias else [path]
        return found

    graph = Graph(steps={}, link=Step(command="", inputs=[]), compile_inputs=[])
    for output, edge in edges.items():
        if project := _EXTERNAL_PROJECT.search(output):
            raise KilnError(
                f"the library depends on the ExternalProject {project[1]}, whose sources Kiln "
                "cannot track; use add_subdirectory or FetchContent, or link a prebuilt library",
                "cmake-addition",
            )
        step = Step(command=commands.get(output, ""), inputs=files(edge.explicit + edge.implicit))
        if output == f"kiln_{backend}.so":
            step["inputs"] = [path for path in step["inputs"] if not _OWN_OBJECT.fullmatch(path)]
            graph["link"] = step
        elif output.startswith(f"CMakeFiles/{objects_target(backend)}.dir/"):
            graph["compile_inputs"] += files(edge.implicit)
        elif edge.rule != "phony" and not _OWN_OBJECT.fullmatch(output):
            # That listing leaves out a command with no inputs, and all outputs but the first.
            if not step["command"]:
                step["command"] = capture([ninja, "-C", folder, "-t", "commands", "-s", output])
            graph["steps"][output] = step
    return graph


def write_own_manifest(folder: Path, backend: str) -> Path:
    """Copy build.ninja with nothing to do for the added steps, for Kiln's compiles and its link.

    By their times, Ninja would run some of those again, after their results have entered the id.
    """

    def without_added_step(statement: re.Match[str]) -> str:
        output = statement["outputs"].split(" ")[0]
        is_own = (
            statement["rule"] == "phony"
            or output == f"kiln_{backend}.so"
            or output.startswith(f"CMakeFiles/{objects_target(backend)}.dir/")
            or _OWN_OBJECT.fullmatch(statement["outputs"])
        )
        return statement[0] if is_own else f"build {statement['outputs']}: phony"

    path = BuildState(folder).own_manifest(backend)
    manifest = os.fsdecode((folder / "build.ninja").read_bytes())
    storage.write_if_changed(path, _STATEMENT.sub(without_added_step, manifest))
    return path


def discovered_inputs(ninja: str, folder: Path, outputs: list[str]) -> dict[str, list[str]]:
    """The files that each command listed in its dependency file, when it last ran."""
    found: dict[str, list[str]] = {}
    paths: list[str] = []
    for line in capture([ninja, "-C", folder, "-t", "deps", *outputs]).splitlines():
        if line.startswith("    "):
            paths.append(line[4:])
        elif line:
            paths = found.setdefault(re.sub(r": (#deps|deps not found).*", "", line), [])
    return found


def _edges_to(ninja: str, folder: Path, targets: list[str]) -> dict[str, _Edge]:
    """Every edge that `targets` need, by output."""
    edges: dict[str, _Edge] = {}
    seen = set(targets)
    while targets:
        found = _query(ninja, folder, targets)
        edges |= found
        needed = {path for edge in found.values() for paths in edge[1:] for path in paths}
        targets = sorted(os.path.normpath(path) for path in needed - seen)
        seen |= needed
    return edges


def _query(ninja: str, folder: Path, targets: list[str]) -> dict[str, _Edge]:
    edges = {}
    output, edge = "", None
    for line in capture([ninja, "-C", folder, "-t", "query", *targets]).splitlines():
        if not line.startswith(" "):
            output, edge = line.removesuffix(":"), None
        elif line.startswith("  input: "):
            edge = edges[output] = _Edge(line.removeprefix("  input: "), [], [], [])
        elif not line.startswith("    "):
            edge = None
        elif edge and line.startswith("    || "):
            edge.order_only.append(line.removeprefix("    || "))
        elif edge and line.startswith("    | "):
            edge.implicit.append(line.removeprefix("    | "))
        elif edge:
            edge.explicit.append(line.removeprefix("    "))
    return edges
