"""The how-to guides work as written. They share one project, which is compiled once."""

import re

import pytest

from helpers import Kernel, compiled, run
from pages import DOCS, blocks, quotes

pytestmark = pytest.mark.compile


def apply_diff(kernel, diff):
    """The first line names the file. The others are one hunk, with no line numbers."""
    header, *lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if not line.startswith("+"))
    new = "".join(line[1:] for line in lines if not line.startswith("-"))
    kernel.edit(header.removeprefix("+++ ").strip(), old, new)


def follow(kernel, steps):
    """Do what each block says, and return the output of the last command."""
    output = ""
    for kind, code in steps:
        if kind == "diff":
            apply_diff(kernel, code)
        elif kind == "python":
            with (kernel.root / re.match(r"# Add to (.+)", code)[1]).open("a") as file:
                file.write(code)
        elif kind == "sh":
            output = kernel.run("bash", "-ec", code)
        else:
            assert kind == "text"
            assert [line for line in code.splitlines() if not quotes(line, output)] == [], output
    return output


@pytest.fixture(scope="module")
def with_backward(tmp_path_factory):
    """The project as "Adding a backward pass" leaves it."""
    folder = tmp_path_factory.mktemp("how-tos")
    (_, init), *steps = blocks((DOCS / "guide/backward.md").read_text())
    run("bash", "-ec", init, cwd=folder)
    kernel = Kernel(folder / "my-op")
    follow(kernel, steps)
    return kernel


def test_the_backward_pass_gives_the_gradient(with_backward):
    x = "torch.tensor([-1.0, 2.0], requires_grad=True)"
    gradient = f"torch.autograd.grad(kernel.relu(x := {x}).sum() * 3, x)[0].tolist()"
    assert with_backward.loaded(gradient) == "[0.0, 3.0]"


def test_kernelize_uses_the_layer(with_backward):
    output = follow(with_backward, blocks((DOCS / "guide/layers.md").read_text()))
    assert "1 passed" in output
    assert compiled(output) == []
