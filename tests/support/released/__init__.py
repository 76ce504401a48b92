"""What the released Kiln wrote, in `data/`, and the inputs that it wrote that from."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import REPO, Kernel, environment, run

COMMIT = "101db44"
DATA = Path(__file__).parent / "data"
# The header library that the stored lock pins.
WORDS = 'package = "words==1.2"\ninclude = ["words/include"]'
# The arguments of the one call of soft_cap that was captured.
CAPTURED_LOGITS, CAPTURED_CAP = [-60.0, 0.0, 15.0, 90.0], 30.0
# What these hold depends on the machine.
_MACHINE_KEYS = (
    "caches",
    "compiler_cache",
    "driver",
    "gpus",
    "host_compiler",
    "nix",
    "nvcc",
    "toolkit_parts",
)


def is_in_history():
    command = ["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(command, cwd=REPO, capture_output=True).returncode == 0


def unpack_release(folder):
    """Return the PYTHONPATH under which Python runs the released Kiln."""
    folder.mkdir()
    run("git", "archive", f"--output={folder}/release.tar", COMMIT, cwd=REPO)
    run("tar", "--extract", "--file=release.tar", cwd=folder)
    return folder / "builder"


def stored_project(name, parent):
    root = shutil.copytree(DATA / "projects" / name, parent / name)
    shutil.copytree(DATA / "variants" / name, root / "build")
    return Kernel(root)


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_wheel(folder, name, version, files):
    """The wheel has the same bytes each time, since a lock holds its hash."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)


def publish_words(folder):
    """Return settings under which pip sees this folder alone, and `kiln lock` needs no network."""
    header = {"words/include/words/word.h": '#define WORD "pinned by the release"\n'}
    write_wheel(folder, "words", "1.2", header)
    unset = dict.fromkeys(name for name in os.environ if name.startswith(("PIP_", "CONDA")))
    return unset | {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_RETRIES": "0",
        "PIP_FIND_LINKS": folder,
        "CONDA_CHANNEL_ALIAS": "http://127.0.0.1:1",
        "XDG_CACHE_HOME": folder / "cache",
    }


def key_paths(value, prefix=""):
    """The keys of a JSON value at every depth, as in `variants[].name`."""
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            path = f"{prefix}.{key}".lstrip(".")
            paths |= {path, *key_paths(item, path)}
    return paths


def json_keys(folder, **variables):
    """The keys of each `--json` answer, about a project with enough problems to fill the lists."""
    kernel = stored_project("my-op", folder)
    keys = set()

    def ask(*command, **settings):
        printed = subprocess.run(
            [sys.executable, "-m", "kernel_kiln", *command, "--json"],
            cwd=kernel.root,
            env=environment(**variables, **settings),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ).stdout
        answer = json.loads(printed)
        answer |= dict.fromkeys(answer.keys() & _MACHINE_KEYS)
        keys.update(f"{command[0]}: {path}" for path in key_paths(answer))

    ask("check-config")
    ask("doctor", CXX="no-such-compiler", LOCAL_KERNELS="acme/my-op=build")
    ask("inspect", CXX="no-such-compiler")
    kernel.write("csrc/relu_cpu.cpp", "")
    kernel.write("torch-ext/my_op/extra.py", "import my_op\n")
    ask("check")
    (kernel.variant() / "metadata.json").write_text("{}")
    ask("check-builds")
    ask("check-abi")
    kernel.edit("build.toml", "version = 1", 'version = "1"')
    ask("check-config")
    ask("list-variants")
    return sorted(keys)


def public_names(noarch):
    """What `interface.py` finds, under the Kiln that `noarch` runs with."""
    script = Path(__file__).with_name("interface.py")
    noarch.run(sys.executable, "-P", script, "names.json", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    return json.loads((noarch.root / "names.json").read_text())
