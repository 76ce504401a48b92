"""Precompiled headers and nvcc's split steps: the same result as a plain compile."""

import psutil
import pytest

from helpers import CUDA_WHEELS, Kernel, compiled, explained, run, script, wait_for
from optimisations import build_optimised_and_plain, strategies

pytestmark = pytest.mark.compile

CPP, CU = "src/answer.cpp", "src/answer.cu"
LIGHT_HEADER = '#include <c10/macros/Macros.h>\n#include "value.h"'


def device_code(kernel):
    (compiled_object,) = kernel.root.glob("_cmake_build/**/answer.cu.o")
    dump = kernel.root / "fatbin"
    run("objcopy", "-Obinary", "--only-section=.nv_fatbin", compiled_object, dump)
    assert dump.stat().st_size > 1000
    return dump.read_bytes()


def edit_value(kernel, source, value, *flags):
    kernel.write("include/value.h", f'#define VALUE "{value}"')
    output = kernel.build("--explain", *flags)
    assert kernel.answer() == value
    return explained(source, output)


def headers(kernel):
    return list(kernel.root.glob("_cmake_build*/**/*.gch"))


@pytest.fixture
def precompiled(tiny):
    tiny.edit(CPP, '#include "value.h"', LIGHT_HEADER)
    assert "precompiled" not in edit_value(tiny, CPP, "first")
    assert not headers(tiny)
    assert "precompiled" not in edit_value(tiny, CPP, "second")
    assert headers(tiny)
    return tiny


@pytest.mark.extended
def test_device_code_is_identical_with_every_optimisation_and_with_none(tiny_cuda):
    fast, plain = build_optimised_and_plain(tiny_cuda, lambda: device_code(tiny_cuda))
    assert fast == plain


@pytest.mark.parametrize("profile", [[], ["--debug"]])
def test_undoing_an_edit_gives_the_same_library_by_every_strategy(tiny_cuda, profile):
    code = (tiny_cuda.root / CU).read_text()
    tiny_cuda.write(CU, f'#include <c10/util/bit_cast.h>\n{code}#line 7 "absent.in"\nint last;')
    used, made = [], set()
    for value, threads in [("a", 2), ("b", 1), ("a", 1)]:
        flags = ["--max-jobs=2", f"--nvcc-threads={threads}", *profile]
        used.append(strategies(edit_value(tiny_cuda, CU, value, *flags)))
        made.add((tiny_cuda.id, tiny_cuda.library.read_bytes()))
    assert "split nvcc" not in used[0]
    assert "split nvcc" in used[2]
    assert "precompiled header" in used[2]
    assert len(made) == 2


def test_several_architectures_split_to_the_same_device_code(tiny_cuda):
    tiny_cuda.variables |= {"TORCH_CUDA_ARCH_LIST": "8.0+PTX 9.0a 12.0", "MAX_JOBS": 2}
    assert "split nvcc" in explained(CU, tiny_cuda.build("--explain"))
    split, split_id = device_code(tiny_cuda), tiny_cuda.id
    # With threads of its own, nvcc runs whole.
    tiny_cuda.run("rm", "-r", "_cmake_build")
    assert "split nvcc" not in explained(CU, tiny_cuda.build("--explain", NVCC_THREADS=2))
    assert (device_code(tiny_cuda), tiny_cuda.id) == (split, split_id)


def test_an_nvcc_with_unknown_steps_runs_whole_and_is_not_asked_again(tiny_cuda, tmp_path):
    asked = tmp_path / "asked"
    body = f"""\
        case "$*" in *answer.cu*--dryrun*) echo >> {asked}; echo '#$ new-step' ;; esac
        exec {CUDA_WHEELS}/bin/nvcc "$@"
    """
    wrapper = script(tmp_path / "bin/nvcc", body)
    tiny_cuda.variables |= {"CUDA_HOME": None, "CUDACXX": wrapper, "MAX_JOBS": 2}
    for value in ("first", "second"):
        assert "fell back: nvcc ran whole" in edit_value(tiny_cuda, CU, value)
    assert asked.read_text() == "\n"


