"""Building with CMake, Ninja and Make directly."""

import pytest

from helpers import compiled, error_code, error_line, run

pytestmark = pytest.mark.compile

NINJA = ("ninja", "-C", "_cmake_build", "local_install")
CMAKE_BUILD = ("cmake", "--build", "D", "--target", "local_install")


def test_ninja_keeps_the_variant_and_its_id_right(tiny):
    tiny.build()
    first = tiny.id
    tiny.edit("include/value.h", "one", "two", keep_mtime=True)
    assert compiled(tiny.run(*NINJA)) == ["src/answer.cpp"]
    second = tiny.id
    tiny.write("torch-ext/tiny/extra.py", "")
    assert compiled(tiny.run(*NINJA)) == []
    third = tiny.id
    assert (tiny.answer(), len({first, second, third})) == ("two", 3)
    assert f"up to date: build/{tiny.variant().name} ({third})" in tiny.build()


def test_a_folder_keeps_the_settings_that_made_it(tiny):
    tiny.write("include/value.h", "")
    tiny.build(CXXFLAGS="-DVALUE='\"kept\"'")
    tiny.edit("src/answer.cpp", "VALUE", 'VALUE "!"')
    tiny.run(*NINJA)
    assert tiny.answer() == "kept!"


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_plain_cmake_follows_build_toml_and_agrees_with_build_kernel(tiny, generator):
    tiny.run("cmake", "-B", "D", "-G", generator)
    tiny.run(*CMAKE_BUILD)
    assert tiny.answer() == "one"
    tiny.write("src/other.cpp", "const char* answer() { return TEXT; }")
    tiny.edit("build.toml", "src/answer.cpp", "src/other.cpp", keep_mtime=True)
    for word in ("a", "b"):
        flags = f"cxx-flags = ['-DTEXT=\"{word}\"'] #"
        tiny.edit("build.toml", "cxx-flags =", flags, keep_mtime=True)
        assert (compiled(tiny.run(*CMAKE_BUILD)), tiny.answer()) == (["src/other.cpp"], word)
    assert "up to date" in tiny.build()


def test_plain_cmake_takes_a_build_type(tiny):
    tiny.run("cmake", "-B", "D", "-DCMAKE_BUILD_TYPE=Debug")
    tiny.run(*CMAKE_BUILD)
    assert tiny.metadata()["kiln"]["profile"] == "debug"


def test_build_kernel_takes_over_a_folder_that_cmake_made(tiny):
    tiny.run("cmake", "-B", "_cmake_build")
    tiny.build()
    assert "up to date" in tiny.run(*NINJA)


def test_plain_cmake_builds_a_noarch_kernel(noarch):
    noarch.run("cmake", "-B", "D", CXX="no-such-compiler")
    noarch.run(*CMAKE_BUILD)
    assert noarch.metadata("torch-cpu")["name"] == "soft-cap"


def test_plain_cmake_names_an_error_in_build_toml(tiny):
    tiny.edit("build.toml", "license", "licence")
    output = tiny.run("cmake", "-B", "D", status=1)
    assert error_code(output) == "config"
    assert "licence" in output


def test_a_regenerating_ninja_does_not_adopt_the_environment(tiny):
    tiny.build()
    tiny.edit("CMakeLists.txt", "kiln_add_kernel()", "kiln_add_kernel() # edited")
    tiny.run(*NINJA, DEBUG="1")
    assert tiny.metadata()["kiln"]["profile"] == "optimised"


def test_a_copied_folder_does_not_build_the_original(tiny, tmp_path):
    tiny.build()
    run("cp", "-a", tiny.root, tmp_path / "copy")
    output = run(*NINJA, cwd=tmp_path / "copy", status=1)
    assert error_code(output) == "build-folder"
    assert f"{tmp_path}/copy/_cmake_build" in error_line(output)
