"""Kiln as pip installs it, far from the checkout, and the Kiln that a new flake points at."""

import json
import re
import shutil
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from helpers import Kernel, git, kiln, run, warning_codes
from nix_store import CPU_ROW, CUDA_ROW, commit_all
from pages import DOCS, blocks, quotes

BOTH_VARIANTS = [CPU_ROW, CUDA_ROW]


def build_wheel(checkout, folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=checkout)
    (wheel,) = folder.glob("*.whl")
    return wheel


def new_environment(folder, store):
    """It has only Torch, which is this one's, linked. Return the variables that activate it."""
    run(sys.executable, "-m", "venv", folder)
    (site,) = folder.glob("lib/*/site-packages")
    torch = metadata.distribution("torch")
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (site / name).symlink_to(torch.locate_file(name))
    # This adds what Torch requires.
    run(folder / "bin/pip", "install", "--no-compile", "torch")
    path = f"{folder}/bin:{store.tools}/bin:/usr/bin:/bin"
    return store.variables | {"PATH": path, "PYTHONPATH": None, "PIP_NO_COMPILE": "0"}


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    return build_wheel(checkout, tmp_path_factory.mktemp("dist"))


@pytest.fixture
def site(wheel, tmp_path):
    """The wheel, unpacked."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


def init(name, code, folder, **variables):
    """Start a kernel with the Kiln in `code`, and return its flake's input and what was said."""
    variables = {"PYTHONPATH": code, "XDG_DATA_HOME": folder / "data"} | variables
    output = kiln("init", name, cwd=folder, **variables)
    return re.search(r"inputs.kiln = (.*);", (folder / name / "flake.nix").read_text())[1], output


def installed_from(site, url, commit):
    (info,) = site.glob("*.dist-info")
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}}
    (info / "direct_url.json").write_text(json.dumps(origin))


@pytest.mark.compile
@pytest.mark.nix
@pytest.mark.extended
def test_the_tutorial_works_with_kiln_from_a_git_url(store, checkout, tmp_path):
    variables = new_environment(tmp_path / "venv", store)
    folder, output = tmp_path, ""
    for kind, code in blocks((DOCS / "guide/tutorial.md").read_text()):
        if kind == "text":
            assert [line for line in code.splitlines() if not quotes(line, output)] == [], output
            continue
        assert kind == "sh"
        steps = code.replace("/path/to/kiln", str(checkout))
        status = None if steps.endswith("# fails\n") else 0
        output = run("bash", "-ec", f"{steps}pwd", cwd=folder, status=status, **variables)
        folder = Path(output.splitlines()[-1]) if status == 0 else folder
    run("nix", "flake", "lock", cwd=folder, **variables)
    locked = json.loads((folder / "flake.lock").read_text())["nodes"]["kiln"]["original"]
    commit = git(checkout, "rev-parse", "HEAD").strip()
    assert (locked["url"], locked["rev"]) == (f"file://{checkout}", commit)


@pytest.mark.compile
@pytest.mark.nix
@pytest.mark.extended
def test_a_wheel_builds_and_tests_and_the_flake_outlives_it(store, checkout, tmp_path):
    variables = new_environment(tmp_path / "venv", store)
    wheel = build_wheel(checkout, tmp_path)
    run("pip", "install", f"{wheel}[test]", **variables)
    wheel.unlink()
    run("kiln", "init", "--name=acme/my-op", "--backends=cpu", cwd=tmp_path, **variables)
    kernel = Kernel(tmp_path / "my-op", "python", **variables)
    assert "kernel_kiln/_share/builder/cmake" in kernel.build("--show-commands")
    assert "5 passed" in kernel.run("kiln", "test")
    kernel.run("kiln", "build")
    assert not (kernel.root / "flake.lock").exists()
    result = kernel.root / "result"
    built = result.readlink()
    assert (built / CPU_ROW / "metadata.json").is_file()

    shutil.rmtree(tmp_path / "venv")
    result.unlink()
    kernel.run("nix", "build")
    assert result.readlink() == built


def test_the_wheel_carries_the_whole_flake(wheel, checkout):
    with zipfile.ZipFile(wheel) as archive:
        modes = {
            entry.filename.removeprefix("kernel_kiln/_share/"): entry.external_attr >> 16
            for entry in archive.infolist()
            if "/_share/" in entry.filename
        }
    tracked = git(checkout, "ls-files", "builder", "templates", "flake.nix", "flake.lock").split()
    assert sorted(modes) == sorted(name for name in tracked if "__pycache__" not in name)
    assert modes["builder/nix/fetch"] & 0o100


def test_each_version_gets_one_copy_for_its_flakes(site, tmp_path):
    first, _ = init("first", site, tmp_path)
    assert f'"path:{tmp_path}/data/kiln/' in first
    run(sys.executable, "-m", "compileall", site / "kernel_kiln/_share/builder/nix")
    assert init("again", site, tmp_path)[0] == first
    (site / "kernel_kiln/_share/builder/nix/tools.toml").write_text("")
    assert init("upgraded", site, tmp_path)[0] != first
    assert len(list((tmp_path / "data/kiln").iterdir())) == 2


def test_with_no_place_for_a_copy_the_flake_takes_the_installed_files(site, tmp_path):
    (tmp_path / "data").touch()
    found, output = init("my-op", site, tmp_path)
    assert f'"path:{site}/kernel_kiln/_share"' in found
    assert warning_codes(output) == ["os-error"]


def test_a_repository_that_is_gone_is_not_named(site, tmp_path):
    installed_from(site, f"file://{tmp_path}/gone", "0" * 40)
    assert f'"path:{tmp_path}/data/kiln/' in init("my-op", site, tmp_path)[0]


@pytest.mark.nix
def test_nix_finds_a_remote_commit_on_any_branch(bare_store, checkout, site, tmp_path, serve):
    git(tmp_path, "clone", checkout, "remote")
    remote = tmp_path / "remote"
    git(remote, "switch", "--create", "side")
    (remote / "README.md").write_text("changed")
    commit_all(remote)
    commit = git(remote, "rev-parse", "HEAD").strip()
    git(remote, "switch", "-")
    git(remote, "update-server-info")
    url = f"{serve(remote)}/.git"
    installed_from(site, url, commit)
    assert f'url = "{url}"; rev = "{commit}"' in init("my-op", site, tmp_path)[0]
    assert bare_store.evaluate(".#variants", tmp_path / "my-op") == BOTH_VARIANTS


@pytest.mark.nix
def test_nix_takes_a_clone_without_history(bare_store, checkout, tmp_path):
    git(tmp_path, "clone", "--depth=1", f"file://{checkout}", "clone")
    assert f"file://{tmp_path}/clone?" in init("my-op", tmp_path / "clone/builder", tmp_path)[0]
    assert bare_store.evaluate(".#variants", tmp_path / "my-op") == BOTH_VARIANTS
