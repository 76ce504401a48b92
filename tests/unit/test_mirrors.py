"""The addresses that `kiln init` and `kiln lock` record, and how downloads use them."""

import json
import os

import pytest

from helpers import error_code, git, kiln, wheel
from kernel_kiln.pins.download import download
from kernel_kiln.pins.lockfile import read_lock
from kernel_kiln.pins.mirrors import conda_forge_mirror, without_credentials
from kernel_kiln.pins.wheels import pin_of_wheel
from kernel_kiln.scaffold.nix_template import FOLDER, nix_template_files

# Nothing is asked of these.
HOST = "https://mirror.invalid"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no settings."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "CONDA", "MAMBA", "XDG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return tmp_path


def recorded(home, **variables):
    output = kiln("init", "my-op", cwd=home, **variables)
    return read_lock(home / "my-op/kiln.lock")["mirrors"], output


@pytest.mark.parametrize(
    "condarc",
    [
        f"channel_alias: {HOST}/all/\n",
        f"\ufeffchannel_alias: '{HOST}/all'  # ours\r\n",
        f"channel_alias: {HOST}/other\ncustom_channels:\n  conda-forge: {HOST}/all\n",
        f"custom_channels: {{conda-forge: {HOST}/all}}\n",
        f'channels:\n  - "{HOST}/all/conda-forge/"\n  - defaults\n',
        f"mirrored_channels:\n  conda-forge: [{HOST}/all/conda-forge, {HOST}/b/conda-forge]\n",
        f"# channel_alias: {HOST}/old\nchannel_alias: ${{MIRROR}}/all\n",
    ],
)
def test_each_way_to_name_a_conda_mirror(home, monkeypatch, condarc):
    assert conda_forge_mirror() is None
    monkeypatch.setenv("MIRROR", HOST)
    (home / ".condarc").write_text(condarc)
    assert conda_forge_mirror() == f"{HOST}/all/conda-forge"


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:p@ss@host/simple", "https://host/simple"),
        ("https://token@host:8/t/secret/conda-forge?key=1", "https://host:8/conda-forge"),
        ("ssh://git:secret@host/repo", "ssh://git@host/repo"),
        ("git@host:repo", "git@host:repo"),
        ("https://t/simple", "https://t/simple"),
    ],
)
def test_credentials_are_dropped(url, public):
    assert without_credentials(url) == public


def test_init_records_the_settings_without_secrets_or_local_folders(home):
    secret = HOST.replace("//", "//me:secret@")
    (home / ".condarc").write_text(f"channel_alias: {secret}/t/secret\n")
    (home / "pip.conf").write_text(
        f"[global]\nindex-url = {secret}/old\nfind-links = {home}\n"
        f"[install]\nextra-index-url =\n  {secret}/extra\n  file://{home}\n"
    )
    (home / ".gitconfig").write_text(f'[url "{secret}/git/"]\ninsteadOf = https://github.com/\n')
    settings = {"PIP_CONFIG_FILE": home / "pip.conf", "PIP_INDEX_URL": f"{secret}/simple"}
    mirrors, output = recorded(home, KILN_TORCH_INDEX=None, **settings)
    assert mirrors == {
        "conda-forge": f"{HOST}/conda-forge",
        "index-url": f"{HOST}/simple",
        "extra-index-url": [f"{HOST}/extra"],
        "git": {"https://github.com/NVIDIA/cutlass": f"{HOST}/git/NVIDIA/cutlass"},
    }
    assert "credentials" in output
    assert "secret" not in output
    assert "kiln.lock" in git(home / "my-op", "ls-files")


def test_with_no_settings_the_channel_is_condas_default(home):
    from rattler import Channel

    mirrors, _ = recorded(home, KILN_TORCH_INDEX=None)
    assert mirrors == {"conda-forge": str(Channel("conda-forge").base_url).rstrip("/")}


def test_init_keeps_a_lock_and_kiln_lock_renews_only_its_addresses(home):
    recorded(home, CONDA_CHANNEL_ALIAS=f"{HOST}/first")
    assert recorded(home, CONDA_CHANNEL_ALIAS=f"{HOST}/second")[0]["conda-forge"].count("first")
    kiln("lock", home / "my-op", CONDA_CHANNEL_ALIAS=f"{HOST}/second", PIP_NO_INDEX=1)
    mirrors = read_lock(home / "my-op/kiln.lock")["mirrors"]
    assert (mirrors["conda-forge"], mirrors["no-index"]) == (f"{HOST}/second/conda-forge", True)


def test_the_users_own_index_goes_first_and_the_locks_second(home, serve, monkeypatch):
    for name in ("own/thing", "recorded/thing"):
        (home / name).mkdir(parents=True)
    pin = pin_of_wheel(wheel(home / "recorded/thing", "thing", "1"))
    url = serve(home)
    assert download(pin, home, {"index-url": f"{url}/recorded"}).is_file()
    monkeypatch.setenv("PIP_INDEX_URL", f"{url}/own")
    assert download(pin, home / "own", {"index-url": f"{url}/recorded"}).is_file()
    (home / "recorded/thing" / pin["file"]).rename(home / "own/thing" / pin["file"])
    assert download(pin, home / "recorded", {"index-url": f"{url}/recorded"}).is_file()


@pytest.mark.parametrize("mirrors", [[], {"conda-forge": 1}, {"find-links": "one"}, {"git": []}])
def test_damaged_addresses_are_named(tiny, mirrors):
    lock = {"format": 1, "python": "3.11", "rows": [], "layers": {}, "headers": {}}
    tiny.write("kiln.lock", json.dumps(lock | {"mirrors": mirrors}))
    assert error_code(kiln("lock", tiny.root, status=1)) == "bad-lock"


def test_the_flakes_template_is_what_init_writes():
    files = [path for path in FOLDER.rglob("*") if path.is_file()]
    found = {str(path.relative_to(FOLDER)): path.read_bytes() for path in files}
    assert found == nix_template_files(), "run `make docs`"
