"""Kernels that share a repository, under Nix."""

import shutil

import pytest

from helpers import REPO, Kernel, compiled, error_code, error_line, git, run
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing.freshness import require_fresh
from kernel_kiln.util import KilnError
from nix_sources import last_steps, source_builds
from nix_store import (
    CPU_ROW,
    CURRENT_NIX,
    KILN,
    OLD_NIX,
    commit_all,
    empty_store,
    nix_error_code,
    write_flake,
)
from sharing import share, verdicts

pytestmark = pytest.mark.nix

SHARED = {
    *("common/by_path.h", "common/shared.cpp", "far/beyond.h", "far/target/by_link.h"),
    *("include/by_include.h", "library/by_library.h"),
}


@pytest.fixture(
    params=[CURRENT_NIX, pytest.param(OLD_NIX, marks=pytest.mark.extended)], ids=["current", "old"]
)
def any_nix(request, tmp_path_factory, checkout):
    folder = tmp_path_factory.mktemp("nix")
    with empty_store(folder, checkout, sandbox=True, tools=request.param) as store:
        yield store


def add_kernel(top, name):
    kernel = Kernel.copy(REPO / "tests/support/kernels/tiny", top / name)
    kernel.edit("build.toml", '"tiny"', f'"{name}"')
    kernel.edit("build.toml", '["cpu", "cuda"]', '["cpu"]')
    (kernel.root / "torch-ext/tiny").rename(kernel.root / "torch-ext" / name)
    return kernel


def shared_by(name, steps):
    return {file for file in steps[name].files if not file.startswith(f"{name}/")}


def test_an_edit_reaches_only_the_kernels_that_read_the_file(any_nix, checkout, tmp_path):
    top = Kernel(tmp_path / "top")
    first, _ = share(add_kernel(top.root, "first")), add_kernel(top.root, "second")
    # A link's target is known by its content, which this only resembles.
    top.write("second/like/by_link.h", "")
    top.write("README.md", "")
    write_flake(top, checkout)
    commit_all(top.root)
    steps = last_steps(any_nix, top.root)
    assert (shared_by("first", steps), shared_by("second", steps)) == (SHARED, set())

    def built_again(*names):
        for name in names:
            top.write(name, "// Edited.")
        git(top.root, "add", "-A")
        before = dict(steps)
        steps.update(last_steps(any_nix, top.root))
        return {name for name in steps if steps[name].out != before[name].out}

    assert built_again("README.md", "common/notes.md", "unused/a.h") == set()
    assert built_again("second/src/answer.cpp", "second/like/by_link.h") == {"second"}
    assert built_again("far/beyond.h") == {"first"}
    # A flake in the kernel's own folder sees the same.
    write_flake(first, checkout)
    commit_all(top.root)
    assert shared_by("first", last_steps(any_nix, first.root)) == SHARED
    builds = source_builds(any_nix, first.root)
    assert builds[CPU_ROW, "../common/shared.cpp"].files() >= {"common/shared.cpp"}
    assert "common/by_path.h" not in builds[CPU_ROW, "../common/shared.cpp"].files()
    assert set(last_steps(any_nix, top.root, "kernelBundle.second")) == {"second"}


def test_each_way_of_naming_a_shared_file_brings_it(any_nix, checkout, tmp_path):
    kernel, other = add_kernel(tmp_path, "first"), add_kernel(tmp_path, "second")
    wanted = {
        "by_flag/forced.h": '#include "../by_flag.inl"',
        "by_flag.inl": "",
        "by_macro.h": "",
        "cmake/more.cmake": "include(${CMAKE_CURRENT_LIST_DIR}/../deeper.cmake)",
        "deeper.cmake": "",
        "python/helpers.py": "HELPS = True",
        "renamed/real.h": "// Behind a link with another name.",
        "second/include/value.h": "",
        "table.bin": "",
        "v2/linked.cpp": "// Behind two links.",
    }
    for name, text in wanted.items():
        kernel.write(f"../{name}", text)
    kernel.write("../python/unused.py", "")
    kernel.write("../renamed/unused.h", "")
    (kernel.root / "src/alias.h").symlink_to("../../renamed/real.h")
    (kernel.root / "torch-ext/first/helpers.py").symlink_to("../../../python/helpers.py")
    (kernel.root / "common").symlink_to("../current")
    (tmp_path / "current").symlink_to("v2")
    (kernel.root / "data").symlink_to("/absent")
    source = """\
        #define HEADER "../../by_macro.h"
        #include HEADER
        #include "alias.h"
        #include <second/include/value.h>
        asm(".incbin \\"../table.bin\\"");
    """
    kernel.write("src/answer.cpp", source)
    kernel.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-include", "../by_flag/forced.h"]')
    kernel.edit("build.toml", '"src/answer.cpp"', '"src/answer.cpp", "common/*.cpp"')
    kernel.edit("build.toml", '["include"]', '["../second/include/../.."]')
    kernel.edit(
        "CMakeLists.txt", "kiln_add_kernel()", "kiln_add_kernel()\ninclude(../cmake/more.cmake)"
    )
    other.write("src/private.h", "")
    write_flake(kernel, checkout)
    commit_all(tmp_path)
    # The search of `..` takes every header outside the kernels, and tells those by build.toml.
    by_search = {"renamed/unused.h", "second/build.toml"}
    assert shared_by("first", last_steps(any_nix, kernel.root)) == {*wanted, "current", *by_search}

    kernel.edit("build.toml", '["../second/include/../.."]', "[]")
    expected = {*wanted, "current"} - {"second/include/value.h"}
    assert shared_by("first", last_steps(any_nix, kernel.root)) == expected


