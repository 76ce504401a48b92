"""C and assembly sources, and listed files that are neither."""

import os

import pytest

from helpers import compiled, kiln

pytestmark = pytest.mark.compile

ANSWER = """
    #include <cstdio>
    extern "C" { const char* from_c(); extern const char plain[], preprocessed[]; }
    const char* answer() {
      static char text[99];
      std::snprintf(text, 99, "%s %s %s", from_c(), plain, preprocessed);
      return text;
    }
"""


@pytest.mark.parametrize("cache", ["none", "ccache"])
def test_c_and_assembly_are_compiled_and_tracked(tiny, tmp_path, cache):
    tiny.variables |= {"KILN_CACHE": cache, "CCACHE_DIR": tmp_path / "ccache"}
    tiny.write("src/answer.cpp", ANSWER)
    tiny.write(
        "src/a.c", '#include "value.h"\nconst char* from_c(void) { return VALUE MORE; } int new;'
    )
    tiny.write(
        "src/b.s", '# if this were preprocessed\n.data\n.globl plain\nplain: .include "b.inc"\n'
    )
    tiny.write("include/b.inc", '.incbin "b.bin"\n.byte 0\n')
    tiny.write("include/b.bin", "data")
    tiny.write(
        "src/c.S", '#include "value.h"\n.data\n.globl preprocessed\npreprocessed: .asciz VALUE\n'
    )
    listed = '"src/answer.cpp", "src/a.c", "src/b.s", "src/c.S"]\nc-flags = [\'-DMORE="!"\''
    tiny.edit("build.toml", '"src/answer.cpp"', listed)
    assert "warning" not in tiny.build()
    assert tiny.answer() == "one! data one"

    tiny.edit("include/value.h", "one", "two", keep_mtime=True)
    assert compiled(tiny.build()) == ["src/a.c", "src/c.S"]
    tiny.edit("include/b.bin", "data", "DATA", keep_mtime=True)
    assert compiled(tiny.build()) == ["src/b.s"]
    assert tiny.answer() == "two! DATA two"


def test_no_listed_file_is_dropped_in_silence(tiny):
    """An included C file keeps the meaning that it has for kernel-builder."""
    tiny.write("include/value.h", '#include "../src/part.c"\n#include "table.txt2"')
    tiny.write("src/part.c", "const char* part() { return TEXT; }\n#define VALUE part()")
    tiny.write("include/table.txt2", "")
    for name in ("fast.asm", "old.f90", "made.o", "README.md"):
        tiny.write(f"src/{name}", "")
    tiny.edit("build.toml", "cxx-flags = []", "cxx-flags = ['-DTEXT=\"included\"']")
    listed = (
        '"src/answer.cpp", "src/*.c", "src/*.asm", "src/*.f90", "src/*.o", "src/*.md", "include/*"'
    )
    tiny.edit("build.toml", '"src/answer.cpp"', listed)
    output = tiny.build()
    assert tiny.answer() == "included"
    assert all(name in output for name in ("fast.asm", "old.f90", "made.o"))
    assert not any(name in output for name in ("part.c", "table.txt2", "README.md"))


def test_a_section_for_another_processor_is_left_out(tiny):
    here, other = sorted(("x86_64", "aarch64"), key=lambda name: name != os.uname().machine)
    tiny.write("src/other.cpp", '#include <other_neon.h>\nconst char* answer() { return ""; }')
    section = '[kernel.other]\nlanguage = "cpp-cpu"\ndepends = []\nsrc = ["src/other.cpp"]\n'
    tiny.edit("build.toml", "[kernel.cpu]", f'{section}machines = ["{other}"]\n[kernel.cpu]')
    tiny.edit("build.toml", "[kernel.cpu]", f'[kernel.cpu]\nmachines = ["{here}"]')
    tiny.build()
    assert tiny.answer() == "one"
    assert "duplicate" not in kiln("check", tiny.root)

    tiny.edit("build.toml", f'["{here}"]', f'["{other}"]')
    assert f"no cpu section for {here}" in tiny.build(status=1)
