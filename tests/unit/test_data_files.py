"""Which files of the package go into a variant."""

import errno
import os
import re
from pathlib import Path

import pytest

from kernel_kiln.audit.quick import package_warnings
from kernel_kiln.project.files import read_package
from kernel_kiln.project.reader import read_project
from kernel_kiln.util.diagnostics import KilnError

PACKAGE = "torch-ext/tiny"
FILES = {"a/b/E=8,N=64.json", "a/metadata.json", "a/x.tar.gz", "a/xjson", "t.pyi", "LICENSE"}
NEVER = {".hidden.json", ".cache/x.json", "old.pyc", "__pycache__/x.json"}


@pytest.mark.parametrize(
    ("pyext", "taken"),
    [
        ("", set()),
        ('pyext = ["json", "pyi", "pyc"]', {"a/b/E=8,N=64.json", "a/metadata.json"}),
        ('pyext = [".tar.gz"]', {"a/x.tar.gz"}),
    ],
)
def test_an_arch_kernel_takes_python_and_pyext(tiny, pyext, taken):
    tiny.edit("build.toml", "[torch]", f"[torch]\n{pyext}")
    for name in FILES | NEVER:
        tiny.write(f"{PACKAGE}/{name}", "")
    assert set(read_package(read_project(tiny.root))) == {"__init__.py", *taken}


def test_a_noarch_kernel_takes_all_and_links_become_files(noarch):
    for name in FILES | NEVER:
        noarch.write(f"torch-ext/soft_cap/{name}", "")
    noarch.write("shared/table.bin", "7")
    (noarch.root / "torch-ext/soft_cap/linked").symlink_to("../../shared")
    noarch.build("--backend=cpu")
    own = {"__init__.py", "_ops.py", "_triton.py", "linked/table.bin"}
    assert set(noarch.metadata()["digest"]["files"]) == own | FILES
    assert noarch.loaded("open(kernel.__path__[0] + '/linked/table.bin').read()") == "7"
    first = noarch.id
    noarch.edit("shared/table.bin", "7", "8", keep_mtime=True)
    noarch.build("--backend=cpu")
    assert noarch.id != first


@pytest.mark.parametrize("name", ["metadata.json", "metadata.json.sigstore"])
def test_a_name_that_the_loader_keeps_for_itself_is_refused(noarch, name):
    noarch.write(f"torch-ext/soft_cap/{name}", "")
    with pytest.raises(KilnError, match=re.escape(name)):
        read_package(read_project(noarch.root))


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("open(here / f'a/b/E={experts},N={size}.json')", ['add "json" to pyext']),
        ("open(here / 'LICENSE')", ["give it a name that is not hidden"]),
        ("import json  # see the LICENSE", []),
    ],
)
def test_a_file_that_is_left_out_is_named_if_the_python_may_read_it(tiny, code, named):
    for name in FILES:
        tiny.write(f"{PACKAGE}/{name}", "")
    tiny.write(f"{PACKAGE}/__init__.py", code)
    project = read_project(tiny.root)
    found = package_warnings(project, read_package(project))
    assert all(hint in finding.text for hint, finding in zip(named, found, strict=True))


def test_a_folder_that_cannot_be_read_is_not_passed_over(tiny, monkeypatch):
    tiny.write(f"{PACKAGE}/tuned/table.py", "")
    scandir = os.scandir

    # No mode keeps root out.
    def refusing(path):
        if Path(path).name == "tuned":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(KilnError, match=r"tuned \(Permission denied\)"):
        read_package(read_project(tiny.root))
