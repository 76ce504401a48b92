"""One command for all the kernels below a folder. Nothing here is compiled."""

import json
import re
import sys

import pytest

from helpers import REPO, Kernel, error_code, git, kiln, run
from kernel_kiln.project.discovery import kernels_below
from kernel_kiln.variant.provenance import git_source
from kernel_kiln.watch.saves import Saves
from nix_store import commit_all
from sharing import share, verdicts
from watching import watching

PASSING = "import os\ndef test_it(): print('tested', os.path.basename(os.getcwd()))\n"


def add_kernel(top, folder, test=PASSING):
    kernel = Kernel.copy(REPO / "kernels-example/soft-cap", top / folder)
    for path in kernel.root.glob("tests/*.py"):
        path.unlink()
    kernel.write("tests/test_it.py", test)
    return kernel


@pytest.fixture
def top(tmp_path):
    return tmp_path / "a repository"


def test_only_kernels_are_found(top):
    for name in ("a", "deep/er/b", "a/inner", ".hidden/c", "tests/d", "build/e", "env/f"):
        (top / name).mkdir(parents=True)
        (top / name / "build.toml").write_text("[general]")
    (top / "env/pyvenv.cfg").touch()
    (top / "link").symlink_to("a")
    for name in ("other-tool", "mistyped/torch-ext"):
        (top / name).mkdir(parents=True)
        (top / name.partition("/")[0] / "build.toml").write_text("[generl]")
    assert kernels_below(top) == [top / "a", top / "deep/er/b", top / "mistyped"]
    assert kernels_below(top / "a") == []


def test_a_kernel_that_fails_hides_no_other(top):
    add_kernel(top, "bad-config").edit("build.toml", "[general]", "[general")
    (add_kernel(top, "bad-package").root / "torch-ext/soft_cap/__init__.py").unlink()
    good, gpu = add_kernel(top, "in/good"), add_kernel(top, "only-gpu")
    gpu.edit("build.toml", '"cpu", ', "")
    expected = {"bad-config": "failed", "bad-package": "failed", "in/good": "ok"}
    for command in ("compile", "check"):
        output = kiln(command, top, "--backend=cpu", status=1)
        assert verdicts(output) == expected | {"only-gpu": "skipped"}
        assert error_code(output) == "kernels-failed"
        assert "[config-syntax]" in output
        assert "[missing-source]" in output
    assert good.variant().name == "torch-cpu"
    assert not (gpu.root / "build").exists()
    assert verdicts(kiln("compile", cwd=top / "in")) == {"good": "ok"}
    output = kiln("compile", top / "in", "--backend=rocm", status=1)
    assert error_code(output) == "kernels-skipped"

    quietly = ("sh", "-c", '"$@" 2>/dev/null', "sh", sys.executable, "-m", "kernel_kiln")
    report = json.loads(run(*quietly, "check", "--json", cwd=top, status=1))
    assert report["code"] == "kernels-failed"
    found = {name: (each["verdict"], each["code"]) for name, each in report["kernels"].items()}
    assert found == {
        "bad-config": ("failed", "config-syntax"),
        "bad-package": ("failed", "missing-source"),
        "in/good": ("ok", None),
        "only-gpu": ("ok", None),
    }
    alone = json.loads(run(*quietly, "check", "--json", good.root))
    assert report["kernels"]["in/good"] | {"format": 1} == alone | {"verdict": "ok"}


def test_a_watch_tests_every_kernel_and_then_those_that_changed(top):
    failing = add_kernel(top, "a", "def test_it(): assert False")
    add_kernel(top, "b")
    add_kernel(top, "c", "")
    with watching(Kernel(top), "-s") as watch:
        output = watch.next_round()
        assert verdicts(output) == {"a": "failed", "b": "ok", "c": "skipped"}
        assert re.findall(r"tested (\w)", output) == ["b"]
        failing.write("tests/test_it.py", PASSING)
        output = watch.next_round()
        assert verdicts(output) == {"a": "ok", "b": "ok", "c": "skipped"}
        assert re.findall(r"tested (\w)", output) == ["a"]


def test_a_watch_sees_shared_files_even_before_a_build_has_passed(tiny):
    other = Kernel.copy(tiny.root, tiny.root.with_name("other"))
    other.edit("build.toml", '["include"]', '["include", "../far/.."]')
    saves = Saves(share(tiny).root, other.root)
    saves.begin_round()
    saves.add_included_files()
    for name in ("include/by_include.h", "library/new.h", "common/new.cpp", "far/beyond.h"):
        tiny.write(f"../{name}", "// Saved.")
        assert saves.begin_round() == [tiny.root, other.root], name
    tiny.write("src/new.h", "")
    assert saves.begin_round() == [tiny.root]


def test_a_watch_sees_what_a_generator_reads_and_not_what_it_writes(tiny):
    table = '[generate.it]\ncommand = ["true"]\ninputs = ["../data"]\noutputs = ["src/made*"]\n'
    tiny.edit("build.toml", "[torch]", f"{table}[torch]")
    tiny.write("../data/old.txt", "")
    saves = Saves(tiny.root)
    saves.begin_round()
    tiny.write("src/made.cpp", "")
    assert saves.begin_round() == []
    tiny.write("../data/new.txt", "")
    saves.wait(limit=10)
    assert saves.has_any()


def test_a_shared_file_that_no_commit_has_makes_a_release_dirty(tmp_path):
    top = tmp_path / "repository"
    kernel = share(Kernel.copy(REPO / "tests/support/kernels/tiny", top / "tiny"))
    commit_all(top)
    kernel.write("../other/new.h", "")
    assert not git_source(kernel.root).dirty
    for name in ("common/by_path.h", "common/shared.cpp", "far/beyond.h", "library/by_library.h"):
        git(top, "rm", "--cached", name)
        git(top, "commit", "-m", "Untrack it")
        assert git_source(kernel.root).dirty, name
        commit_all(top)
        assert not git_source(kernel.root).dirty
    kernel.write("../../outside.h", "")
    kernel.write("src/answer.cpp", '#include "../../../outside.h"')
    commit_all(top)
    assert git_source(kernel.root).dirty
