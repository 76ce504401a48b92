"""Small noarch kernels, and pytest runs that are forks of a process that has imported Torch."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

from helpers import Kernel, environment
from kernel_kiln.build import build_kernel
from kernel_kiln.settings import read_settings
from kernel_kiln.testing import PLUGIN

FORKING = """
import json, os, sys, traceback
import huggingface_hub.hf_api, pytest, torch

for line in sys.stdin:
    cwd, env, arguments, log = json.loads(line)
    if not os.fork():
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(cwd)
        os.environ.update(env)
        sys.path[:0] = filter(None, [env.get("PYTHONPATH")])
        try:
            status = int(pytest.main(arguments))
        except BaseException:
            status = traceback.print_exc() or 99
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
BUILD_TOML = """\
    [general]
    name = "{name}"
    version = 1
    edition = 6
    license = "MIT"
    backends = ["cpu", "cuda"]
    [general.hub]
    repo-id = "acme/{name}"
    [torch-noarch]
"""
INIT = """\
    import torch
    from ._ops import add_op_namespace_prefix, get_backend
    from .twice import twice

    # Defining it a second time is an error.
    torch.library.define(add_op_namespace_prefix("op"), "() -> ()")
"""
USAGE_ERROR = 4


@contextmanager
def forked_pytest(folder):
    env = environment(HF_HOME=folder, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PYTEST_PLUGINS=PLUGIN)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING], env=env, **pipes) as parent:

        def run_pytest(cwd, *arguments, status=0, **variables):
            request = [cwd, variables, ["-rs", *arguments], folder / "log"]
            print(json.dumps(request, default=str), file=parent.stdin, flush=True)
            found, output = int(parent.stdout.readline()), (folder / "log").read_text()
            assert found == status and "INTERNALERROR" not in output, output
            return output

        yield run_pytest


def stopped_by(output, code, *facts):
    """Whether the plugin reported this kind of error alone. pytest may repeat or prefix it."""
    codes = set(re.findall(r"kiln: error: \[([a-z-]+)\]", output))
    return codes == {code} and all(str(fact) in output for fact in facts)


def build(kernel, **variables):
    build_kernel(kernel.root, read_settings(variables))


def new_kernel(folder, name="my-op"):
    kernel, package = Kernel(folder / name), f"torch-ext/{name.replace('-', '_')}"
    kernel.write("build.toml", BUILD_TOML.format(name=name))
    kernel.write(f"{package}/__init__.py", INIT)
    kernel.write(f"{package}/twice.py", "def twice(x): return 2 * x")
    kernel.write(f"{package}/lazy/__init__.py", "")
    kernel.write(f"{package}/lazy/deep.py", "from .._ops import get_backend")
    build(kernel)
    return kernel
