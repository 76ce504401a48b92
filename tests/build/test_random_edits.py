"""After any sequence of edits, an incremental build gives what a clean one does."""

import random

import pytest

from helpers import Kernel, run, script

pytestmark = pytest.mark.compile

CODE = """\
#include <{header}>
#include <string>
#include <far.h>
#include "value.h"
#ifndef FLAG
#define FLAG 0
#endif
// Room for more lines.
#ifdef __CUDACC__
__global__ void fill(int* out) {{
  *out = FLAG;
}}
#endif
__attribute__((weak)) int added();
const char* answer() {{
  static auto text = VALUE + std::to_string(1000 * FLAG + __LINE__) + std::to_string({call})
      + FAR + std::to_string(added ? added() : 0);
  return text.c_str();
}}
"""


# If a file named `armed` is there, it replaces value.h just before the compiler reads anything.
SAVING_COMPILER = """\
    case "$*" in *answer.*) mv {folder}/armed include/value.h 2>/dev/null ;; esac
    exec g++ "$@"
"""
ADDITIONS = [
    "",
    "target_sources(${KILN_OBJECTS} PRIVATE added.cpp)\n",
    "add_library(o OBJECT added.cpp)\ntarget_link_libraries(${KILN_LIBRARY} PRIVATE o)\n",
]


class Author:
    """Makes random edits to a kernel, and to the headers outside it."""

    def __init__(self, kernel, source, seed):
        self.kernel, self.source, self.random = kernel, source, random.Random(seed)
        self.history, self.waiting = [], []
        self.outside = kernel.root.parent
        self.lists = (kernel.root / "CMakeLists.txt").read_text()
        compiler = script(self.outside / "g++", SAVING_COMPILER.format(folder=self.outside))
        searched = f"{self.outside}/first:{self.outside}/current"
        kernel.variables |= {"CXX": compiler, "CPLUS_INCLUDE_PATH": searched}
        kernel.write("added.cpp", "int added() { return 1; }")
        self.link(0)

    def make_edit(self):
        files = (self.source, "include/value.h", "src/value.h", "build.toml")
        paths = [self.kernel.root / name for name in (*files, "CMakeLists.txt", "added.cpp")]
        self.history.append({path: path.exists() and path.read_text() for path in paths})
        # Each kind has its turn before any comes again.
        if not self.waiting:
            self.waiting = [self.header, self.shadow, self.line, self.macro, self.flag, self.typo]
            self.waiting += [self.undo, self.race, self.link, self.install, self.cmake, self.added]
            self.random.shuffle(self.waiting)
        edit = self.waiting.pop()
        edit(self.random.randrange(1, 1000))
        return edit.__name__

    def edit_device_code(self):
        """In its line, or with a new one."""
        number, space = self.random.randrange(1000), self.random.choice(" \n")
        self.kernel.edit(self.source, "*out =", f"*out = {number} +{space}")

    def race(self, number):
        """Save during a compile, and then undo that save."""
        self.header(number)
        self.line(number)
        kept = (self.kernel.root / "include/value.h").read_text()
        (self.outside / "armed").write_text('#define VALUE "undone"')
        self.kernel.build()
        assert not (self.outside / "armed").exists()
        self.kernel.write("include/value.h", kept)

    def link(self, number):
        (self.outside / str(number)).mkdir(exist_ok=True)
        (self.outside / f"{number}/far.h").write_text(f'#define FAR "{number}"')
        run("ln", "-sfn", number, self.outside / "current")

    def install(self, number):
        path = self.outside / "first/far.h"
        path.parent.mkdir(exist_ok=True)
        path.unlink() if path.exists() else path.write_text(f'#define FAR "first{number}"')

    def cmake(self, _):
        now = (self.kernel.root / "CMakeLists.txt").read_text()
        others = [self.lists + text for text in ADDITIONS if self.lists + text != now]
        self.kernel.write("CMakeLists.txt", self.random.choice(others))

    def added(self, number):
        self.kernel.edit("added.cpp", "return ", f"return {number} + ", keep_mtime=True)

    def header(self, number):
        self.kernel.edit("include/value.h", 'VALUE "', f'VALUE "{number}', keep_mtime=True)

    def shadow(self, number):
        path = self.kernel.root / "src/value.h"
        path.unlink() if path.exists() else path.write_text(f'#define VALUE "near{number}"')

    def line(self, _):
        self.kernel.edit(self.source, "// Room", "\n// Room")

    def macro(self, number):
        text = (self.kernel.root / self.source).read_text()
        self.kernel.write(self.source, f"#ifndef FLAG\n#define FLAG {number}\n#endif\n{text}")

    def flag(self, number):
        self.kernel.edit("build.toml", "-flags = [", f'-flags = ["-DFLAG={number}", "-w", ')

    def typo(self, number):
        self.kernel.edit(self.source, "return text", "return txet")
        self.kernel.build(status=1)
        self.kernel.edit(self.source, "return txet", "return text")
        self.line(number)

    def undo(self, _):
        for path, text in self.random.choice(self.history).items():
            path.write_text(text) if text else path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("seed", "steps", "fixture", "cache", "header", "call"),
    [
        pytest.param(1, 12, "tiny", "none", "c10/macros/Macros.h", "0", marks=pytest.mark.extended),
        (2, 12, "tiny", "ccache", "c10/macros/Macros.h", "0"),
        pytest.param(
            16, 4, "tiny_cuda", "ccache", "c10/macros/Macros.h", "0", marks=pytest.mark.extended
        ),
        pytest.param(
            21,
            2,
            "tiny",
            "none",
            "torch/all.h",
            "at::ones({3}).numel()",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_incremental_equals_clean(request, tmp_path, seed, steps, fixture, cache, header, call):
    kernel = request.getfixturevalue(fixture)
    source = "src/answer.cu" if fixture == "tiny_cuda" else "src/answer.cpp"
    answer = Kernel.answer if (fixture, call) == ("tiny", "0") else lambda built: built.loaded("''")
    author, edits, answers = Author(kernel, source, seed), [], set()
    plain, skips = dict(kernel.variables), 0
    kernel.variables |= {"KILN_CACHE": cache, "CCACHE_DIR": tmp_path / "cache"}
    # So that headers are being precompiled while the edits go on.
    kernel.variables["KILN_NO_BACKGROUND"] = None
    kernel.write(source, CODE.format(header=header, call=call))
    kernel.build()
    for step in range(steps):
        edits.append(author.make_edit())
        kernel.build()
        if fixture == "tiny_cuda":
            author.edit_device_code()
            skips += "reused host code" in kernel.build("--explain")
        clean = Kernel.copy(kernel.root, tmp_path / f"clean{step}", kernel.python, **plain)
        clean.build()
        expected = answer(clean)
        assert (answer(kernel), kernel.id) == (expected, clean.id), edits
        assert kernel.library.read_bytes() == clean.library.read_bytes(), edits
        answers.add(expected)
    assert len(answers) > 1
    assert skips or fixture != "tiny_cuda"
