"""The pins, and downloading them from mirrors on the loopback address."""

import json
import os
import re

import pytest

from helpers import run, wheel
from kernel_kiln.pins.download import download
from kernel_kiln.pins.headers import pin_matches
from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from kernel_kiln.pins.pin import file_sha256, nar_sha256, system_of
from kernel_kiln.pins.update import read_tools
from kernel_kiln.project.reader import header_libraries
from kernel_kiln.util import resources
from kernel_kiln.util.diagnostics import KilnError
from nix_store import CURRENT_NIX


@pytest.fixture
def empty_mirror(tmp_path, serve, monkeypatch):
    """An empty mirror, as the only place that pip and conda know."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    url = serve(folder)
    for name in [name for name in os.environ if name.startswith(("PIP_", "CONDA"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"{url}/index")
    monkeypatch.setenv("KILN_TORCH_INDEX", f"{url}/whl")
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    (tmp_path / "condarc").write_text(f"channels:\n  - conda-forge\nchannel_alias: {url}/conda\n")
    return folder


def pin_of(path, name, version, registry="pypi"):
    hashed = {"file": path.name, "sha256": file_sha256(path), "subdir": "noarch"}
    return {"registry": registry, "name": name, "version": version, **hashed}


def failure(pin, folder):
    with pytest.raises(KilnError) as raised:
        download(pin, folder)
    assert pin["file"] in str(raised.value)
    return raised.value.diagnostic


def test_only_the_table_of_platforms_names_a_processor():
    folders = (resources.NIX, resources.PACKAGE / "pins", resources.PACKAGE / "cli/nix")
    files = [path for folder in folders for path in folder.rglob("*.*")]
    sources = [path for path in files if path.suffix in (".nix", ".py", ".toml")]
    assert len(sources) > 50
    assert [path for path in sources if re.search("x86|linux-64", path.read_text())] == []


def test_the_pins_name_no_registrys_host_and_hold_all_that_is_asked_for():
    pins = read_lock(OWN_PINS)
    tools = read_tools(resources.NIX / "tools.toml")
    assert "://" not in json.dumps({**pins, "headers": None})
    keys = ("torch", "compiler", "toolkit", "toolkitLibraries")
    of_entries = {entry[key] for entry in pins["rows"] for key in keys if key in entry}
    packages = [f"python-{name}" for name in tools["python"]]
    compiled = [name for name in packages if any(map(system_of, pins["layers"][name]))]
    for_arm = [
        f"aarch64-{name}" for name in ("base", "emulator", *tools["cross"]["wheels"], *compiled)
    ]
    assert set(pins["layers"]) == {
        *tools["conda"],
        *tools["wheels"],
        *packages,
        *of_entries,
        *for_arm,
    }
    unpacked = [pin["name"] for pin in pins["layers"]["base"] if "narSha256" in pin]
    assert unpacked == tools["bootstrap"]
    libraries = header_libraries(tools)
    assert set(pins["headers"]) == set(libraries)
    assert all(pin_matches(pins["headers"][name], libraries[name]) for name in libraries)


def test_each_toolkit_is_of_one_cuda_release_and_that_of_its_wheels():
    pins = read_lock(OWN_PINS)
    for entry in (entry for entry in pins["rows"] if "toolkit" in entry):
        wheels = entry["toolkitLibraries" if entry.get("borrowsTorch") else "torch"]
        parts = [*pins["layers"][entry["toolkit"]], *pins["layers"][wheels]]
        named = ("cuda-nv", "cuda-c", "cuda-version", "nvidia-cuda-runtime")
        versions = {pin["version"][:4] for pin in parts if pin["name"].startswith(named)}
        assert versions == {entry["cudaVersion"]}


@pytest.mark.parametrize("place", ["index/torch", "whl/cpu/torch"])
def test_cpu_torch_comes_from_the_configured_index_or_else_pytorchs(empty_mirror, tmp_path, place):
    (empty_mirror / place).mkdir(parents=True)
    pin = pin_of(wheel(empty_mirror / place, "torch", "2.13.0+cpu"), "torch", "2.13.0+cpu")
    assert file_sha256(download(pin, tmp_path)) == pin["sha256"]


def test_a_wheel_with_another_hash_is_refused(empty_mirror, tmp_path):
    (empty_mirror / "index/thing").mkdir(parents=True)
    pin = pin_of(wheel(empty_mirror / "index/thing", "thing", "1"), "thing", "1")
    error = failure(pin | {"sha256": "0" * 64}, tmp_path)
    assert error.code == "download-failed"
    assert "DO NOT MATCH THE HASHES" in error.message


def test_conda_packages_come_from_the_users_mirror_and_are_checked(empty_mirror, tmp_path):
    package = empty_mirror / "conda/conda-forge/noarch/thing-1-0.conda"
    package.parent.mkdir(parents=True)
    package.write_text("pinned")
    pin = pin_of(package, "thing", "1", "conda-forge")
    assert download(pin, tmp_path).read_text() == "pinned"
    package.write_text("replaced")
    assert failure(pin, tmp_path).code == "hash-mismatch"
    package.unlink()
    assert failure(pin, tmp_path).code == "download-failed"


@pytest.mark.nix
def test_folders_hash_as_they_do_in_nix(tmp_path):
    (tmp_path / "bin/empty").mkdir(parents=True)
    (tmp_path / "bin/é").write_text("12345678")
    (tmp_path / "bin/Z").write_text("x")
    (tmp_path / "bin/Z").chmod(0o755)
    (tmp_path / "link").symlink_to("nowhere")
    assert (
        nar_sha256(tmp_path)
        == run(CURRENT_NIX / "bin/nix-hash", "--type", "sha256", tmp_path).strip()
    )


def test_every_package_has_its_size():
    layers = read_lock(OWN_PINS)["layers"].values()
    assert [pin["file"] for layer in layers for pin in layer if not pin.get("size")] == []
