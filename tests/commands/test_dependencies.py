"""`kernel-depends` in tests and audits, with the real `kernels` and no Hub."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from forks import USAGE_ERROR, build, forked_pytest, new_kernel, stopped_by
from helpers import OLD_LOADER, Kernel, error_line, kiln, warning_codes
from hub_stand_in import Hub
from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.run import audit
from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.dependencies import resolve
from watching import watching

LAST = "torch-ext/last/twice.py"
TEST = """\
    def test_it(kernel):
        assert kernel.left.last is kernel.right.last
        assert kernel.left.last.twice(4) == 8
"""


@pytest.fixture(scope="module")
def run_pytest(tmp_path_factory):
    with forked_pytest(tmp_path_factory.mktemp("forks")) as run_pytest:
        yield run_pytest


def depend(kernel, *names, asked="version = 1", table="general"):
    entries = ", ".join(f'{{ repo-id = "acme/{name}", {asked} }}' for name in names)
    title = "" if table == "general" else f"[{table}]\n"
    kernel.edit(
        "build.toml", "[general.hub]", f"{title}kernel-depends = [{entries}]\n[general.hub]"
    )
    gets = "".join(f"; {name} = kernels.get_kernel_dep('acme/{name}')" for name in names)
    if table == "general":
        init = f"torch-ext/{kernel.root.name}/__init__.py"
        kernel.edit(init, "import torch", f"import kernels, torch{gets}")
    build(kernel)


@pytest.fixture
def diamond(tmp_path):
    top, left, right, last = (new_kernel(tmp_path, n) for n in ("top", "left", "right", "last"))
    depend(top, "left", "right")
    depend(left, "last")
    depend(right, "last")
    top.write("tests/test_it.py", TEST)
    return top, left, last


def tree_of(kernel, backend="cpu", **overrides):
    named = {f"acme/{name}": path for name, path in overrides.items()}
    return resolve(read_project(kernel.root), backend, named)


def notes(kernel):
    return "\n".join(audit([kernel.variant("torch-cpu")], Policy()).notes())


def test_siblings_serve_the_whole_tree_and_must_be_fresh(diamond, run_pytest, tmp_path):
    top, _, last = diamond
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/build.toml").write_text("acme/last [")
    output = run_pytest(top.root)
    assert output.count(f"the dependency acme/last is {last.root}/build, from a sibling") == 1
    assert "warning" not in output
    output = run_pytest(top.root, status=USAGE_ERROR, PYTHONPATH=OLD_LOADER)
    assert stopped_by(output, "missing-package", "0.16.0", "kernels>=0.17")
    old = shutil.copytree(last.variant("torch-cpu"), tmp_path / "old")
    last.edit(LAST, "2 * x", "x + x")
    assert stopped_by(run_pytest(top.root, status=USAGE_ERROR), "stale-build", LAST)
    build(last)
    # The loader prefers this name, and it arrives only after the first check.
    preferred = last.root / "build/torch-stable-abi210-cpu-x86_64-linux"
    arrive = f"os.rename({str(old)!r}, {str(preferred)!r})"
    top.write("tests/conftest.py", f"import os\ndef pytest_collection(): {arrive}")
    assert stopped_by(run_pytest(top.root, status=1), "stale-build", LAST)
    shutil.rmtree(last.root / "build")
    assert stopped_by(run_pytest(top.root, status=USAGE_ERROR), "no-variant", last.root / "build")


def test_local_kernels_wins_and_another_version_is_named(diamond, run_pytest, tmp_path):
    top, _, last = diamond
    last.edit("build.toml", "version = 1", "version = 2")
    build(last)
    bundle = shutil.move(last.root / "build", tmp_path / "bundle")
    output = run_pytest(top.root, "-q", LOCAL_KERNELS="acme/last=../bundle")
    assert set(warning_codes(output)) == {"dependency-version"}
    assert all(fact in output for fact in ("acme/left", "version 1", "bundle", "version 2"))
    shutil.rmtree(bundle / "torch-cpu")
    output = run_pytest(top.root, status=USAGE_ERROR, LOCAL_KERNELS=f"acme/last={bundle}")
    assert stopped_by(output, "bad-dependency", bundle, "cpu variant")


def test_the_hubs_copy_is_used_only_when_allowed(diamond, run_pytest, tmp_path):
    top, _, last = diamond
    commit, cached = "a" * 40, tmp_path / "cache/kernels--kernels-community--last"
    shutil.copytree(last.root / "build", cached / "snapshots" / commit / "build")
    for name in ("left", "right"):
        other = Kernel(tmp_path / name)
        other.edit("build.toml", 'acme/last", version = 1', f'acme/last", revision = "{commit}"')
        for path in ("build.toml", f"torch-ext/{name}/__init__.py"):
            other.edit(path, "acme/last", "kernels-community/last")
        build(other)
    output = run_pytest(top.root, status=USAGE_ERROR, KERNELS_CACHE=cached.parent)
    allow = "--kiln-allow-hub=kernels-community/last"
    assert stopped_by(output, "bad-dependency", "acme/left", allow)

    last.edit("build.toml", "acme/last", "kernels-community/last")
    last.edit(LAST, "2", "3")
    assert "1 passed" in run_pytest(top.root, allow, KERNELS_CACHE=cached.parent)
    assert f"revision {commit}" in tree_of(top).warnings[0]


def test_kiln_test_builds_the_tree_from_the_bottom_and_watches_it(diamond, tmp_path):
    top, left, last = diamond
    last.root = shutil.move(last.root, tmp_path / "elsewhere/last")
    for kernel in diamond:
        shutil.rmtree(kernel.root / "build")
    with watching(top, LOCAL_KERNELS="acme/last=../elsewhere/last/build") as watch:
        output = watch.next_round()
        assert output.index(f"in {last.root}\n") < output.index(f"in {left.root}\n")
        assert "1 passed" in output
        assert "libtorch" not in Path(f"/proc/{watch.process.pid}/maps").read_text()
        last.edit(LAST, "2", "3")
        assert "assert 12 == 8" in watch.next_round()


def test_a_conftest_that_drops_a_dependency_stops_the_run(diamond, run_pytest):
    top = diamond[0]
    top.write("tests/conftest.py", "import os; os.environ['LOCAL_KERNELS'] = 'acme/top=build'")
    assert stopped_by(run_pytest(top.root, status=USAGE_ERROR), "bad-setting", "acme/last")


def test_a_cycle_stops_the_run(diamond, run_pytest):
    top, _, last = diamond
    depend(last, "top")
    cycle = "acme/top -> acme/left -> acme/last -> acme/top"
    assert stopped_by(run_pytest(top.root, status=USAGE_ERROR), "bad-dependency", cycle)
    assert cycle in notes(top)


def test_each_backend_has_a_tree_of_its_own(tmp_path, run_pytest):
    top, last = new_kernel(tmp_path, "top"), new_kernel(tmp_path, "last")
    depend(top, "last", "absent", table="general.cuda")
    top.write("tests/test_it.py", "def test_it(kernel): ...")
    assert "dependency" not in run_pytest(top.root).replace(str(tmp_path), "")
    tree = tree_of(top, "cuda")
    assert (list(tree.places), tree.missing) == (["acme/last"], {"acme/absent": "acme/top"})
    last.edit("build.toml", ', "cuda"]', "]")
    (error,) = tree_of(top, "cuda").errors
    assert "cuda" in error and str(last.root / "build.toml") in error


def test_two_siblings_of_one_repository_are_told_apart_by_version_or_not_at_all(diamond, tmp_path):
    top, _, last = diamond
    copy = shutil.copytree(last.root, tmp_path / "copy")
    assert f"{copy} or {last.root}" in tree_of(top).errors[0]
    assert not tree_of(top, last=copy).errors
    last.edit("build.toml", "version = 1", "version = 2")
    assert tree_of(top).places["acme/last"] == copy / "build"


def test_a_release_is_loaded_with_its_siblings(diamond):
    top, _, last = diamond
    release = ("-c", "import kernel_kiln; kernel_kiln.setup('setup.py')", "build_kernel")
    top.edit("torch-ext/top/__init__.py", "from .twice", "left.last.absent\nfrom .twice")
    output = top.run(sys.executable, *release, "--release", "--backend=cpu", status=1)
    assert f"takes acme/last from {last.root}/build" in output
    assert "has no attribute 'absent'" in output


def test_the_load_audit_says_why_it_cannot_load_and_asks_no_hub(diamond, tmp_path):
    top, left, last = diamond
    last.edit("build.toml", "edition = 6", 'edition = 6\npython-depends = ["helion"]')
    assert "not loaded, since its dependency acme/last has no fresh cpu variant" in notes(top)
    build(last)
    assert "not loaded, since last needs helion" in notes(top)
    shutil.rmtree(last.root)
    with Hub() as hub:
        online = hub.variables(tmp_path / "hf") | {"HF_HUB_OFFLINE": None, "KILN_BACKEND": "cpu"}
        output = kiln("check", "--load", top.root, status=1, **online)
        assert "acme/left depends on acme/last, which is not here" in output
        assert "no variant can be loaded here" in error_line(output)
        online["HF_HUB_OFFLINE"] = "0"
        # The loader's first question, which the stand-in does not answer.
        asked = "'acme/last' could not verify publisher trust"
        assert asked in kiln("check-abi", left.variant("torch-cpu"), status=1, **online)


def test_the_load_audit_does_not_pass_with_a_stale_variant_beside_a_fresh_one(diamond, tmp_path):
    top, _, last = diamond
    old = shutil.copytree(last.variant("torch-cpu"), tmp_path / "old")
    last.edit(LAST, "2 * x", "x + x")
    build(last)
    old = old.rename(last.root / "build/torch19-cxx11-cpu-x86_64-linux")
    assert "not loaded" not in notes(top)
    old.rename(last.root / "build/torch-stable-abi29-cpu-x86_64-linux")
    assert "takes a stale variant of its dependency acme/last" in notes(top)


def test_dependencies_that_are_not_tables_are_an_error_in_the_metadata(diamond):
    top = diamond[0]
    damaged = top.metadata("torch-cpu") | {"kernel-depends": ["acme/left"]}
    (top.variant("torch-cpu") / "metadata.json").write_text(json.dumps(damaged))
    (found,) = audit([top.variant("torch-cpu")], Policy()).by_variant["torch-cpu"]
    assert (found.code, found.is_error) == ("metadata", True) and "kernel-depends" in found.text
