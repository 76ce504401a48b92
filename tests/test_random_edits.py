"""After any sequence of edits, an incremental build gives what a clean one does."""

import random

import pytest

from helpers import Kernel

pytestmark = pytest.mark.compile

CODE = """\
#include <{header}>
#include <string>
#include "value.h"
#ifndef FLAG
#define FLAG 0
#endif
// Room for more lines.
const char* answer() {{
  static auto text = VALUE + std::to_string(1000 * FLAG + __LINE__) + std::to_string({call});
  return text.c_str();
}}
"""


class Author:
    def __init__(self, kernel, source, seed):
        self.kernel, self.source, self.random = kernel, source, random.Random(seed)
        self.history = []

    def make_edit(self):
        files = (self.source, "include/value.h", "src/value.h", "build.toml")
        paths = [self.kernel.root / name for name in files]
        self.history.append({path: path.exists() and path.read_text() for path in paths})
        edits = [self.header, self.shadow, self.line, self.macro, self.flag, self.typo, self.undo]
        edit = self.random.choice(edits)
        edit(self.random.randrange(1, 1000))
        return edit.__name__

    def header(self, number):
        self.kernel.edit("include/value.h", 'VALUE "', f'VALUE "{number}', keep_date=True)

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
        (1, 12, "tiny", "none", "c10/macros/Macros.h", "0"),
        (2, 12, "tiny", "ccache", "c10/macros/Macros.h", "0"),
        (7, 4, "tiny_cuda", "ccache", "c10/macros/Macros.h", "0"),
        (14, 2, "tiny", "none", "torch/all.h", "at::ones({3}).numel()"),
    ],
)
def test_incremental_equals_clean(request, tmp_path, seed, steps, fixture, cache, header, call):
    kernel = request.getfixturevalue(fixture)
    source = "src/answer.cu" if fixture == "tiny_cuda" else "src/answer.cpp"
    answer = Kernel.answer if (fixture, call) == ("tiny", "0") else lambda built: built.loaded("''")
    plain = dict(kernel.variables)
    kernel.variables |= {"KILN_CACHE": cache, "CCACHE_DIR": tmp_path / "cache"}
    kernel.write(source, CODE.format(header=header, call=call))
    kernel.build()
    author, edits, answers = Author(kernel, source, seed), [], set()
    for step in range(steps):
        edits.append(author.make_edit())
        kernel.build()
        clean = Kernel.copy(kernel.root, tmp_path / f"clean{step}", kernel.python, **plain)
        clean.build()
        expected = answer(clean)
        assert (answer(kernel), kernel.id) == (expected, clean.id), edits
        answers.add(expected)
    assert len(answers) > 1
