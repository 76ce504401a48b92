"""Find the ops that the kernel's Python may implement."""

import re

from kernel_kiln.project.files import list_files
from kernel_kiln.project.model import Project

# The first argument names the op, in one of many ways.
_IMPLEMENTS = re.compile(r"\b(?:impl|register_kernel)\(\s*([^,\n]*)")


def implemented_in_python(project: Project) -> set[str]:
    """Each word that may name such an op, with and without an overload's name."""
    words: set[str] = set()
    for path in list_files(project.package, (), (".py",)) if project.package.is_dir() else ():
        text = (project.package / path).read_text(errors="replace")
        for argument in _IMPLEMENTS.findall(text):
            parts = re.findall(r"\w+", argument)
            words.update(parts, [".".join(parts[-2:])])
    return words
