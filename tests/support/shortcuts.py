"""One CUDA source, built with every shortcut and then with none."""

from helpers import REPO, explained

SOURCE = "src/answer.cu"


def build_both_ways(kernel, observe):
    """Return what `observe` sees after each build."""
    kernel.write(SOURCE, (REPO / "tests/support/kernels/shortcuts.cu").read_text())
    kernel.variables["MAX_JOBS"] = 2
    kernel.build()
    for old, new in [("2.0f", "4.0f"), ("4.0f", "3.0f")]:
        kernel.edit(SOURCE, old, new)
        output = kernel.build("--explain")
    assert "MB, trimmed, precompiled header, split nvcc\n" in explained(SOURCE, output)
    fast = observe()
    output = kernel.build("--explain", "--no-trim", "--no-pch", "--no-split")
    assert "MB\n" in explained(SOURCE, output)
    return fast, observe()
