"""ccache and sccache: hits where the result is the same, and never where it is not."""

import shutil
import socket
from pathlib import Path

import pytest

from helpers import (
    Kernel,
    command_for,
    error_code,
    error_line,
    explained,
    run,
    script,
    warning_codes,
)

pytestmark = pytest.mark.compile


@pytest.fixture(params=["ccache", "sccache"])
def cache(request, tmp_path):
    variables = {"KILN_CACHE": request.param, "CCACHE_DIR": tmp_path / "cache"}
    if request.param == "ccache":
        yield variables
        return
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    variables |= {"SCCACHE_DIR": tmp_path / "cache", "SCCACHE_SERVER_PORT": port}
    # Of two compiles that each start one on a busy machine, one may time out and miss the cache.
    run("sccache", "--start-server", **variables)
    yield variables
    run("sccache", "--stop-server", **variables)


def hits(cache):
    if cache["KILN_CACHE"] == "ccache":
        counts = dict(line.split() for line in run("ccache", "--print-stats", **cache).splitlines())
        return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])
    lines = run("sccache", "--show-stats", **cache).splitlines()
    return int(next(line for line in lines if line.startswith("Cache hits")).split()[-1])


@pytest.mark.parametrize("fixture", ["tiny", "tiny_cuda"])
def test_a_clean_build_is_all_hits(request, cache, fixture):
    kernel = request.getfixturevalue(fixture)
    kernel.variables |= cache
    kernel.build()
    first = kernel.id
    shutil.rmtree(kernel.root / "_cmake_build")
    assert "warning" not in kernel.build()
    assert (hits(cache), kernel.id) == (2, first)
    kernel.edit("include/value.h", "one", "two")
    kernel.build()
    assert kernel.answer() == "two"


def test_a_clone_elsewhere_is_all_hits(tiny_cuda, cache, tmp_path):
    kernel = tiny_cuda
    kernel.variables |= cache
    kernel.edit("torch-ext/report.cpp", "<cstdio>", "<cstdio>\n#include <torch/all.h>")
    clone = Kernel.copy(kernel.root, tmp_path / "else/where", kernel.python, **kernel.variables)
    assert "MB, trimmed" in explained("torch-ext/report.cpp", kernel.build("--explain"))
    output = clone.build("--explain")
    assert (hits(cache), clone.id) == (2, kernel.id)
    is_ccache = cache["KILN_CACHE"] == "ccache"
    assert ("2 of them cache hits" if is_ccache else "sccache --show-stats") in output


def test_a_shadowing_header_is_no_hit(tiny, cache):
    tiny.build(**cache)
    tiny.write("src/value.h", '#define VALUE "shadow"')
    shutil.rmtree(tiny.root / "_cmake_build")
    tiny.build(**cache)
    assert tiny.answer() == "shadow"


def test_nothing_is_kept_of_a_source_that_was_saved_while_it_compiled(tiny, cache, tmp_path):
    # The cache has read the source when this compiler saves another text.
    body = f"""\
        case " $* " in
          *" -E "*) ;;
          *answer.cpp*) mv {tmp_path}/armed src/answer.cpp 2>/dev/null ;;
        esac
        exec g++ "$@"
    """
    tiny.variables = cache | {"CXX": script(tmp_path / "g++", body), "XDG_CACHE_HOME": tmp_path}
    kept = (tiny.root / "src/answer.cpp").read_text()
    (tmp_path / "armed").write_text(kept.replace("VALUE", '"undone"'))
    assert "warning" not in tiny.build()
    assert tiny.answer() == "undone"
    tiny.write("src/answer.cpp", kept)
    shutil.rmtree(tiny.root / "_cmake_build")
    tiny.build()
    assert tiny.answer() == "one"


def test_an_edit_that_only_nvccs_host_pass_sees_is_no_hit(tiny_cuda, cache):
    tiny_cuda.edit("src/answer.cu", "const char*", "#ifndef __CUDA_ARCH__\nconst char*")
    tiny_cuda.edit("src/answer.cu", "VALUE; }", "VALUE; }\n#endif")
    tiny_cuda.build(**cache)
    tiny_cuda.edit("include/value.h", "one", "two")
    tiny_cuda.build(**cache)
    assert tiny_cuda.answer() == "two"


@pytest.mark.parametrize(
    ("setting", "program"), [(None, "ccache"), ("none", "g++"), ("off", "g++")]
)
def test_a_cache_is_found_unasked_unless_turned_off(tiny, tmp_path, setting, program):
    output = tiny.build("--show-commands", KILN_CACHE=setting, CCACHE_DIR=tmp_path / "cache")
    assert Path(command_for("src/answer.cpp", output)[0]).name == program


@pytest.mark.parametrize("body", ["echo 'ccache: error: broken' >&2; exit 1", "exit 0"])
def test_a_broken_cache_costs_one_warning(tiny, tmp_path, body):
    broken = script(tmp_path / "bin/ccache", body)
    output = tiny.build(KILN_CACHE="auto", PATH=f"{broken.parent}:/usr/bin:/bin")
    assert (warning_codes(output), tiny.answer()) == (["cache-failed"], "one")
    assert str(broken) in output


def test_a_cache_that_is_asked_for_must_be_there(tiny, tmp_path):
    (tmp_path / "ld").symlink_to(shutil.which("ld"))
    output = tiny.build("--cache=sccache", "--cxx", shutil.which("g++"), PATH=tmp_path, status=1)
    assert error_code(output) == "tool-missing"
    assert "'sccache'" in error_line(output)
