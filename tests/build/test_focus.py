"""`--focus`. The guard acts on the host, so it needs no GPU. tests/gpu checks the verdicts."""

import re

import pytest

from focusing import KERNELS, SOURCE, built, focus, make_focusable, repeats
from helpers import CUDA_WHEELS, Kernel, compiled, error_code, explained
from kernel_kiln.backends.cuda.focus.guard import watched_functions
from kernel_kiln.binary.cubin import read_kernels
from kernel_kiln.binary.fatbin import entries_of_library
from kernel_kiln.hub.release import read_release
from kernel_kiln.util import KilnError
from toolkits import torch_for

pytestmark = pytest.mark.compile

FOCUSED = "_cmake_build_focus/kiln-state/focused-variants"
TAKES_KERNEL = re.compile(
    r"const void ?\* ?(func|entryFuncAddr|symbolPtr)\b"
    r"|^(const )?struct cuda(Kernel|Graph)NodeParams|struct cudaLaunchParams"
)


def focused_library(kernel):
    (library,) = kernel.root.glob(f"{FOCUSED}/*/*.so")
    return library


def machine_code(library):
    entries = [entry for entry in entries_of_library(library) if not entry.is_ptx]
    return {each for entry in entries for each in read_kernels(entry.code, entry)}


def test_only_the_kernels_that_the_tests_use_are_built(tiny_cuda, tmp_path):
    kernel = make_focusable(tiny_cuda)
    kernel.variables |= {"KILN_CACHE": "ccache", "CCACHE_DIR": tmp_path / "cache"}
    # Every way is caught in one run, although the library swallows the exception and -x is on.
    output = focus(kernel, "not way12")
    assert (repeats(output), built(output)) == (1, KERNELS - 1)
    assert "12 postponed" in output
    assert "12 passed" in output
    assert "failed" not in output
    assert not (kernel.root / "build").exists()
    most = machine_code(focused_library(kernel))

    # Fewer tests need no new build, and after an edit they get only their own kernels.
    output = focus(kernel, "way01 or way10")
    assert (compiled(output), repeats(output)) == ([], 0)
    kernel.edit(SOURCE, "*out = 42;", "*out = 42 + 0;")
    output = focus(kernel, "way01 or way10", KILN_EXPLAIN=1)
    assert (repeats(output), built(output)) == (0, 2)
    assert "focused, reused host code" in explained(SOURCE, output)

    # Incremental equals clean.
    clean = Kernel.copy(kernel.root, tmp_path / "clean", kernel.python, **kernel.variables)
    focus(clean, "way01 or way10", KILN_CACHE="none")
    assert focused_library(clean).name == focused_library(kernel).name
    assert focused_library(clean).read_bytes() == focused_library(kernel).read_bytes()

    # Nothing else takes it for a whole build: not a loader, not an upload, not ccache, not CMake.
    (ops,) = kernel.root.glob(f"{FOCUSED}/*/_ops.py")
    assert "this is a focused build" in kernel.run(kernel.python, ops, status=1)
    with pytest.raises(KilnError, match="is a development build"):
        read_release(kernel.root, kernel.root / FOCUSED, None, "test/tiny")
    kernel.run("cmake", "--build", "_cmake_build_focus", "--target", "local_install")
    whole = machine_code(kernel.library)
    assert (len(whole), len(whole & most)) == (KERNELS, KERNELS - 1)


def test_a_test_that_tries_kernels_one_by_one_gets_the_whole_file(tiny_cuda, cuda_12, tmp_path):
    """With CUDA 12, whose stubs launch in another way. A fake Torch is enough for ctypes."""
    kernel = make_focusable(tiny_cuda)
    kernel.variables |= {"CUDA_HOME": cuda_12, "PYTHONPATH": torch_for("12.8", tmp_path / "site")}
    kernel.write(
        "rounds.py",
        f"""\
        import os, pathlib, subprocess, sys
        from kernel_kiln.focus import focusing
        from kernel_kiln.project.reader import read_project
        from kernel_kiln.settings import read_settings

        USE = "import ctypes, sys; use = ctypes.CDLL(sys.argv[1]).PyInit_use; "
        USE += "sys.exit(any(use(way) == -1 for way in range({KERNELS})))"
        with focusing(read_project(pathlib.Path.cwd()), read_settings(os.environ), []) as focus:
            again = True
            while again:
                (library,) = focus.build()[0].glob("*.so")
                env = os.environ | focus.variables
                status = subprocess.run([sys.executable, "-c", USE, library], env=env).returncode
                again = focus.learn()
            print("status", status, focus.summary())
        """,
    )
    runtime = next(cuda_12.rglob("libcudart.so.12")).parent
    output = kernel.run(kernel.python, "rounds.py", LD_LIBRARY_PATH=runtime)
    assert repeats(output) == output.count("needs 1 more GPU kernel,") == 6
    assert "status 0 --focus left out no GPU kernel" in output


@pytest.mark.parametrize("major", [12, 13])
def test_the_guard_watches_each_function_that_the_headers_give_a_kernel(request, major):
    home = request.getfixturevalue("cuda_12") if major == 12 else CUDA_WHEELS
    watched = watched_functions(next(home.rglob(f"libcudart.so.{major}")))
    header = next(home.rglob("cuda_runtime_api.h")).read_text()
    found = 0
    for name, parameters in re.findall(r"(?m)^extern .*CUDARTAPI (cuda\w+)\((.*)\);", header):
        for index, parameter in enumerate(parameters.split(",")):
            if TAKES_KERNEL.search(parameter.strip()) and "GetParams" not in name:
                assert re.search(rf"\(a{index}\b", watched[name]), name
                found += 1
    assert found > 15


def test_a_mistake_is_shown_as_without_it(tiny_cuda):
    kernel = make_focusable(tiny_cuda)
    kernel.edit(SOURCE, "*out = 42", "*uot = 42")
    output = focus(kernel, "way00", status=1)
    assert error_code(output) == "compile-failed"
    assert output.count('identifier "uot" is undefined') == 1
