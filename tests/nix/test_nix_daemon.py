"""A new user's Nix: an empty store, a daemon, the sandbox on, no root, no Python, one mirror."""

import json
import re
import shutil

import pytest

from header_libraries import depend_on, header_repository
from helpers import REPO, Kernel, compiled, error_code, error_line, git, kiln, wheel
from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from nix_daemon import IS_ROOT, plain_user
from nix_store import CPU_ROW, commit_all, with_flake

pytestmark = pytest.mark.nix

NOBODY_LISTENS = "http://127.0.0.1:1"
DEVELOP = ("nix", "develop", "-c")
# The suite writes in the user's repositories too.
TRUSTING = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"}


class UsersKernel(Kernel):
    def __init__(self, root, user):
        super().__init__(root)
        self.user = user

    def run(self, *command, **options):
        self.user.take(self.root)
        return self.user.run(*command, cwd=self.root, **options)

    def with_arguments(self, arguments):
        text = (self.root / "flake.nix").read_text()
        self.write("flake.nix", re.sub(r"path = \./\.;.*", f"path = ./.; {arguments}", text))


@pytest.fixture(scope="module")
def user(checkout):
    with plain_user(checkout) as user, pytest.MonkeyPatch.context() as patch:
        for name, value in TRUSTING.items():
            patch.setenv(name, str(value))
        yield user


@pytest.fixture(scope="module")
def first(user, mirror):
    """A project from `kiln init`, after its first `nix build`."""
    settings = mirror.variables | {"PYTHONPATH": user.home / "kiln/builder"}
    kiln("init", "--name=acme/my-op", "--backends=cpu", cwd=user.home, **settings)
    kernel = UsersKernel(user.home / "my-op", user)
    assert user.store.names() == set()
    kernel.run("nix", "build")
    kernel.run("git", "commit", "--all", "--message=Start")
    return kernel


@pytest.fixture
def clone(first, user, request):
    root = user.home / request.node.name.partition("[")[0]
    user.run("git", "clone", first.root, root, cwd=user.home)
    yield UsersKernel(root, user)
    shutil.rmtree(root, ignore_errors=True)


def three_commands(kernel):
    kernel.run("nix", "build")
    assert (kernel.root / "result" / CPU_ROW / "metadata.json").is_file()
    assert "5 passed" in kernel.run("nix", "develop", ".#test", "-c", "pytest")
    assert "5 passed" in kernel.run(*DEVELOP, "sh", "-ec", "python setup.py build_kernel; pytest")


def test_the_three_commands_need_no_fetch_step(first, mirror):
    first.run("sh", "-c", "command -v python3 python gcc", status=None)
    three_commands(first)
    assert "torch-2.13.0+cpu-cp311-cp311-manylinux_2_28_x86_64.whl" in mirror.served
    assert not [name for name in mirror.served if name.startswith(("nvidia", "cuda", "triton"))]
    assert len(mirror.served) == len(set(mirror.served))


def test_a_shell_follows_new_packages_and_a_new_folder_name(clone, user):
    wheel(clone.root, "tool", "1", script="tool = tool:main", code="def main(): print('ran')")
    clone.run(*DEVELOP, "pip", "install", "--no-index", "tool-1-py3-none-any.whl")
    clone.with_arguments("pythonCheckInputs = ps: [ ps.einops ];")
    steps = ("sh", "-ec", 'python -c "import einops"; tool; echo "$LOCAL_KERNELS"')
    for root in (clone.root, clone.root.with_name("renamed")):
        clone.root = clone.root.rename(root)
        assert clone.run(*DEVELOP, *steps).split()[-2:] == ["ran", f"acme/my-op={root}/build"]


def test_a_shell_that_cannot_be_whole_fails(clone, user):
    outside = user.run("nix", "develop", clone.root, "-c", "echo", "in", cwd="/", status=1)
    assert error_code(outside) == "shell"
    assert "build.toml" in error_line(outside)
    (clone.root / ".kiln").mkdir(mode=0o555)
    output = clone.run(*DEVELOP, "echo", "entered", status=1)
    assert error_code(output) == "shell"
    assert f"{clone.root}/.kiln/" in error_line(output)
    assert "entered" not in output


def test_kilns_commands_work_on_the_stores_read_only_files(clone, user):
    for _ in range(2):
        clone.run("nix", "run", ".#build-and-copy")
    assert "5 passed" in clone.run("nix", "run", ".#ci-test")
    steps = "kiln create-pyproject --force; kiln update-build; python setup.py build_kernel; "
    steps += "kiln clean; kiln doctor --json"
    output = clone.run(*DEVELOP, "sh", "-ec", steps)
    nix = json.loads(output[output.index("{") :])["nix"]
    assert (nix["daemon"], nix["sandbox"], nix["flakes"]) == (True, True, True)
    assert nix["trusted"] is False