def test_a_path_out_of_the_repository_is_one_error(any_nix, checkout, tmp_path):
    kernel = add_kernel(tmp_path / "top", "first")
    kernel.write("../../outside/far.cpp", "")
    (kernel.root / "linked").symlink_to("../../outside")
    write_flake(kernel, checkout)
    commit_all(tmp_path / "top")
    original = (kernel.root / "build.toml").read_text()
    for old, name in [
        ("include", "../../outside"),
        ("include", "linked"),
        ("src/answer.cpp", "../../outside/far.cpp"),
    ]:
        kernel.write("build.toml", original.replace(f'["{old}"]', f'["{name}"]'))
        output = any_nix.run("nix", "build", cwd=kernel.root, status=1)
        assert f"kiln: [outside-repository] build.toml names {name}," in output
        output = any_nix.run(*KILN, "build", kernel.root, status=1)
        assert error_code(output) == "outside-repository"
        assert name in error_line(output)
    kernel.write("build.toml", original)
    kernel.write("src/answer.cpp", '#include "../../../outside/far.cpp"')
    assert error_code(any_nix.run(*KILN, "build", kernel.root, status=1)) == "outside-repository"


def test_kiln_names_what_nix_would_not_see(bare_store, checkout, tmp_path):
    kernel = share(add_kernel(tmp_path, "first"))
    write_flake(kernel, checkout)

    def refusal(code):
        output = bare_store.run(*KILN, "build", kernel.root, status=1)
        assert error_code(output) == code
        return error_line(output)

    assert f"`git init` and `git add` in {tmp_path}" in refusal("outside-repository")
    commit_all(tmp_path)
    git(tmp_path, "rm", "--cached", "common/shared.cpp", "far/beyond.h")
    assert "`git add ../common/shared.cpp ../far/beyond.h`" in refusal("untracked-files")
    (kernel.root / "src/linked").unlink()
    (kernel.root / "src/linked").symlink_to(tmp_path / "far/target")
    assert "link it to ../../far/target" in refusal("outside-repository")


def test_kiln_takes_the_flake_at_the_top(any_nix, checkout, tmp_path):
    top = Kernel(tmp_path / "top")
    kernel, broken = add_kernel(top.root / "in", "first"), add_kernel(top.root, "second")
    broken.write("build.toml", "[general")
    write_flake(top, checkout, "torchVersions = _: [ ];")
    commit_all(top.root)
    assert CPU_ROW not in any_nix.run(*KILN, "list-variants", kernel.root)
    top.edit("flake.nix", "path = ./.", "path = ./second")
    output = any_nix.run(*KILN, "list-variants", kernel.root)
    assert "warning: [flake-setting]" in output
    assert CPU_ROW in output


def test_two_kernels_cannot_have_one_name(bare_store, checkout, tmp_path):
    shutil.copytree(add_kernel(tmp_path, "first").root, tmp_path / "second")
    write_flake(Kernel(tmp_path), checkout)
    commit_all(tmp_path)
    output = bare_store.run("nix", "build", cwd=tmp_path, status=1)
    assert nix_error_code(output) == "config"
    assert "first and second" in output


EVERY_KEY = """
[kernel.more]
language = "cpp-cpu"
depends = []
src = ["../common/in_c.c", "../common/in_assembly.S", "made/*.cpp"]
libraries = ["../vendor/libshared.so", "static", "project"]
library-dirs = ["../archives"]
link-flags = ["../archives/object.o"]

[cmake-library.project]
path = "../project"

[generate.letter]
command = ["python", "../tools/make.py"]
inputs = ["../tools/*.txt"]
outputs = ["made/*.cpp"]
"""
# Each function returns its letter.
FUNCTIONS = {
    "c": "e",
    "assembly": "f",
    "shared": "g",
    "archive": "h",
    "object": "i",
    "project": "j",
    "made": "k",
}


def returning(name, letter=None):
    return f"char by_{name}(void) {{ return '{letter or FUNCTIONS[name]}'; }}\n"


