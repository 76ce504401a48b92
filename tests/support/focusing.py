"""A kernel with a test for each way of using a GPU kernel."""

import re

from helpers import REPO

SOURCE = "src/answer.cu"
KERNELS = 13
TESTS = """\
    import ctypes, pathlib, pytest, torch

    # What each way stores on a GPU, where it launches anything.
    STORED = {0: 0, 1: 1, 2: 2, 3: 3, 7: 7, 8: 8, 9: 9, 10: 10, 11: 42, 12: 12}

    @pytest.mark.parametrize("way", range(13), ids="way{:02}".format)
    def test_use(kernel, way):
        (library,) = pathlib.Path(kernel.__file__).parent.glob("*.so")
        result = ctypes.CDLL(library).PyInit_use(way)
        assert result != -1
        if torch.cuda.is_available() and way in STORED:
            assert result and result % 100 == STORED[way]
"""


def make_focusable(kernel):
    kernel.write(SOURCE, (REPO / "tests/support/kernels/focused.cu").read_text())
    kernel.write("tests/test_use.py", TESTS)
    kernel.variables["KILN_BACKEND"] = "cuda"
    return kernel


def focus(kernel, selected, **options):
    command = ("-m", "kernel_kiln", "test", "--focus", "--", "-x", "-k", selected)
    return kernel.run(kernel.python, *command, **options)


def built(output):
    return int(re.search(rf"--focus built (\d+) of {KERNELS} GPU kernels", output)[1])


def repeats(output):
    return output.count("running again")
