"""Wildcards in `src`."""

import pytest

from helpers import compiled, error_code, error_line
from kernel_kiln.project.files import check_sources
from kernel_kiln.project.reader import read_project
from kernel_kiln.util.diagnostics import KilnError

FILES = [
    "top.cpp",
    "a/one.cpp",
    "a/é.cpp",
    "a/one.cu",
    "a/b/two.cpp",
    "a/tests/three.cpp",
    "a/[x]/four.cpp",
    "a/.#one.cpp",
    "a/out/CMakeCache.txt",
    "a/out/probe.cpp",
    "tests/five.cpp",
    "build/old.cpp",
    "_cmake_build_debug/stamp.cpp",
]
IN_A = ["a/[x]/four.cpp", "a/b/two.cpp", "a/one.cpp", "a/tests/three.cpp", "a/é.cpp"]


def with_src(kernel, *entries):
    kernel.edit("build.toml", '["src/answer.cpp"]', str(list(entries)))
    return read_project(kernel.root)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a/*.cpp", ["a/one.cpp", "a/é.cpp"]),
        ("./a//?.cpp", ["a/é.cpp"]),
        ("a/**/*.cpp", IN_A),
        ("a/**", sorted([*IN_A, "a/one.cu"])),
        ("**/" * 30 + "*.cpp", [*IN_A, "src/answer.cpp", "top.cpp", "torch-ext/report.cpp"]),
        ("a/[x]/*", ["a/[x]/four.cpp"]),
        ("*/[x*/*", ["a/[x]/four.cpp"]),
        ("tests/*.cpp", ["tests/five.cpp"]),
    ],
)
def test_what_a_pattern_matches(tiny, pattern, expected):
    for name in FILES:
        tiny.write(name, "")
    (tiny.root / "a/b/loop").symlink_to("..")
    assert list(with_src(tiny, pattern).sections[0].src) == expected


def test_a_file_with_a_star_in_its_name_is_no_pattern(tiny):
    tiny.write("src/*.cpp", "")
    assert with_src(tiny, "src/*.cpp").sections[0].src == ("src/*.cpp",)


@pytest.mark.parametrize(
    ("pattern", "code", "fact"),
    [
        ("*.cu", "missing-source", "'**/*.cu'"),
        ("src/*.hip", "missing-source", "'src/*.hip'"),
        ("/*/src/*.cpp", "config", "relative"),
        ("*.cc", "config", "'-o.cc'"),
    ],
)
def test_a_bad_pattern_is_named_on_its_own_line(tiny, pattern, code, fact):
    tiny.write("-o.cc", "")
    tiny.edit("build.toml", '["src/answer.cpp"]', f'[\n"src/answer.*",\n"{pattern}",\n]')
    line = (tiny.root / "build.toml").read_text().splitlines().index(f'"{pattern}",') + 1
    project = read_project(tiny.root)
    with pytest.raises(KilnError) as error:
        check_sources(project, project.sections)
    assert f"build.toml:{line}: kernel.cpu.src" in str(error.value)
    assert error.value.diagnostic.code == code
    assert fact in str(error.value)
    assert ("**" in str(error.value)) == ("**" in fact)


@pytest.mark.parametrize(
    ("pattern", "link"),
    [("src/*.cpp", "src/more.cpp"), ("src/**", "src/vendor"), ("*/answer.cpp", "vendor")],
)
def test_a_link_to_nothing_is_not_passed_over(tiny, pattern, link):
    (tiny.root / link).symlink_to("../../outside")
    project = with_src(tiny, pattern)
    with pytest.raises(KilnError, match=f"'{link}'.*link") as error:
        check_sources(project, project.sections)
    assert error.value.diagnostic.code == "missing-source"


def test_the_link_that_a_build_leaves_is_no_input(tiny):
    before = with_src(tiny, "**")
    (tiny.root / "compile_commands.json").symlink_to("_cmake_build/compile_commands.json")
    assert read_project(tiny.root).fingerprint == before.fingerprint


@pytest.mark.compile
def test_a_file_that_comes_or_goes_changes_the_build(tiny):
    with_src(tiny, "src/*.cpp")
    tiny.build()
    first = tiny.id
    tiny.write("tests/test_it.py", "def test_it(): pass")
    tiny.write("src/more.cpp", '#include <cstdio>\nstatic int said = std::printf("+");')
    assert "patterns match" in tiny.run(tiny.python, "-m", "pytest", status=None)
    assert compiled(tiny.run("ninja", "-C", "_cmake_build", "local_install")) == ["src/more.cpp"]
    assert "+" in tiny.answer()
    (tiny.root / "src/more.cpp").unlink()
    tiny.build()
    assert (tiny.id, tiny.answer()) == (first, "one")
    (tiny.root / "src/answer.cpp").unlink()
    output = tiny.build(status=1)
    assert error_code(output) == "missing-source"
    assert "'src/*.cpp'" in error_line(output)