def test_the_checks_build_and_test_the_kernel(clone):
    clone.run("nix", "flake", "check")
    clone.write("tests/test_more.py", "def test_more(): assert 'wrong' == 'right'")
    clone.run("git", "add", "tests")
    assert "1 failed, 5 passed" in clone.run("nix", "flake", "check", status=None)
    clone.run("git", "rm", "--force", "tests/test_more.py")
    clone.write("csrc/relu_cpu.cpp", "garbage")
    assert "relu_cpu.cpp:1:1: error" in clone.run("nix", "flake", "check", "-L", status=None)


def package(name, files):
    """A derivation of the user's own, with these executable files."""
    tools = '(import "${kiln}/builder/nix/toolbox.nix" { }).base'
    lines = [
        f"mkdir -p $(dirname $out/{path}); printf '{text}' >$out/{path}; chmod +x $out/{path}"
        for path, text in files.items()
    ]
    # Or chmod would take the shell's place. It closes its output early, and Nix then kills it.
    lines.append("exit 0")
    return (
        f'(derivation {{ name = "{name}"; system = "x86_64-linux"; builder = "/bin/sh"; '
        f'PATH = "${{{tools}}}/bin"; args = [ "-ec" "{"; ".join(lines)}" ]; }})'
    )


def test_a_derivation_is_offered_whole_or_refused(clone):
    site = "lib/python3.11/site-packages"
    needed = package("needed", {f"{site}/needed.py": "WORD = 42"})
    files = {
        f"{site}/own.py": "from needed import WORD",
        "bin/in-shell": r"#!/bin/sh\necho shell",
        "bin/in-python": r"#!/usr/bin/env python3\nimport own; print(own.WORD)",
        "nix-support/propagated-build-inputs": f"${{{needed}}}",
    }
    tool = package("tool", {"bin/tool": r"#!/bin/sh\necho tool"})
    clone.with_arguments(
        f"pythonCheckInputs = _: [ {package('own', files)} ]; shellPackages = [ {tool} ];".replace(
            "\\", "\\\\"
        )
    )
    for shell in (".", ".#test"):
        output = clone.run("nix", "develop", shell, "-c", "sh", "-ec", "in-shell; in-python; tool")
        assert output.split()[-3:] == ["shell", "42", "tool"]
    for given, cause in [
        (package("new", {"lib/python3.13/site-packages/new.py": ""}), "for python3.13"),
        (package("whole", {"bin/python3": ""}), "Python of its own"),
        (package("data", {"share/data": ""}), "nothing in bin/"),
        ('"scipy"', "without quotes"),
    ]:
        clone.with_arguments(f"pythonCheckInputs = _: [ {given} ];")
        output = clone.run(*DEVELOP, "true", status=None)
        assert "[flake-setting]" in output
        assert cause in output


def test_direnv_enters_the_shell(clone, user):
    # direnv's own scripts use more of the host's programs.
    path = f"{user.variables['PATH']}:/usr/bin:/bin"
    # It starts itself again by the path of its own program.
    direnv = user.store.tools / "root/usr/bin/direnv"
    clone.run(direnv, "allow", PATH=path)
    show = ("sh", "-c", 'command -v pytest; echo "$LOCAL_KERNELS"')
    pytest_path, local_kernels = clone.run(direnv, "exec", ".", *show, PATH=path).split()[-2:]
    assert pytest_path.startswith(f"{clone.root}/.kiln/")
    assert local_kernels == f"acme/my-op={clone.root}/build"
    assert clone.run("git", "status", "--short") == ""


@pytest.mark.extended
def test_the_template_and_the_kiln_package_start_a_kernel(first, user, mirror):
    kernel = UsersKernel(user.home / "from-template", user)
    kernel.root.mkdir()
    url = f"git+file://{user.home}/kiln"
    assert "kiln lock" in kernel.run("nix", "flake", "init", "--template", url)
    kernel.edit("flake.nix", "git+file:///path/to/kiln", url)
    kernel.run("sh", "-ec", f"git init; git add .; nix build --out-link ../tool {url}#kiln")
    assert [path.name for path in (user.home / "tool/bin").iterdir()] == ["kiln"]
    settings = {name: value for name, value in mirror.variables.items() if value}
    kernel.run("../tool/bin/kiln", "lock", **settings)
    (user.home / "tool").unlink()
    assert "5 passed" in kernel.run("nix", "develop", f".#testShells.{CPU_ROW}", "-c", "pytest")


