"""Data files are never held whole, are hashed once, and cannot change between hash and copy."""

import hashlib
import io
import re
import tracemalloc
import zipfile
from argparse import Namespace
from pathlib import Path

import pytest

from forks import build, new_kernel
from kernel_kiln import build as building
from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.run import audit
from kernel_kiln.audit.variant_files import matches_in
from kernel_kiln.cli.commands.check import check
from kernel_kiln.project.data import BLOCK_SIZE
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import read_settings
from kernel_kiln.testing.freshness import require_fresh
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.wheel.wheel_file import build_wheel

SIZE = 16 << 20
TABLE = "torch-ext/my_op/table.bin"
RELEASE = {"KILN_RELEASE": "1", "KILN_NO_AUDIT": "1", "KILN_BACKEND": "cpu"}


@pytest.fixture(params=["files", "zip"])
def op(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    kernel = new_kernel(tmp_path)
    kernel.edit("build.toml", "edition = 6", f'edition = 6\nbuild-layout = "{request.param}"')
    (kernel.root / TABLE).write_bytes(bytes(SIZE))
    return kernel


def bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def test_no_step_holds_it_whole(op, tmp_path):
    variant = op.variant("torch-cpu")
    tracemalloc.start()
    try:
        check(Namespace(dir=op.root, backend=None, strict=False, load=False, json=False))
        build_wheel(op.root, read_settings(RELEASE)).write(tmp_path / "dist")
        require_fresh(read_project(op.root), variant)
        audit([variant], Policy(load="never")).enforce()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < SIZE
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert wheel.read("my_op/table.bin") == bytes(SIZE)


def test_a_rebuild_does_not_read_it_and_still_sees_each_change(op, monkeypatch):
    # As if the file had been saved a moment earlier.
    monkeypatch.setattr("kernel_kiln.project.data._CLOCK_TICK_NS", -1)
    build(op, **RELEASE)
    first, before = op.metadata("torch-cpu"), bytes_read()
    build(op, **RELEASE)
    assert bytes_read() - before < SIZE
    copy = max(op.variant("torch-cpu").iterdir(), key=lambda path: path.stat().st_size)
    intact = hashlib.sha256(copy.read_bytes()).digest()
    with copy.open("r+b") as stream:
        stream.write(b"damage")
    build(op, **RELEASE)
    assert hashlib.sha256(copy.read_bytes()).digest() == intact
    op.edit(TABLE, "\0" * 1024, "\0" * 1023 + "x", keep_mtime=True)
    build(op, **RELEASE)
    assert op.metadata("torch-cpu")["id"] != first["id"]


@pytest.mark.parametrize("other", [b"x" * SIZE, b"short"], ids=["same size", "shorter"])
def test_an_edit_between_hashing_and_copying_installs_nothing(op, monkeypatch, other):
    before, read_package = op.metadata("torch-cpu"), building.read_package

    def read_then_edit(project):
        package = read_package(project)
        (op.root / TABLE).write_bytes(other)
        return package

    monkeypatch.setattr(building, "read_package", read_then_edit)
    with pytest.raises(KilnError, match=r"table\.bin"):
        build(op, **RELEASE)
    assert op.metadata("torch-cpu") == before


def test_a_streamed_archive_has_the_bytes_of_one_made_in_memory(tmp_path):
    op = new_kernel(tmp_path)
    op.edit("build.toml", "edition = 6", 'edition = 6\nbuild-layout = "zip"')
    op.write(TABLE, "data")
    build(op, **RELEASE)
    (path,), again = op.variant("torch-cpu").glob("*.zip"), io.BytesIO()
    with zipfile.ZipFile(path) as made, zipfile.ZipFile(again, "w") as archive:
        for entry in made.infolist():
            archive.writestr(entry, made.read(entry))
    assert path.read_bytes() == again.getvalue()


@pytest.mark.parametrize("start", [0, BLOCK_SIZE - 4098, BLOCK_SIZE - 4, 2 * BLOCK_SIZE - 9])
def test_a_search_finds_what_spans_two_blocks(tmp_path, start):
    (tmp_path / "data").write_bytes(bytes(start) + b"store/abcdef" + bytes(BLOCK_SIZE))
    assert matches_in(tmp_path / "data", re.compile(rb"store/\w+")) == {b"store/abcdef"}
