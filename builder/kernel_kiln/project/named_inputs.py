"""The files and folders that build.toml names, without which a build fails."""

import os
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.model import Project, Section


def compiled_sections(project: Project) -> list[Section]:
    """Those of every backend that Kiln builds, and the binding."""
    built = () if project.noarch else ("binding", *split_backends(project).built)
    return [each for each in (project.binding, *project.sections) if each.backend in built]


def named_inputs(project: Project) -> list[str]:
    """As they are written. What a generator writes is left out, and only a source may be absent."""
    names = [path for each in project.generators for path in each.input_files(project.root)]
    for section in compiled_sections(project):
        names += [*section.src, *_libraries(project, section)]
    return [name for name in dict.fromkeys(names) if not project.is_generated(name)]


def _libraries(project: Project, section: Section) -> Iterator[str]:
    for name in section.libraries:
        if subproject := project.cmake_libraries.get(name):
            paths = [subproject.path]
        else:
            files = (name.removeprefix(":"), f"lib{name}.so", f"lib{name}.a")
            folders = (folder for folder in section.library_dirs if not folder.startswith("/"))
            paths = [name, *(str(Path(folder, file)) for folder in folders for file in files)]
        exists = os.path.isdir if subproject else os.path.isfile
        yield from (os.path.normpath(path) for path in paths if exists(project.root / path))
