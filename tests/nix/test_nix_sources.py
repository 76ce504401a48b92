"""Which files each source's derivation sees. These tests only evaluate."""

from helpers import git
from kernel_kiln.pins.lockfile import empty_lock, lock_text
from kernel_kiln.project.files import HEADER_SUFFIXES
from nix_sources import source_builds
from nix_store import CPU_ROW, CUDA_ROW, with_flake


def test_an_edit_changes_only_the_derivations_that_it_reaches(bare_store, checkout, tiny):
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/*.cpp"')
    tiny.edit("build.toml", '"src/answer.cu"', '"./src/../src/answer.cu", "src/own.h"')
    tiny.write("src/more.cpp", '#include "own.h"')
    tiny.write("src/own.h", "")
    builds = source_builds(bare_store, with_flake(tiny, checkout).root)

    def new_after(*names):
        for name in names:
            path = tiny.root / name
            tiny.write(name, f"{path.read_text() if path.exists() else ''}\n")
        git(tiny.root, "add", "-A")
        before = dict(builds)
        builds.update(source_builds(bare_store, tiny.root))
        return {key for key in builds if builds[key] != before.get(key)}

    assert len(builds) == 5
    tiny.write("kiln.lock", lock_text(empty_lock() | {"mirrors": {"index-url": "http://a"}}))
    unread = ("README.md", "tests/data.h", "torch-ext/tiny/__init__.py", "new/unlisted.cpp")
    assert new_after("kiln.lock", *unread) == set()
    assert new_after("src/answer.cpp") == {(CPU_ROW, "src/answer.cpp")}
    assert new_after("src/own.h") == {(CPU_ROW, "src/more.cpp")}
    assert new_after("src/new.cpp") == {(CPU_ROW, "src/new.cpp")}
    both = {(CPU_ROW, "src/answer.cpp"), (CUDA_ROW, "src/answer.cu")}
    assert new_after("include/value.h") == both
    # It may have the name of one of Torch's headers, and be found in its place.
    assert new_after("include/new.h") == set(builds)


def test_a_source_sees_what_its_includes_may_name(bare_store, checkout, tiny):
    plain = {f"include/plain{suffix}" for suffix in HEADER_SUFFIXES}
    headers = {
        **dict.fromkeys(plain, ""),
        "include/value.h": "",
        "include/same.h": "",
        "src/same.h": "",
        "include/lib/types.h": '#include "loop.h"',
        "include/lib/loop.h": "#include <lib/types.h>",
        "include/lib/Dense": "",
    }
    every = set(headers)
    cases = {
        "#include <torch/types.h>\n// #include SOMETHING\n#include <vector>": set(),
        "".join(f'#include "{name.removeprefix("include/")}"\n' for name in plain): plain,
        '#include "same.h"': {"src/same.h"},
        "#include <same.h>": {"src/same.h", "include/same.h"},
        '#include_next "same.h"': {"src/same.h", "include/same.h"},
        '#include "../include/./same.h"': {"include/same.h"},
        '#include "lib/loop.h"': {"include/lib/loop.h", "include/lib/types.h"},
        '\ufeff#include "same.h"\r\n/**/ # include<value.h>\r\n': {
            "src/same.h",
            "include/value.h",
        },
        '#include "answer.cu"': {"src/answer.cu", "include/value.h"},
        "#include BY_A_MACRO": every,
        '#include \\\n"same.h"': every,
        "#include <alias/types.h>": every,
        "#include <lib/Dense>": every,
        r'asm(".incbin \"table.bin\"");': {*every, "src/table.bin"},
    }
    for name, text in headers.items():
        tiny.write(name, text)
    for index, text in enumerate(cases):
        (tiny.root / f"src/case{index}.cpp").write_bytes(text.encode())
    (tiny.root / "src/table.bin").write_bytes(b"\0\xff")
    (tiny.root / "include/alias").symlink_to("lib")
    (tiny.root / "src/linked.cpp").symlink_to("answer.cu")
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/*.cpp"')
    tiny.edit("build.toml", "cuda-flags = []", 'cuda-flags = ["-include", "plain.h"]')
    builds = source_builds(bare_store, with_flake(tiny, checkout).root)

    for index, (text, expected) in enumerate(cases.items()):
        source = f"src/case{index}.cpp"
        assert builds[CPU_ROW, source].files() == {source, *expected}, text
    assert builds[CPU_ROW, "src/linked.cpp"].files() > {*every, "src/answer.cu"}
    forced = {"src/answer.cu", "include/value.h", "include/plain.h"}
    assert builds[CUDA_ROW, "src/answer.cu"].files() == forced
