"""What a kernel's CMakeLists.txt adds to Kiln's two targets, from CMake's file API."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.util import STATE_FOLDER, KilnError, resources, storage

LIBRARY_TARGET = "kiln_library"
_KILNS_FOLDERS = (resources.CMAKE, resources.PACKAGE)
_API = ".cmake/api/v1"
_CODE_SUFFIXES = (*LANGUAGES, ".c", ".s", ".S", ".asm", ".C", ".c++")
# With these, a script's result depends on more than the scripts that CMake reports.
_READS_SURROUNDINGS = re.compile(
    r"""\b(?:execute_process|aux_source_directory)\s*\(
      | \bfile\s*\(\s*(?:GLOB|READ|STRINGS|SIZE|TIMESTAMP|COPY|MD5|SHA|ARCHIVE_EXTRACT)
      | \b(?:EXISTS|IS_DIRECTORY)\s | \bENV\{""",
    re.VERBOSE | re.IGNORECASE,
)


class Additions(TypedDict):
    # The scripts and archives that CMake read, relative to the project if inside it.
    scripts: list[str]
    # Whether any of them is not as Kiln wrote it.
    is_extended: bool
    # Whether CMake must run for every build, since no list of files covers what they read.
    is_volatile: bool
    # What the objects' target compiles beside the sources of build.toml.
    sources: list[str]


def objects_target(backend: str) -> str:
    return f"kiln_{backend}_objects"


def request(folder: Path) -> None:
    for query in ("cmakeFiles-v1", "codemodel-v2"):
        storage.write_if_changed(folder / _API / "query" / query, "")


def read_additions(root: Path, folder: Path, backend: str, listed: list[str]) -> Additions:
    """Read CMake's reply, and refuse what Kiln cannot keep up to date."""
    replies = folder / _API / "reply"
    index = storage.load(max(replies.glob("index-*.json")))

    def load(reference: dict[str, str]) -> Any:
        return storage.load(replies / reference["jsonFile"])

    inputs = load(index["reply"]["cmakeFiles-v1"])["inputs"]
    scripts = {e["path"] for e in inputs if not (e.get("isCMake") or e.get("isGenerated"))}
    (configuration,) = load(index["reply"]["codemodel-v2"])["configurations"]
    targets = {target["name"]: target for target in configuration["targets"]}
    objects, library = load(targets[objects_target(backend)]), load(targets[LIBRARY_TARGET])
    if "Ninja" not in index["cmake"]["generator"]["name"]:
        _require_nothing_to_run(objects, library)
    added_text = "\n".join(_added_lines(root, scripts))
    known = {os.path.normpath(root / source) for source in listed}
    added = [s for s in objects["sources"] if os.path.normpath(root / s["path"]) not in known]
    return Additions(
        scripts=sorted({*scripts, *_local_archives(folder)}),
        is_extended=bool(added_text),
        is_volatile=bool(_READS_SURROUNDINGS.search(added_text)),
        sources=_compiled_sources(objects, added),
    )


def is_archive(path: str) -> bool:
    return bool(re.search(r"\.(tar(\.\w+)?|t[bgx]z2?|zip|7z)$", path))


def _local_archives(folder: Path) -> list[str]:
    """FetchContent copies what a local URL names only once."""
    notes = [*folder.glob("_deps/*-subbuild/*/src/*-stamp/*-urlinfo.txt")]
    notes += folder.glob("CMakeFiles/fc-stamp/*/*-urlinfo.txt")
    texts = "\n".join(note.read_text(errors="replace") for note in notes)
    paths = re.findall(r"(?m)^url\(s\)=(?:file://)?(/.*)", texts)
    if folders := [path for path in paths if Path(path).is_dir()]:
        problem = f"FetchContent copies {folders[0]} only once, so Kiln would miss edits to it"
        raise KilnError(f"{problem}; write SOURCE_DIR in place of URL", "cmake-addition")
    return paths


def _added_lines(root: Path, scripts: Iterable[str]) -> Iterable[str]:
    template = (resources.TEMPLATES / "pyproject/CMakeLists.txt").read_text().splitlines()
    kilns = {line.strip() for line in template}
    for script in scripts:
        if not any(map((root / script).resolve().is_relative_to, _KILNS_FOLDERS)):
            lines = map(str.strip, (root / script).read_text(errors="replace").splitlines())
            yield from (line for line in lines if line not in kilns and not line.startswith("#"))


def _compiled_sources(objects: Any, added: list[Any]) -> list[str]:
    compiled = []
    for source in added:
        path, is_compiled = source["path"], "compileGroupIndex" in source
        if Path(path).name.startswith("cmake_pch."):
            raise KilnError(
                f"CMakeLists.txt calls target_precompile_headers on {objects['name']}, whose "
                "headers Kiln precompiles itself; remove that, and include them with `-include`",
                "cmake-addition",
            )
        if is_compiled and Path(path).suffix in LANGUAGES:
            compiled.append(path)
        elif path.endswith(".cu"):
            problem = f"CMakeLists.txt adds {path}, and this build does not use nvcc"
            fix = "add it only `if(KILN_NVCC)`, and list at least one .cu file in build.toml"
            raise KilnError(f"{problem}; {fix}", "cmake-addition")
        elif is_compiled or path.endswith(_CODE_SUFFIXES):
            raise KilnError(
                f"CMakeLists.txt adds {path} to {objects['name']}, which takes only "
                f"{', '.join(LANGUAGES)}; list it in build.toml, or add it to {LIBRARY_TARGET}",
                "cmake-addition",
            )
    return compiled


def _require_nothing_to_run(objects: Any, library: Any) -> None:
    """Only Ninja can list the inputs of a command."""
    names = [
        needed["id"].partition("::")[0]
        for target in (objects, library)
        for needed in target.get("dependencies", ())
    ]
    names += [source["path"] for source in objects["sources"] if source.get("isGenerated")]
    names += [source["path"] for source in library["sources"] if STATE_FOLDER not in source["path"]]
    if names:
        raise KilnError(
            f"the library depends on {names[0]}, which Kiln can keep up to date only with Ninja; "
            "run `cmake --fresh -G Ninja`, or `python setup.py build_kernel`",
            "cmake-addition",
        )
