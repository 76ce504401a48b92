"""Have the released Kiln write `data/` again: `cd tests/support && python -m released.remake`.

It needs git's history and the package registries. The compiled variant is named after the installed
Torch, so run it when the Makefile pins another. It stores no binary, no absolute path and no host.
"""

import json
import re
import shutil
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import released
from header_libraries import depend_on
from helpers import LITTER, REPO, Kernel, kiln
from released import DATA

# flake.nix says where Kiln lies on this machine.
NOT_STORED = shutil.ignore_patterns("*.so", "blob", "*.md", "flake.nix", "__pycache__")
# A binary's null byte, an absolute path, or the host of a URL.
NOT_PORTABLE = re.compile(r"\0|(?<![\w.}])/\w")
KILN = (sys.executable, "-m", "kernel_kiln")
CAPTURE = f"""
import torch
from kernel_kiln.workloads import record

soft_cap = record(lambda x, cap: cap * torch.tanh(x / cap), "soft_cap", ".", capture_root="capture")
soft_cap(torch.tensor({released.CAPTURED_LOGITS}), {released.CAPTURED_CAP})
"""


def build_and_store(kernel):
    def ignored(folder, names):
        return LITTER(folder, names) | NOT_STORED(folder, names)

    name = kernel.root.name
    kernel.build()
    shutil.copytree(kernel.root, DATA / "projects" / name, ignore=ignored)
    shutil.copytree(kernel.root / "build", DATA / "variants" / name, ignore=ignored)


def store_build_folder(folder):
    """Each file's text, or null where it is binary or holds an absolute path."""
    files = {}
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_file() and (path.parent == folder or name.startswith("kiln-state/")):
            text = path.read_text(errors="replace")
            is_portable = text.isascii() and not NOT_PORTABLE.search(text)
            files[name] = text if is_portable else None
    (DATA / "build-folder.json").write_text(json.dumps(files, indent=2) + "\n")


def store_measurements(noarch):
    noarch.run(*KILN, "bench", "--limit=1", "--report=report.jsonl")
    machine, *rows = released.read_rows(noarch.root / "report.jsonl")
    released.write_rows(DATA / "report.jsonl", [machine | {"hardware": "a CPU"}, *rows])
    noarch.run(sys.executable, "-c", CAPTURE)
    shutil.copytree(noarch.root / "capture", DATA / "capture", ignore=NOT_STORED)


def store_lock(scratch, variables):
    """It pins a stand-in for a later Torch, a test dependency and a header library."""
    tiny = Kernel.copy(REPO / "tests/support/kernels/tiny", scratch / "tiny", **variables)
    offline = released.publish_words(scratch / "wheels")
    depend_on(tiny, released.WORDS)
    released.write_wheel(scratch / "wheels", "checker", "1", {})
    tiny.run(*KILN, "lock", "--python=checker", **offline)
    version = {"torch/version.py": "__version__ = '2.99.0+cpu'\ncuda = None\n"}
    released.write_wheel(scratch / "index/cpu/torch", "torch", "2.99.0+cpu", version)
    handler = partial(SimpleHTTPRequestHandler, directory=scratch / "index")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        index = f"http://127.0.0.1:{server.server_port}"
        tiny.run(*KILN, "lock", "--torch=2.99", "--index=cpu", KILN_TORCH_INDEX=index)
        server.shutdown()
    shutil.copy(tiny.root / "kiln.lock", DATA)


def remake(scratch):
    builder = released.unpack_release(scratch / "release")
    variables = {"PYTHONPATH": builder, "XDG_DATA_HOME": scratch}
    shutil.rmtree(DATA, ignore_errors=True)

    kiln("init", "--name=acme/my-op", cwd=scratch, **variables)
    build_and_store(Kernel(scratch / "my-op", **variables))
    store_build_folder(scratch / "my-op/_cmake_build")
    noarch = Kernel(builder.parent / "kernels-example/soft-cap", **variables)
    build_and_store(noarch)
    store_measurements(noarch)
    store_lock(scratch, variables)

    (DATA / "names.txt").write_text("\n".join(released.public_names(noarch)) + "\n")
    keys = released.json_keys(scratch / "broken", **variables)
    (DATA / "json-keys.txt").write_text("\n".join(keys) + "\n")
    for path in DATA.rglob("*"):
        if path.is_file() and (found := NOT_PORTABLE.search(path.read_text())):
            sys.exit(f"do not commit {path}: it has {found.string[found.start() :][:60]!r}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        remake(Path(name))
