"""One CUDA source, built with every optimisation and then with none."""

from helpers import REPO, explained

SOURCE = "src/answer.cu"


def strategies(explanation):
    """Those that one source's entry in --explain lists after its time and memory."""
    return set(explanation.splitlines()[0].split(", ")[2:])


def build_optimised_and_plain(kernel, observe):
    """Return what `observe` sees after each build."""
    kernel.write(SOURCE, (REPO / "tests/support/kernels/optimisations.cu").read_text())
    kernel.variables["MAX_JOBS"] = 2
    kernel.build()
    for old, new in [("2.0f", "4.0f"), ("4.0f", "3.0f")]:
        kernel.edit(SOURCE, old, new)
        output = kernel.build("--explain")
    assert strategies(explained(SOURCE, output)) == {"trimmed", "precompiled header", "split nvcc"}
    fast = observe()
    output = kernel.build("--explain", "--no-trim", "--no-pch", "--no-split")
    assert strategies(explained(SOURCE, output)) == set()
    return fast, observe()
