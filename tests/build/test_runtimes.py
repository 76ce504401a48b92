"""Compile flags that need a runtime library get it."""

import pytest

from helpers import error_code, kiln

pytestmark = pytest.mark.compile

THREADS = """
    #include <omp.h>
    const char* answer() {
      static char seen[] = "----\\n";
    #pragma omp parallel num_threads(4)
      seen[omp_get_thread_num()] = '0' + omp_get_num_threads();
      return seen;
    }
"""
OVERFLOW = """
    const char* answer() { return ""; }
    extern "C" int PyInit_overflow(int count) {
      int* volatile numbers = new int[4]();
      return numbers[count];
    }
"""
TEST = """
    import ctypes, glob

    def test_read(kernel):
        ctypes.CDLL(glob.glob("build/*/*.so")[0]).PyInit_overflow(INDEX)
"""


def with_flags(kernel, *flags):
    kernel.edit("build.toml", "cxx-flags = []", f"cxx-flags = {list(flags)}")


def test_coverage_is_written(tiny):
    with_flags(tiny, "--coverage")
    tiny.build()
    assert tiny.answer() == "one"
    (counts,) = tiny.root.glob("_cmake_build/**/*.gcda")
    assert "Lines executed:100.00% of 1" in tiny.run("gcov", "-n", counts)


def test_clangs_openmp_counts_its_own_threads_beside_torchs(tiny):
    """gcc's runtime is loaded first, and would call each of these threads number 0 of 1."""
    tiny.write("src/answer.cpp", THREADS)
    with_flags(tiny, "-fopenmp")
    tiny.build(CXX="clang++")
    load = "import sys, torch; torch.ops.load_library(sys.argv[1])"
    assert tiny.run(tiny.python, "-c", load, tiny.library) == "4444\n"


@pytest.mark.parametrize("cxx", ["g++", pytest.param("clang++", marks=pytest.mark.extended)])
def test_a_sanitizer_in_the_flags_is_loaded_for_the_tests(tiny, cxx):
    tiny.write("src/answer.cpp", OVERFLOW)
    tiny.write("tests/test_read.py", TEST.replace("INDEX", "4"))
    with_flags(tiny, "-fsanitize=address,undefined", "-fno-sanitize=object-size")
    output = kiln("test", tiny.root, status=1, CXX=cxx)
    assert "heap-buffer-overflow" in output
    assert error_code(output) == "sanitizer"
    assert "LD_PRELOAD" in tiny.run(tiny.python, tiny.variant() / "_ops.py", status=1)
