"""The how-to guides work as written. They share one project, which is compiled once."""

import os
import re

import pytest

from helpers import CUDA_PYTHON, Kernel, compiled, run
from pages import DOCS, blocks, quotes, section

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
        elif named := re.match(r"(?:#|//) Add to (.+)", code):
            (kernel.root / named[1]).parent.mkdir(parents=True, exist_ok=True)
            with (kernel.root / named[1]).open("a") as file:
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


@pytest.mark.parametrize(
    ("page", "heading"),
    [
        ("linking", "A prebuilt library"),
        ("linking", "A CMake subproject"),
        ("generating", "Generate sources"),
        ("generating", "C and assembly"),
    ],
)
def test_each_addition_to_the_project_builds(with_backward, page, heading):
    before = with_backward.id
    follow(with_backward, blocks(section(f"guide/{page}.md", heading)))
    assert with_backward.id != before


def test_the_sanitizer_names_the_line(with_backward):
    assert with_backward.loaded("kernel.relu(torch.tensor([-1.0, 2.0])).tolist()") == "[0.0, 2.0]"
    output = follow(with_backward, blocks(section("guide/testing.md", "Find memory errors")))
    assert "relu_cpu.cpp:" in output


def test_the_cuda_additions_build(tiny_cuda):
    tiny_cuda.variables["PATH"] = f"{CUDA_PYTHON.parent}:{os.environ['PATH']}"
    for heading in ("CUDA's libraries and the driver", "Relocatable device code"):
        assert compiled(follow(tiny_cuda, blocks(section("guide/linking.md", heading))))
