"""Which of a kernel's backends Kiln builds."""

from collections.abc import Mapping
from typing import NamedTuple

from kernel_kiln.platforms import BACKEND_TABLE
from kernel_kiln.project.model import Project

COMPILED_BACKENDS = tuple(sorted(BACKEND_TABLE))


class BackendSplit(NamedTuple):
    """A kernel's backends, divided into those that Kiln builds and the rest."""

    built: tuple[str, ...]
    # Each of the others, with the words that name it in a message.
    not_built: Mapping[str, str]


def split_backends(project: Project) -> BackendSplit:
    """A backend is built whole or not at all, so one Rust section rules out its C++ too."""
    not_built = {}
    for backend in () if project.noarch else project.backends:
        own = (section for section in project.sections if section.backend == backend)
        rust = next((section for section in own if section.language.startswith("rust-")), None)
        if backend not in COMPILED_BACKENDS:
            not_built[backend] = backend
        elif rust:
            not_built[backend] = f"{backend} ({rust.title} is Rust)"
    built = tuple(name for name in project.backends if name not in not_built)
    return BackendSplit(built, not_built)