@pytest.mark.parametrize("scheme", ["http", "file"])
@pytest.mark.extended
def test_a_git_header_library_needs_no_fetch_step_either(first, user, mirror, serve, scheme):
    remote = user.home / f"words-{scheme}"
    table = header_repository(remote)
    (remote / "include/words/word.h").write_text(f'#define WORD "by {scheme}"\n')
    commit_all(remote)
    table = re.sub(r"\b[0-9a-f]{40}\b", git(remote, "rev-parse", "HEAD").strip(), table)
    git(remote, "update-server-info")
    settings = mirror.variables
    if scheme == "http":
        # Only the author's git settings know where that repository really is.
        table = table.replace(f"file://{remote}", f"{NOBODY_LISTENS}/words")
        config = user.home / "redirecting"
        config.write_text(f'[url "{serve(remote)}/.git"]\ninsteadOf = {NOBODY_LISTENS}/words\n')
        settings["GIT_CONFIG_GLOBAL"] = config
    tiny = Kernel.copy(REPO / "tests/support/kernels/tiny", user.home / f"tiny-{scheme}")
    depend_on(tiny, table)
    with_flake(tiny, user.home / "kiln", "torchVersions = builtins.filter (entry: entry ? cpu);")
    kiln("lock", tiny.root, **settings)
    user.take(remote)
    assert "src/answer.cpp" in compiled(UsersKernel(tiny.root, user).run("nix", "build", "-L"))
    (library,) = (tiny.root / "result" / CPU_ROW).glob("*.so")
    assert f"by {scheme}".encode() in library.read_bytes()


def test_a_wheel_that_only_a_local_folder_has(clone, user, mirror):
    (user.home / "wheels").mkdir()
    wheel(user.home / "wheels", "private", "1")
    settings = mirror.variables | {"PIP_FIND_LINKS": user.home / "wheels"}
    assert "private-1-py3-none-any.whl" in kiln("lock", clone.root, "--python=private", **settings)
    clone.with_arguments("pythonCheckInputs = ps: [ ps.private ];")
    clone.run(*DEVELOP, "python", "-c", "import private")


def test_a_mirror_cannot_change_a_file(clone, user, serve):
    (pin,) = read_lock(OWN_PINS)["layers"]["python-py-cpuinfo"]
    folder = user.home / "index/py-cpuinfo"
    folder.mkdir(parents=True)
    wheel(folder, "py_cpuinfo", pin["version"]).rename(folder / pin["file"])
    clone.with_arguments("pythonCheckInputs = ps: [ ps.py-cpuinfo ];")
    index = serve(folder.parent)
    output = clone.run("nix", "develop", "--impure", "-c", "true", status=None, PIP_INDEX_URL=index)
    assert "DO NOT MATCH THE HASHES" in output
    assert "[download-failed]" in output
    assert "nix run .#fetch\n" in output


@pytest.mark.skipif(not IS_ROOT, reason="only root can make a folder of another user's")
def test_a_download_passes_over_the_daemons_unreadable_home(user, mirror):
    (pin,) = [pin for pin in read_lock(OWN_PINS)["layers"]["base"] if pin["name"] == "tzdata"]
    request = {
        "pin": json.dumps(pin),
        "mirrors": json.dumps({"conda-forge": f"{mirror.url}/conda/conda-forge"}),
        "rattler": shutil.copy(mirror.file(read_lock(OWN_PINS)["rattler"]["file"]), user.home),
        "out": user.home / "downloaded",
        "HOME": user.store.folder / "root",
    }
    fetch = ("/usr/bin/python3", "kiln/builder/nix/fetch", "--derivation")
    user.run(*fetch, cwd=user.home, **request)
    assert (user.home / "downloaded").stat().st_size == pin["size"]


@pytest.mark.extended
def test_a_colleague_chooses_another_mirror(clone, mirror):
    clone.write(
        "kiln.lock", (clone.root / "kiln.lock").read_text().replace(mirror.url, NOBODY_LISTENS)
    )
    clone.with_arguments("pythonCheckInputs = ps: [ ps.rich ];")
    steps = ("-c", "python", "-c", "import rich")
    assert "[download-failed]" in clone.run("nix", "develop", *steps, status=1)
    settings = {name: value for name, value in mirror.variables.items() if value}
    clone.run("nix", "develop", "--impure", *steps, **settings)


@pytest.mark.extended
def test_the_three_commands_work_after_garbage_collection(first, user):
    for link in (*user.home.glob("*/result"), *user.home.glob("*/.direnv/*")):
        link.unlink()
    # Installing the shell's tools again would take minutes. This is the manual's way to keep them.
    first.run("/bin/mkdir", "-p", ".kiln")
    first.run("nix", "develop", "--profile", ".kiln/profile", "-c", "true")
    first.run("nix-store", "--gc")
    names = user.store.names()
    assert "kiln-base" in names
    assert not [name for name in names if name.endswith((".whl", "-unpacked", "kernel-variants"))]
    three_commands(first)
