"""The manual and the skill file say what the product does. test_installed.py runs the tutorial."""

import argparse
import re
import shlex
import sys
from itertools import takewhile

import pytest

from helpers import REPO, Kernel, kiln, run
from kernel_kiln.cli.parser import make_parser
from kernel_kiln.project.schema import find_errors
from kernel_kiln.settings import OPTIONS
from pages import DOCS, SKILL, blocks, section

PAGES = [REPO / "README.md", *sorted(DOCS.rglob("*.md"))]
TEXTS = [*PAGES, SKILL, REPO / "templates/init/common/README.md.in"]


def name_of(path):
    return str(path.relative_to(REPO))


def test_the_reference_of_the_commands_is_current():
    page = DOCS / "reference/commands.md"
    assert page.read_text() == kiln("generate-docs"), "run `make docs`"


def test_nothing_that_the_suite_installs_is_a_service():
    lines = re.findall(r"\.ci/install-packages (.+)", (REPO / "Makefile").read_text())
    files = run("dpkg-query", "--listfiles", *" ".join(lines).split())
    assert "/usr/bin/ccache" in files
    assert not re.findall(r"(?m)^.*(?:/init\.d/|/systemd/|/cron).*", files)


def test_the_site_builds_without_warnings(tmp_path):
    """mkdocs.yml makes a warning of a link that leaves docs/, and of a page not in the menu."""
    run(sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=REPO)
    assert (tmp_path / "guide/tutorial/index.html").is_file()


def test_the_front_page_lists_every_page():
    listed = re.findall(r"\]\(([\w/-]+\.md)\)", (DOCS / "index.md").read_text())
    assert {DOCS / name for name in ["index.md", *listed]} == set(DOCS.rglob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_works_on_github(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def subcommands(parser):
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    return groups[0].choices if groups else {}


def unknown_words(command):
    """A page may leave out a command's arguments, so only the words that are there are checked."""
    words = list(takewhile(lambda word: word not in ("--", "&&", "|", ">"), command))
    flags = [word.partition("=")[0] for word in words if re.match(r"--?[a-zA-Z]", word)]
    if words[0] == "build_kernel":
        return [flag for flag in flags if flag[2:] not in [option.flag for option in OPTIONS]]
    parser = make_parser()
    for word in takewhile(lambda word: word[0].islower(), words[1:]):
        if choices := subcommands(parser):
            if word not in choices:
                return [word]
            parser = choices[word]
    return [flag for flag in flags if flag not in parser._option_string_actions]


def commands_in(text):
    lines = [line for kind, code in blocks(text) if kind != "text" for line in code.splitlines()]
    spans = re.findall(r"`([^`]+)`", re.sub(r"(?ms)^```.*?^```$", "", text))
    start = r"(?s)(?:^|^\$ |=\S+ |setup\.py )((?:kiln |build_kernel\b).*)"
    found = filter(None, (re.search(start, each) for each in (*lines, *spans)))
    return [shlex.split(match[1], comments=True) for match in found]


def test_an_invented_command_or_flag_would_be_noticed():
    text = (
        "`kiln bake`, `kiln ops\ncheck --no`\n```sh\nA=1 python setup.py build_kernel --fast\n```"
    )
    assert sorted(map(unknown_words, commands_in(text))) == [["--fast"], ["--no"], ["bake"]]


@pytest.mark.parametrize("path", TEXTS, ids=name_of)
def test_each_command_and_flag_that_is_named_exists(path):
    assert [command for command in commands_in(path.read_text()) if unknown_words(command)] == []


def test_the_skill_has_the_commands_for_measuring():
    named = {command[1] for command in commands_in(SKILL.read_text()) if command[0] == "kiln"}
    assert named >= {"verify", "bench", "report", "inspect", "profile", "ops"}


def test_each_key_of_build_toml_is_documented():
    """A key that is like no other makes the reader list all that the table takes."""
    odd = {"0": 0}
    general = {**odd, "edition": 6} | dict.fromkeys(["hub", "cuda", "neuron", "xpu", "tpu"], odd)
    tables = dict.fromkeys(["torch", "torch-noarch", "tvm-ffi", "mlx-noarch"], odd)
    named = {key: {"name": odd} for key in ["kernel", "header-library"]}
    errors = find_errors({**odd, "general": general, **tables, **named})
    lists = [each.text.partition("use one of: ")[2] for each in errors if each.key[-1:] == ("0",)]
    keys = {key for each in lists for key in each.split(", ")}
    assert {"repo-id", "cuda-flags", "commit"} < keys
    text = (DOCS / "reference/build-toml.md").read_text()
    assert [key for key in keys if not re.search(rf"(?m)(^|[`.\[ ]){key}([`.\] ]| =)", text)] == []


@pytest.mark.compile
@pytest.mark.extended
def test_gdb_and_clangd_work_as_the_manual_says(tmp_path):
    kiln("init", "--name=acme/my-op", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op")
    (_, steps), _cuda_gdb = blocks(section("guide/building.md", "Debug with gdb"))
    output = kernel.run("bash", "-ec", steps.replace("gdb ", "gdb -batch "))
    assert re.search(r"Breakpoint 1, relu_cpu \(.*count=1\) at .*\n4\s+for \(int64_t i", output)

    clangd = ("clangd", "--check=csrc/relu_cpu.cpp")
    assert "All checks completed, 0 errors" in kernel.run(*clangd, "--check-lines=1")
    (kernel.root / ".clangd").unlink()
    assert "unknown argument" in kernel.run(*clangd, "--check-lines=1", status=None)