def use_every_key(kernel):
    top = Kernel(share(kernel).root.parent)
    kernel.edit("build.toml", "[torch]", f"{EVERY_KEY}\n[torch]")
    kernel.write(".gitignore", "made/\nresult\n")
    declared = "".join(f'extern "C" char by_{name}();\n' for name in FUNCTIONS)
    printed = "".join(f"putchar(by_{name}());" for name in FUNCTIONS)
    kernel.edit("torch-ext/report.cpp", "const char* answer();", f"{declared}const char* answer();")
    kernel.edit("torch-ext/report.cpp", "std::fflush", f"{printed}std::fflush")
    top.write("common/in_c.c", '#include "../for_c/c.h"')
    top.write("for_c/c.h", returning("c"))
    top.write("common/in_assembly.S", '.include "../for_c/assembly.s"')
    stack = '.section .note.GNU-stack,"",@progbits'
    top.write(
        "for_c/assembly.s", f".globl by_assembly\nby_assembly: mov $102, %eax; ret\n{stack}\n"
    )
    top.write("project/CMakeLists.txt", "add_library(project ../for_project/project.cpp)")
    top.write("for_project/project.cpp", f'extern "C" {returning("project")}')
    top.write("tools/letter.txt", f'extern "C" {returning("made")}')
    top.write("tools/make.py", "import shutil; shutil.copy('../tools/letter.txt', 'made/it.cpp')")
    for name in ("shared", "archive", "object"):
        top.write(f"prebuilt/{name}.c", returning(name))
    steps = """
        mkdir vendor archives
        gcc -shared -fPIC prebuilt/shared.c -Wl,-soname,libshared.so.1 -o vendor/libshared.so.1
        ln -s libshared.so.1 vendor/libshared.so
        gcc -c -fPIC prebuilt/object.c -o archives/object.o
        gcc -c -fPIC prebuilt/archive.c -o prebuilt/archive.o
        ar rc archives/libstatic.a prebuilt/archive.o
    """
    top.run("sh", "-ec", steps)


def test_one_build_serves_all_kernels_and_every_key_finds_its_files(store, checkout, tmp_path):
    top = Kernel(tmp_path / "top", **store.variables)
    every, plain, broken = (add_kernel(top.root, name) for name in ("every", "plain", "broken"))
    use_every_key(every)
    write_flake(every, checkout)
    # These two have no flake. Their sources still compile in derivations of their own.
    for name in ("src/answer.cpp", "build.toml"):
        plain.write(name, (every.root / name).read_text().replace(EVERY_KEY, ""))
    plain.edit("build.toml", '"every"', '"plain"')
    plain.edit("build.toml", '"../common/*.cpp"', '"../common/*.cpp", "../common/in_c.c"')
    (plain.root / "src/linked").symlink_to("../../far/target")
    broken.write("src/answer.cpp", "#error not today")
    commit_all(top.root)
    output = top.run(*KILN, "build", "-L", "--variant", CPU_ROW, status=1)
    assert verdicts(output) == {"broken": "failed", "every": "ok", "plain": "ok"}
    assert "not today" in output
    of_plain = [line for line in output.splitlines() if line.startswith("plain-")]
    assert "../common/in_c.c" in compiled("\n".join(of_plain))
    assert compiled("\n".join(line for line in of_plain if "-unaudited>" in line)) == []

    variant = every.root / "result" / CPU_ROW
    assert len(list(variant.glob("libshared-*.so.1"))) == 1
    load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
    assert run(every.python, "-c", load, *variant.glob("_every*.so")) == "abcdefghijk"
    require_fresh(read_project(plain.root), plain.root / "result" / CPU_ROW)
    require_fresh(read_project(every.root), variant)
    for name in (
        *("for_c/c.h", "for_c/assembly.s", "for_project/project.cpp", "project/CMakeLists.txt"),
        *("tools/letter.txt", "vendor/libshared.so", "archives/libstatic.a", "archives/object.o"),
    ):
        original = (top.root / name).read_bytes()
        (top.root / name).write_bytes(original + b"\n")
        with pytest.raises(KilnError, match=f"{name}.* changed"):
            require_fresh(read_project(every.root), variant)
        (top.root / name).write_bytes(original)


@pytest.mark.extended
def test_nix_itself_names_an_include_that_leaves_the_repository(store, checkout, tmp_path):
    kernel = add_kernel(tmp_path / "top", "first")
    kernel.write("../../far.h", "")
    kernel.write("src/answer.cpp", '#include "../../../far.h"')
    write_flake(kernel, checkout, "doGetKernelCheck = false;")
    commit_all(tmp_path / "top")
    output = store.run("nix", "build", cwd=kernel.root, status=None)
    assert "[outside-repository] src/answer.cpp includes ../../../far.h" in output
