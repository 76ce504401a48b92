"""The shells' search for NVIDIA's driver, in stand-ins for several kinds of host."""

import runpy
import sys
from pathlib import Path

import pytest

from helpers import run, script
from kernel_kiln.platforms import SYSTEMS
from kernel_kiln.util import resources

driver_variables = runpy.run_path(resources.NIX / "scripts/driver.py")["driver_variables"]
TRIPLE = SYSTEMS["x86_64-linux"].debian_triple
ELF_64, ELF_32 = b"\x7fELF\x02", b"\x7fELF\x01"


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "host"


def put(folder, *names, content=ELF_64):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_bytes(content)
    return folder


def exposed(host, library_path=""):
    variables = driver_variables(library_path, TRIPLE, host)
    assert variables["TRITON_LIBCUDA_PATH"] == variables["LD_LIBRARY_PATH"]
    return {
        path.name: path.resolve().parent for path in Path(variables["LD_LIBRARY_PATH"]).iterdir()
    }


@pytest.mark.parametrize(
    ("place", "companion"),
    [
        ("usr/lib/x86_64-linux-gnu", "libnvidia-ptxjitcompiler.so.1"),
        ("usr/lib64", "libnvidia-gpucomp.so.580.95.05"),
        ("usr/lib/wsl/lib", "libdxcore.so"),
        ("run/opengl-driver/lib", "libnvidia-ml.so.1"),
        ("usr/local/nvidia/lib64", "libnvidia-nvvm.so.4"),
        (".singularity.d/libs", "libcudadebugger.so.1"),
    ],
)
def test_only_the_drivers_libraries_are_exposed(host, place, companion):
    others = ("libc.so.6", "libstdc++.so.6", "libcudart.so.12", "libcudnn.so.9", "libGL.so.1")
    folder = put(host / place, "libcuda.so.1", companion, *others)
    assert exposed(host) == dict.fromkeys(["libcuda.so.1", "libcuda.so", companion], folder)


def test_the_hosts_loader_cache_names_unusual_folders(host):
    folder = put(host / "opt/my driver", "libcuda.so.1")
    wrong = put(host / "usr/lib/i386-linux-gnu", "libcuda.so.1", content=ELF_32)
    lines = [f"\\tlibcuda.so.1 (libc6) => {path}/libcuda.so.1\\n" for path in (wrong, folder)]
    script(host / "sbin/ldconfig", f"printf '{''.join(lines)}'")
    assert exposed(host)["libcuda.so.1"] == folder


def test_a_compatibility_package_wins_and_a_stub_never_does(host):
    system = put(host / "usr/lib64", "libcuda.so.1", "libnvidia-ml.so.1")
    compat = put(host / "cuda/compat", "libcuda.so.1")
    stubs = put(host / "cuda/lib64/stubs", "libcuda.so.1", "libnvidia-ml.so.1")
    found = exposed(host, f"{stubs}::{host}/nowhere:{compat}")
    assert (found["libcuda.so.1"], found["libnvidia-ml.so.1"]) == (compat, system)
    assert exposed(host)["libcuda.so.1"] == system


def test_without_a_driver_nothing_is_set(host):
    folder = put(host / "usr/lib64", "libnvidia-ml.so.1")
    (folder / "libcuda.so.1").symlink_to("removed")
    assert driver_variables("", TRIPLE, host) == {}


def test_a_user_without_a_home_gets_the_driver_too(host, tmp_path, monkeypatch):
    folder = put(host / "usr/lib64", "libcuda.so.1")
    (tmp_path / "cache").write_text("no folder can be made in a file")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert exposed(host)["libcuda.so.1"] == folder


def test_run_alone_it_prints_the_variables(host):
    folder = put(host / "lib", "libcuda.so.1")
    output = run(sys.executable, resources.NIX / "scripts/driver.py", LD_LIBRARY_PATH=folder)
    variables = dict(line.split("=", 1) for line in output.splitlines())
    assert Path(variables["LD_LIBRARY_PATH"], "libcuda.so").resolve().parent == folder
