"""Every spelling of a version or an architecture that kernel-builder or Torch accepts."""

import pytest
from kernels._rust import Build

from kernel_kiln.backends.cuda.architectures import parse_arch_list, show
from kernel_kiln.project.reader import read_project
from kernel_kiln.project.update import update_build
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Bounds, Version

EVERY_KEY = """\
[general]
name = "op"
version = 1
edition = 5
license = "MIT"
backends = ["cuda"]
cuda = { minver = V, maxver = V }

[torch]
minver = V  # kept
maxver = V
stable-abi = ABI

[kernel.main]
backend = "cuda"
src = []
depends = []
cuda-minver = V
"""
VERSIONS = {
    "13": Version(13, 0),
    "13.0.0": Version(13, 0),
    "2.9.1": Version(2, 9),
    "12.8.0.61": Version(12, 8),
    " 2.10\\n": Version(2, 10),
    "+012.+08": Version(12, 8),
    "99999.0": Version(99999, 0),
}


def with_version(text, abi="V"):
    return EVERY_KEY.replace("ABI", abi).replace("V", f'"{text}"')


@pytest.mark.parametrize("abi", ["V", "{ cuda = V }"])
@pytest.mark.parametrize(("text", "version"), VERSIONS.items())
def test_each_key_takes_each_spelling_and_an_update_writes_two_numbers(
    tmp_path, text, version, abi
):
    path = tmp_path / "build.toml"
    path.write_text(with_version(text, abi))
    project = read_project(tmp_path)
    assert project.torch_bounds == project.cuda_bounds == Bounds(version, version)
    assert project.stable_abi["cuda"] == project.sections[0].cuda_minver == version

    notes = update_build(tmp_path).notes
    assert len(notes) == (0 if text == str(version) else 6)
    updated = with_version(version, abi).replace("edition = 5", "edition = 6")
    assert path.read_text() == updated.replace('backend = "cuda"', 'language = "cpp-cuda"')
    assert read_project(tmp_path) == project
    Build.open(tmp_path)


@pytest.mark.parametrize("text", ["", "13.", ".1", "13..1", "v13", "13. 0", "2.9rc1", "9" * 5000])
def test_what_is_no_version_is_refused(tmp_path, text):
    (tmp_path / "build.toml").write_text(with_version(text))
    with pytest.raises(KilnError, match=r'cuda-minver: .*"12\.8"') as raised:
        read_project(tmp_path)
    assert raised.value.diagnostic.code == "config"


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("Kepler+Tesla Kepler", "3.5+PTX 3.7"),
        ("Maxwell;Maxwell+Tegra", "5.0 5.2+PTX 5.3"),
        ("Pascal Volta Volta+Tegra", "6.0 6.1+PTX 7.0+PTX 7.2"),
        ("Turing;Ampere Ada", "7.5+PTX 8.0 8.6+PTX 8.9+PTX"),
        ("Ampere+Tegra+PTX", "8.7+PTX"),
        ("Blackwell+Tegra", "11.0"),
        ("Hopper Blackwell", "9.0+PTX 10.0 10.3 12.0 12.1+PTX"),
        ("Rubin 10.7a+PTX", "10.7+PTX 10.7a+PTX"),
    ],
)
def test_torchs_names_mean_what_they_mean_to_torch(text, meaning):
    assert show(parse_arch_list(text)) == meaning
