"""Name what the old project could build, and the draft does not."""

import re
from collections.abc import Collection
from pathlib import Path

from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.files import list_files
from kernel_kiln.util import some_of

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".m", ".metal", ".mm", ".sycl")
# What shows a backend in a source's path, and in the code of setup.py.
_BACKENDS = {
    "Metal": (r"\.(mm?|metal)$|(\b|_)(mps|metal)(\b|_)", r"\bmps\b"),
    "XPU": (r"(\b|_)(sycl|xpu)(\b|_)", r"\bxpu\b|SyclExtension"),
    "ROCm": (r"(\b|_)(hip|rocm)(\b|_)", r"version\.hip|ROCM_HOME|IS_HIP_EXTENSION"),
}


def report_left_out(copy: Path, copied: Collection[str], todos: Todos) -> None:
    unused = [path for path in list_files(copy, (), _SOURCES) if path not in copied]
    script = "\n".join(todos.script_code)
    for backend, (in_path, in_script) in _BACKENDS.items():
        sources = [path for path in unused if re.search(in_path, path.lower())]
        unused = [path for path in unused if path not in sources]
        if sources or re.search(in_script, script):
            what = f", with {some_of(sources)}" if sources else ""
            todos.note(f"Kiln does not compile for {backend}, so that backend is left out{what}")
    for path in unused:
        # A C file may have been copied as C++.
        if re.search(rf"[\"']{re.escape(path)}[\"']", script) and f"{path}pp" not in copied:
            text = f"setup.py names {path}, but did not build it here; if the kernel needs it,"
            fix = "set what turns it on and draft again, or copy it in and add it to src"
            todos.in_setup(1, f"{text} {fix}", near=path)
