"""Install pinned wheels in one prefix."""

import compileall
import json
import os
import subprocess
import sys
from pathlib import Path
from py_compile import PycInvalidationMode

from flavours import make_cpu_only, make_for_other_cuda
from programs import patch_programs

if __name__ == "__main__":
    prefix = Path(os.environ["out"])
    wheels = json.loads(os.environ["packages"])
    # pip reads a wheel's name and tags from its file name, which the store has prefixed.
    # Without the tags, it installs another system's wheels too.
    for wheel in wheels:
        name, version = wheel["file"].split("-")[:2]
        Path(f"{name}-{version}-py3-none-any.whl").symlink_to(wheel["path"])
    pip = [sys.executable, f"{os.environ['pipWheel']}/pip", "--isolated", "--quiet"]
    options = ["--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--ignore-installed"]
    options += ["--no-warn-script-location", "--root-user-action=ignore", "--find-links=."]
    names = [f"{wheel['name']}=={wheel['version']}" for wheel in wheels]
    env = {**os.environ, "PIP_CONFIG_FILE": os.devnull}
    subprocess.run([*pip, "install", *options, f"--prefix={prefix}", *names], env=env, check=True)
    patch_programs(prefix)
    if "leftOut" in os.environ:
        left_out = {pin["name"]: pin["version"] for pin in json.loads(os.environ["leftOut"])}
        site, gcc = next(prefix.glob("lib/*/site-packages")), Path(os.environ["gcc"])
        if cuda := os.environ.get("cudaVersion"):
            make_for_other_cuda(site, gcc, left_out, cuda, Path(os.environ["libraries"]))
        else:
            make_cpu_only(site, gcc, left_out)
    # The store is read-only, so without this every `import torch` would compile it again.
    compileall.compile_dir(
        prefix / "lib", quiet=2, workers=0, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH
    )
