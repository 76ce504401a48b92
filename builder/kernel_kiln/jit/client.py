"""Run the worker from the caller's process, which may be a notebook or have many threads."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from kernel_kiln.jit.request import Built, Request
from kernel_kiln.util import process, resources

# It must run this Kiln, however the caller came to import it.
_START = """\
import sys
sys.path.insert(0, sys.argv[1])
import kernel_kiln
del sys.path[0]
from kernel_kiln.jit.worker import main
main(torch_site=sys.argv[2], parent=int(sys.argv[3]))
"""
_ARGUMENT_OF = {
    "cxx-flags": "extra_cflags",
    "cuda-flags": "extra_cuda_cflags",
    "library-dirs": "extra_ldflags, with -L",
}
_OF_PROJECTS = re.compile(r"kiln: hint: .*(build\.toml|section|CUDAFLAGS)")


def run_worker(request: Request, *, verbose: bool) -> Built:
    places = [resources.PACKAGE.parent, Path(torch.__file__).parents[1]]
    command = [resources.interpreter(), "-I", "-c", _START, *map(str, places), str(os.getpid())]
    is_shown = verbose or not {"KILN_EXPLAIN", "KILN_SHOW_COMMANDS"}.isdisjoint(request.variables)
    # The worker writes its answer over the request.
    with tempfile.TemporaryFile(buffering=0) as mailbox:
        mailbox.write(json.dumps(request).encode())
        mailbox.seek(0)
        streams: dict[str, Any] = {
            "stdin": mailbox,
            "stdout": process.PIPE,
            "stderr": process.STDOUT,
        }
        with process.start(command, **streams) as worker:
            try:
                output = _read(worker.stdout or (), is_shown)
            except BaseException:
                process.stop(worker)
                raise
        if worker.returncode < 0:
            output += f"the build was killed by signal {-worker.returncode}"
        if worker.returncode != 0:
            raise RuntimeError(f"Error building extension '{request.name}': {output.rstrip()}")
        mailbox.seek(0)
        return Built(*json.loads(mailbox.read()))


def _read(lines: Iterable[bytes], is_shown: bool) -> str:
    kept = []
    for raw in lines:
        line = raw.decode(errors="replace")
        # Some hints are about build.toml, which the caller does not have.
        if line.startswith("kiln: hint: "):
            for key, argument in _ARGUMENT_OF.items():
                line = re.sub(rf"(the section's )?{key}", argument, line)
        if not _OF_PROJECTS.match(line):
            kept.append(line)
            if is_shown:
                print(line, end="", file=sys.stdout, flush=True)
    return "".join(kept)