def test_a_typo_is_compiled_once_and_reported_once(tiny_cuda):
    for old, new, error in [
        ("threadIdx", "threadIndex", '"threadIndex" is undefined'),
        ("out[threadIndex.x] = 1", 'asm volatile("mvo;")', "Not a name of any known instruction"),
    ]:
        tiny_cuda.edit(CU, old, new)
        output = tiny_cuda.build("--show-commands", MAX_JOBS=2, status=1)
        assert (output.count(error), output.count(f" -c {CU} ")) == (1, 1)


def test_a_precompiled_header_is_used_for_later_edits_unless_turned_off(precompiled):
    assert "MB, precompiled header" in edit_value(precompiled, CPP, "third")
    for value in ("fourth", "fifth"):
        assert "precompiled" not in edit_value(precompiled, CPP, value, "--no-pch")


def test_a_macro_above_the_includes_still_reaches_them(precompiled):
    code = "#include <c10/macros/Macros.h>\n#include <cassert>\n"
    code += 'const char* answer() { auto s = "off"; assert((s = "on")); return s; }'
    for first_line, expected in [("", "off"), ("// again", "off"), ("#undef NDEBUG", "on")]:
        precompiled.write(CPP, f"{first_line}\n{code}")
        precompiled.build()
        assert precompiled.answer() == expected


def test_a_header_that_shadows_a_precompiled_one_is_read(precompiled):
    precompiled.write("include/c10/macros/Macros.h", '#define SHADOW "shadow"')
    precompiled.edit(CPP, "VALUE;", "SHADOW;")
    precompiled.build()
    assert precompiled.answer() == "shadow"


def test_a_damaged_precompiled_header_is_made_again(precompiled):
    (header,) = headers(precompiled)
    header.write_bytes(b"damaged")
    assert "precompiled" not in edit_value(precompiled, CPP, "third")
    assert "MB, precompiled header" in edit_value(precompiled, CPP, "fourth")


def test_the_first_edit_finds_a_header_that_was_made_in_the_background(tiny):
    tiny.edit(CPP, '#include "value.h"', LIGHT_HEADER)
    tiny.build(KILN_NO_BACKGROUND=None)
    wait_for(lambda: not list(tiny.root.glob("_cmake_build/kiln-state/units/*.order")), 600)
    assert "MB, precompiled header" in edit_value(tiny, CPP, "second")


def test_the_background_holds_up_no_build_and_ends_with_a_clean(tiny, tmp_path):
    body = f"""\
        case "$*" in *c++-header*preamble*) echo $$ > {tmp_path}/pid; exec sleep 600 ;; esac
        exec g++ "$@"
    """
    tiny.variables |= {"CXX": script(tmp_path / "g++", body), "KILN_NO_BACKGROUND": None}
    tiny.edit(CPP, '#include "value.h"', LIGHT_HEADER)
    tiny.build()
    wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    compiler = psutil.Process(int((tmp_path / "pid").read_text()))
    assert compiler.nice() == 19
    assert "precompiled" not in edit_value(tiny, CPP, "second")
    tiny.run(tiny.python, "-m", "kernel_kiln", "clean")
    assert not compiler.is_running()
    assert not (tiny.root / "_cmake_build").exists()


def test_a_second_project_spares_cmake_its_look_at_the_compilers(tiny_cuda, tmp_path):
    tiny_cuda.variables["XDG_CACHE_HOME"] = tmp_path / "cache"
    second = Kernel.copy(
        tiny_cuda.root, tmp_path / "second", tiny_cuda.python, **tiny_cuda.variables
    )

    def has_looked(kernel, **variables):
        kernel.build(**variables)
        return bool(list(kernel.root.glob("_cmake_build/CMakeFiles/*/CompilerIdCUDA")))

    assert (has_looked(tiny_cuda), has_looked(second)) == (True, False)
    assert (second.id, second.library.read_bytes()) == (
        tiny_cuda.id,
        tiny_cuda.library.read_bytes(),
    )
    assert has_looked(second, CXX=script(tmp_path / "g++", 'exec g++ "$@"'))


def test_the_caches_keep_to_their_size_limit(precompiled):
    edit_value(precompiled, CPP, "third", "--cache-size=0.1M")
    assert not headers(precompiled)
    assert compiled(precompiled.build()) == []
