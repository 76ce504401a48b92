"""Sources and headers that lie outside the kernel's folder, in development builds."""

import shutil

import pytest

from helpers import REPO, Kernel, compiled
from kernel_kiln.project.files import list_headers
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing.freshness import require_fresh
from kernel_kiln.util import KilnError
from sharing import share


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("shared") / "repository/tiny"
    kernel = share(Kernel.copy(REPO / "tests/support/kernels/tiny", root))
    kernel.build()
    return kernel


@pytest.fixture
def copy(built, tmp_path):
    """A copy of the whole repository, with its build folder."""
    top = shutil.copytree(built.root.parent, tmp_path / "deeper/copy", symlinks=True)
    return Kernel(top / "tiny")


@pytest.mark.compile
def test_a_clean_build_elsewhere_gives_the_same_library(built, copy):
    assert built.answer() == "abcd"
    assert compiled(built.build()) == []
    for name in ("build", "_cmake_build"):
        shutil.rmtree(copy.root / name)
    assert "../common/shared.cpp" in compiled(copy.build())
    assert copy.id == built.id
    assert copy.library.read_bytes() == built.library.read_bytes()


@pytest.mark.compile
def test_a_copy_follows_its_own_shared_files(copy):
    require_fresh(read_project(copy.root), copy.variant())
    for name, old, answer in [
        ("../include/by_include.h", "a", "Abcd"),
        ("../library/by_library.h", "b", "ABcd"),
        ("../common/by_path.h", "c", "ABCd"),
        ("../far/beyond.h", "d", "ABCD"),
    ]:
        copy.edit(name, f'"{old}"', f'"{old.upper()}"', keep_mtime=True)
        with pytest.raises(KilnError, match=f"{name.rpartition('/')[2]} changed"):
            require_fresh(read_project(copy.root), copy.variant())
        copy.build()
        assert copy.answer() == answer
    copy.write("../common/more.cpp", "")
    assert compiled(copy.build()) == ["../common/more.cpp"]


def test_a_path_that_comes_back_into_the_kernel_names_its_own_file(tiny):
    tiny.edit("build.toml", '"src/answer.cpp"', '"../tiny/src/answer.cpp", "../*/src/*.cpp"')
    assert set(read_project(tiny.root).sections[0].src) == {"src/answer.cpp"}


def test_a_search_of_the_folder_above_leaves_out_kernels_and_builds(tiny):
    for name in ("common/a.h", "other/build.toml", "other/b.h", "build/c.h"):
        tiny.write(f"../{name}", "")
    assert list_headers(tiny.root, [".."]) == ["../common/a.h", "include/value.h"]
    assert "../other/b.h" in list_headers(tiny.root, ["../other"])
